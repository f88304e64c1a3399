"""Which tasks hold which resources, so that a claim looks only at the holders that concern it.

    H<stem> <resource> <key>     a holder's slot, if it has one
    I<tail> <resource> <key>     the stem
    J<key> <resource>            the stem, the tail and the slot, to find those keys again

`_rules/resources.py` defines a stem and a tail. Here they are escaped, and cut to a length.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from os.path import commonprefix
from typing import NamedTuple
from urllib.parse import quote

from swarm._rules import resources
from swarm._rules.limits import Occupancy
from swarm._storage.index.rows import term
from swarm._storage.index.tree import END, Tree
from swarm.task import Task

_AFFIX_LENGTH = 200

_Name = tuple[str, str]  # a resource's stem and term


class Holder(NamedTuple):
    sequence: int
    slot: int | None


class Neighbour(NamedTuple):
    """A held resource that may overlap the one that was asked about."""

    term: str
    holders: Iterator[Holder]

    def among(self, names: list[str]) -> str | None:
        """Which of a holder's resources it is."""
        return next((name for name in names if resource_term(name) == self.term), None)


def resource_term(resource: str) -> str:
    """The same for all spellings of a resource."""
    return term(resources.normalized(resource))


class Holdings:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        # By term, the resources that were seen to have several holders. `set` keeps them current.
        self._shared: dict[str, Occupancy] = {}

    def set(self, key: str, holder: Task | None) -> list[str]:
        """Record what the task with this row key holds. Returns the terms that it let go of."""
        tree, now = self._tree, {}
        for resource in holder.resources if holder else ():
            slot = holder.slots.get(resource, "") if holder else ""
            name, stem, tail = _spell(resource)
            now[name] = f"{stem} {tail} {slot}"
        released = []
        for name, value in list(tree.items(f"J{key} ")):
            if now.get(name) == value:
                del now[name]
                continue
            stem, tail, _ = value.split(" ")
            tree.remove(f"H{stem} {name} {key}")
            tree.remove(f"I{tail} {name} {key}")
            tree.remove(f"J{key} {name}")
            released.append(name)
            if shared := self._shared.get(name):
                shared.remove(int(key, 16))
                if not shared.slots:
                    del self._shared[name]
        for name, value in now.items():
            stem, tail, slot = value.split(" ")
            tree.add(f"H{stem} {name} {key}", slot)
            tree.add(f"I{tail} {name} {key}", stem)
            tree.add(f"J{key} {name}", value)
            if shared := self._shared.get(name):
                shared.add(int(key, 16), int(slot) if slot else None)
        return released

    def terms(self, key: str) -> list[str]:
        """Of what the task with this row key holds."""
        return [name for name, _ in self._tree.items(f"J{key} ")]

    def occupancy(self, resource: str) -> Occupancy:
        """Who holds this very resource. The caller must neither change it nor keep it."""
        name, stem, _ = _spell(resource)
        found = self._shared.get(name) or Occupancy(self._holders(stem, name))
        if len(found.slots) > 1:
            self._shared[name] = found
        return found

    def all_holders(self) -> list[int]:
        """The sequence numbers of the tasks that hold anything."""
        return sorted({int(key.partition(" ")[0], 16) for key, _ in self._tree.items("J")})

    def neighbours(self, resource: str) -> Iterator[Neighbour]:
        """Other held resources, among which are all that overlap this one.

        A search by stem finds all of those, and so does a search by tail. The two alternate until
        either ends, so that `**/a.py` is not compared with every held path, nor `a/**` with every
        `*.py`.
        """
        own, stem, tail = _spell(resource)
        seen = {own}
        by_stem = (name for name in self._related("H", stem) if name[1] != own)
        for pair in zip(by_stem, self._by_tail(resource, stem, tail), strict=False):
            for other, name in pair:
                if name not in seen and (stem.startswith(other) or other.startswith(stem)):
                    seen.add(name)
                    yield Neighbour(name, self._holders(other, name))

    def _holders(self, stem: str, name: str) -> Iterator[Holder]:
        for key, slot in self._tree.items(f"H{stem} {name} "):
            yield Holder(int(key, 16), int(slot) if slot else None)

    def _by_tail(self, resource: str, stem: str, tail: str) -> Iterator[_Name]:
        """A folder overlaps its contents however they end, so those are not found by tail."""
        for name, folder, _ in map(_spell, resources.folders_of(resource)):
            if next(self._holders(folder, name), None):
                yield folder, name
        inside = () if resources.is_pattern(resource) else self._names("H" + stem)
        yield from chain(inside, self._related("I", tail))

    def _related(self, table: str, affix: str) -> Iterator[_Name]:
        """The resources whose affix begins with this one, or is its beginning."""
        yield from self._names(table + affix)
        below = affix + " "
        while line := self._tree.last(table, table + below):
            other = line[1 : line.index(" ")]
            if affix.startswith(other):
                yield from self._names(f"{table}{other} ")
                below = other + " "
            else:
                shared = commonprefix([affix, other])  # noqa: RUF071 (characters are meant)
                below = shared + "!"  # the character after the space

    def _names(self, prefix: str) -> Iterator[_Name]:
        """Each resource under `prefix` once, however many hold it."""
        low = prefix
        while line := self._tree.first(low, prefix + END):
            key, _, value = line.partition("\t")
            affix, name, _ = key.split(" ")
            yield affix[1:] if key[0] == "H" else value, name
            low = f"{affix} {name}!"


@lru_cache(maxsize=4096)
def _spell(resource: str) -> tuple[str, str, str]:
    """Its term, stem and tail. A prefix is still a prefix once both are escaped and cut."""
    stem, tail = (
        quote(text, safe="/:", errors="surrogatepass")[:_AFFIX_LENGTH]
        for text in (resources.stem(resource), resources.tail(resource))
    )
    return resource_term(resource), stem, tail
