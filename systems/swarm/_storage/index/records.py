"""What claims must know of records, so that they read no record's file.

c<milliseconds><record>   when a schedule, retention or a spent record of usage is due, in order
j<record>                 the milliseconds, to find that key again
P<record>                 the terms of the agent and the type that it pauses, each empty for all

A record that pauses is a pause's own, or the standing of an agent that governance has paused.
"""

from collections.abc import Iterator, Mapping

from swarm._storage.files.directory import RECORDS
from swarm._storage.index.queues import milliseconds
from swarm._storage.index.rows import term
from swarm._storage.index.tree import END, Tree

SCHEDULES, RETENTION, USAGE = "schedules", "retention", "usage"
PAUSES, STANDINGS = "pauses", "standings"
_STANDING_KEYS = f"{RECORDS}/{STANDINGS}/"
_DIGITS = len(milliseconds(0))


def pause_scope(data: Mapping[str, object]) -> tuple[str | None, str | None] | None:
    """The agent and the type in a pause's record. None if a hand edit has spoilt them."""
    match data:
        case {"agent_id": str() | None as agent_id, "task_type": str() | None as task_type}:
            if "" not in (agent_id, task_type):
                return agent_id, task_type
    return None


def describe(tree: Tree, key: str, name: str, data: Mapping[str, object]) -> None:
    """Bring a record's keys up to date. One that is gone has no data."""
    collection = key.split("/")[1]
    if collection in (SCHEDULES, RETENTION, USAGE):
        if old := tree.get("j" + key):
            tree.remove("j" + key)
            tree.remove(f"c{old}{key}")
        if isinstance(next_at := data.get("next_at"), (int, float)):
            tree.add("j" + key, milliseconds(next_at))
            tree.add(f"c{milliseconds(next_at)}{key}")
    elif collection == PAUSES and (scope := pause_scope(data)):
        tree.put("P" + key, " ".join(map(term, scope)))
    elif collection == STANDINGS and data.get("paused") is True:
        tree.put("P" + key, f"{term(name)} ")
    elif collection in (PAUSES, STANDINGS):
        tree.remove("P" + key)


def next_due(tree: Tree) -> float | None:
    line = tree.has_any("c") and tree.first("c", "c" + END)
    return int(line[1 : 1 + _DIGITS]) / 1000 if line else None


def due(tree: Tree, now: float) -> Iterator[str]:
    """The keys of the records that are due, or will be within a millisecond."""
    limit = milliseconds(now)
    for key, _ in tree.items("c"):
        if key[:_DIGITS] > limit:
            return
        yield key[_DIGITS:]


def paused_standings(tree: Tree) -> list[str]:
    """The keys of those records."""
    return [_STANDING_KEYS + name for name, _ in tree.items("P" + _STANDING_KEYS)]


def paused_types(tree: Tree, agent: str) -> frozenset[str]:
    """For one agent, all as terms. An empty one stands for every type."""
    scopes = (scope.split(" ") for _, scope in tree.items("P"))
    return frozenset(task_type for paused, task_type in scopes if paused in ("", agent))
