"""How many tasks have each status, and the lists that find tasks by status, parent or unique key.

n<parent>          counts by status; with no parent, those of the whole board
m<parent> <key>    a parent's children
s<status><key>     tasks of a rare status, with running ones under one code
k<unique> <key>    the waiting tasks with a unique key
"""

from collections.abc import Iterator

from swarm._storage.index.rows import (
    CODE,
    COMPLETED,
    PENDING,
    RUNNING_CODES,
    STATUSES,
    WAITING_CODES,
    Row,
)
from swarm._storage.index.tree import Tree
from swarm.task import TaskStatus

RUNNING_LIST = "s" + CODE[TaskStatus.CLAIMED]
LIST_BY_STATUS = {
    code: RUNNING_LIST if code in RUNNING_CODES else "s" + code
    for code in CODE.values()
    if code not in (PENDING, COMPLETED)
}
_FORMAT = " ".join(["%d"] * len(STATUSES))

RowChange = tuple[Row | None, Row | None]  # a task's row before and after


class Counts:
    """Each list of counts is in the order of STATUSES."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._totals: list[int] | None = None  # kept parsed, since every change updates them

    def of(self, parent: str) -> list[int]:
        value = self._tree.get("n" + parent)
        return list(map(int, value.split(" "))) if value else [0] * len(STATUSES)

    def parents(self, after: str) -> Iterator[tuple[str, list[int]]]:
        for parent, value in self._tree.items("n", after):
            if parent:
                yield parent, list(map(int, value.split(" ")))

    def update(self, changes: list[RowChange]) -> list[tuple[str, list[int], list[int]]]:
        """Returns each parent that is concerned, with its counts before and after."""
        tree = self._tree
        totals = self._totals = self._totals or self.of("")
        by_parent: dict[str, list[int]] = {}
        for old, new in changes:
            if old:
                totals[int(code := old.code)] -= 1
                if code in LIST_BY_STATUS:
                    tree.remove(LIST_BY_STATUS[code] + old.key)
                if old.unique and code in WAITING_CODES:
                    tree.remove(f"k{old.unique} {old.key}")
            if new:
                totals[int(code := new.code)] += 1
                if code in LIST_BY_STATUS:
                    tree.add(LIST_BY_STATUS[code] + new.key)
                if new.unique and code in WAITING_CODES:
                    tree.add(f"k{new.unique} {new.key}")
            if (old and old.parent) or (new and new.parent):
                self._update_child(old, new, by_parent)
        self._store("", totals)
        parents = []
        for parent, counts in by_parent.items():
            parents.append((parent, self.of(parent), counts))
            self._store(parent, counts)
        return parents

    def _update_child(
        self, old: Row | None, new: Row | None, by_parent: dict[str, list[int]]
    ) -> None:
        """`by_parent` gathers the new counts of the parents."""
        has_moved = not (old and new and old.parent == new.parent)
        for row, step, update_list in ((old, -1, self._tree.remove), (new, 1, self._tree.add)):
            if row and row.parent:
                if row.parent not in by_parent:
                    by_parent[row.parent] = self.of(row.parent)
                by_parent[row.parent][int(row.code)] += step
                if has_moved:
                    update_list(f"m{row.parent} {row.key}")

    def _store(self, parent: str, counts: list[int]) -> None:
        if any(counts):
            self._tree.put("n" + parent, _FORMAT % tuple(counts))
        else:
            self._tree.remove("n" + parent)
