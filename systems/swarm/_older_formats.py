"""Tasks of formats 1 and 2 that use the name of a later field for data of their own.

A board keeps any field that it does not know. Where a later format gave that name a meaning, the
value is kept as `legacy_<name>`: it is neither lost nor obeyed. The lists here never change.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import ValidationError

# The names that a format knew: of the task under "", in its file's order, and of each of its parts.
Names = Mapping[str, tuple[str, ...]]

FORMAT_1: Names = {
    "": (
        *("task_id", "task_type", "description", "priority", "payload", "parent_id", "depends_on"),
        *("after_children_of", "run_at", "resources", "assignee", "labels", "action", "argv"),
        *("timeout", "max_retries", "retry_delay", "max_lost_claims", "created_at", "sequence"),
        *("fingerprint", "notes", "hold_reason", "approval", "failures", "not_before", "result"),
        *("finished_at", "attempts", "lost_claims", "progress", "claimed_by", "run_id"),
        *("claim_token", "claim_timeout", "started_at", "claimed_at", "status", "revision"),
    ),
    "notes": ("text", "author", "at"),
    "attempts": ("agent_id", "started_at", "ended_at", "outcome", "error", "traceback"),
    "progress": ("fraction", "message"),
    "approval": ("agent_id", "approved_by"),
}
FORMAT_2: Names = {
    **FORMAT_1,
    "": (
        *("task_id", "task_type", "description", "priority", "payload", "parent_id", "depends_on"),
        *("after_children_of", "wait_for", "unique", "run_at", "resources", "assignee", "labels"),
        *("action", "argv", "cwd", "env", "timeout", "max_retries", "retry_delay"),
        *("max_lost_claims", "created_at", "sequence", "fingerprint", "notes", "hold_reason"),
        *("held_by", "approval", "branch", "worktree", "review", "failures", "not_before"),
        *("result", "finished_at", "attempts", "lost_claims", "progress", "slots", "claimed_by"),
        *("run_id", "claim_token", "claim_timeout", "started_at", "claimed_at", "status"),
        "revision",
    ),
    "notes": ("text", "author", "at", "question", "asked_by"),
    "review": ("commit", "agent_id", "claim", "result", "approved_by"),
}


def set_aside_unknown(fields: dict[str, Any], present: Mapping[str, frozenset[str]]) -> None:
    """If a board of an older format wrote this task, rename all that has a later field's name.

    `present` has today's names, as `Names` has a format's.
    """
    newest = present[""].difference(FORMAT_2[""])
    lacks_newest = 2 * len(newest.difference(fields)) > len(newest)  # whatever the order
    for older in (FORMAT_2, FORMAT_1):
        is_in_order = tuple(fields)[: len(older[""])] == older[""]
        if is_in_order or (lacks_newest and fields.keys() >= set(older[""])):
            for part, known in older.items():
                later = present[part].difference(known)
                for holder in _holders(fields, part):
                    for name in [name for name in holder if name.lower() in later]:
                        _set_aside(holder, name)
            return


def set_aside_invalid(fields: dict[str, Any], error: ValidationError) -> bool:
    """In a file written by hand, rename the later fields whose values `error` refuses.

    Returns whether there were any.
    """
    older = FORMAT_2 if fields.keys() >= set(FORMAT_2[""]) else FORMAT_1
    found = False
    for place in (problem["loc"] for problem in error.errors()):
        holder: Any = fields
        known = older[""]
        if len(place) > 1 and place[0] in older:
            holder, known, place = fields[str(place[0])], older[str(place[0])], place[1:]
            if isinstance(place[0], int):
                holder, place = holder[place[0]], place[1:]
        if place and place[0] not in known and place[0] in holder:
            _set_aside(holder, str(place[0]))
            found = True
    return found


def _holders(fields: dict[str, Any], part: str) -> Iterator[dict[str, Any]]:
    value = fields[part] if part else fields
    return (each for each in (value if type(value) is list else [value]) if type(each) is dict)


def _set_aside(fields: dict[str, Any], name: str) -> None:
    free = name
    while free in fields:
        free = f"legacy_{free}"
    fields[free] = fields.pop(name)
