"""What each pause covers, so that a claim reads no pause's file.

P<record>   the terms of its agent and its type, each empty if it covers all

The record is a pause's own, or the standing of an agent that governance has paused.
"""

from collections.abc import Iterator, Mapping

from swarm._storage.files.directory import RECORDS
from swarm._storage.index.rows import term
from swarm._storage.index.tree import Tree

PAUSES, STANDINGS = "pauses", "standings"
_PAUSE_KEYS, _STANDING_KEYS = f"{RECORDS}/{PAUSES}/", f"{RECORDS}/{STANDINGS}/"


def pause_scope(data: Mapping[str, object]) -> tuple[str | None, str | None] | None:
    """The agent and the type in a pause's record. None if a hand edit has spoilt them."""
    match data:
        case {"agent_id": str() | None as agent_id, "task_type": str() | None as task_type}:
            if "" not in (agent_id, task_type):
                return agent_id, task_type
    return None


class PauseScopes:
    __slots__ = ("_tree",)

    def __init__(self, tree: Tree) -> None:
        self._tree = tree

    def set(self, key: str, name: str = "", data: Mapping[str, object] | None = None) -> None:
        scope: tuple[str | None, str | None] | None
        if key.startswith(_PAUSE_KEYS):
            scope = pause_scope(data or {})
        elif key.startswith(_STANDING_KEYS):
            scope = (name, None) if data and data.get("paused") is True else None
        else:
            return
        if scope:
            self._tree.put("P" + key, " ".join(map(term, scope)))
        else:
            self._tree.remove("P" + key)

    def paused_standings(self) -> list[str]:
        """The keys of those records."""
        return [_STANDING_KEYS + name for name, _ in self._tree.items("P" + _STANDING_KEYS)]

    def types_for(self, agent: str) -> Iterator[str]:
        """The paused types of one agent, all as terms. An empty one stands for every type."""
        for _, scope in self._tree.items("P"):
            paused_agent, _, task_type = scope.partition(" ")
            if paused_agent in ("", agent):
                yield task_type
