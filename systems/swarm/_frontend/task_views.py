"""What a caller is told about tasks: enough to work with, in a bounded number of bytes.

A task keeps the field names of its file. `cut` lists the fields that are not whole.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from swarm._frontend import location, mail, truncation
from swarm._frontend.truncation import CONTEXT_BYTES, PAGE, REPLY_BYTES, Cutter, Data
from swarm._queries import finding
from swarm._queries.chunks import Carriers
from swarm._queries.search import matcher
from swarm._rules.titles import title
from swarm._storage import side_files
from swarm.errors import InvalidInput
from swarm.task import RUNNING, Task
from swarm.task_board import TaskBoard, store_of

_CUTTERS: dict[str, Cutter] = {
    **dict.fromkeys(("notes", "attempts", "steps"), truncation.latest),
    **dict.fromkeys(("dependency_results", "dependency_failures"), truncation.fields),
    **dict.fromkeys(("depends_on", "resources", "labels", "argv"), truncation.first),
}
# The id and the worktree's path are never cut, and the description of the work is cut last.
_WEIGHTS = {
    "task_id": 10_000,
    "worktree": 10_000,
    "notice": 100,
    "description": 24,
    "payload": 24,
    "result": 8,
    "steps": 8,
    "notes": 2,
}
_ROW = ("task_id", "task_type", "status", "priority", "claimed_by", "parent_id", "sequence")
_NOTES_IN_CONTEXT = 3
_STEP_BYTES = 400


def require(board: TaskBoard, task_id: str) -> Task:
    """The task with this id. Raises NotFound."""
    return finding.each(store_of(board), [task_id])[0]


def require_parent(board: TaskBoard, parent_id: str | None) -> None:
    """Raise NotFound if `parent_id` names neither a task nor any task's parent."""
    if parent_id is not None and not any(board.counts(parent_id).values()):
        require(board, parent_id)


def brief(board: TaskBoard, task: Task, full: bool = False, **facts: object) -> Data:
    """The task with its dependencies' results, and further `facts`."""
    if task.wait_for == "ended":
        facts["dependency_failures"] = board.dependency_failures(task)
    if plan_file := finding.plan_file(task):
        facts["plan_file"] = plan_file
    whole = task.model_dump(mode="json") | facts
    whole["dependency_results"] = board.dependency_results(task)
    if full:
        return whole
    # Fields unknown to this version may be any number, and must not crowd out the others.
    known = {name: whole[name] for name in (*Task.model_fields, *facts, "dependency_results")}
    unknown = {name: value for name, value in whole.items() if name not in known}
    fitted = truncation.fields(
        known | truncation.fields(unknown, 600), REPLY_BYTES, _CUTTERS, _WEIGHTS
    )
    cut = [name for name in whole if name not in fitted or fitted[name] is not whole[name]]
    return fitted | {"cut": truncation.first(cut, 200)} if cut else fitted


def describe(board: TaskBoard, task_id: str, full: bool = False) -> Data:
    """A task for anyone to look at, with what keeps it from running."""
    (carriers := Carriers()).search(store_of(board), task_id)
    if in_chunk := carriers.find(store_of(board), task_id):
        chunk, task = in_chunk
        return brief(board, task, full, why=f"it is in the chunk {chunk!r}, and {board.why(chunk)}")
    facts: Data = {"why": board.why(task_id)}
    if steps := board.steps(task_id):
        given = ({k: v for k, v in vars(step).items() if v is not None} for step in steps)
        facts["steps"] = [step if full else truncation.fields(step, _STEP_BYTES) for step in given]
    return brief(board, require(board, task_id), full, **facts)


def row(task: Task) -> Data:
    """A task in a listing."""
    facts = {name: getattr(task, name) for name in _ROW}
    short = {name: truncation.clip(value, 80) for name, value in facts.items()}
    return short | {"task_id": task.task_id, "description": truncation.headline(title(task))}


def outcome(task: Task) -> Data:
    """The reply after a change: only the task's id and its new status."""
    return {"task_id": task.task_id, "status": task.status.value}


def last_holder(task: Task) -> str | None:
    return task.claimed_by or (task.attempts[-1].agent_id if task.attempts else None)


def split(values: Iterable[str]) -> list[str]:
    """Names as people write them: repeated, or joined by commas."""
    return [name.strip() for value in values for name in value.split(",") if name.strip()]


def split_types(given: Iterable[str]) -> list[str] | None:
    """Each value whole, since a type may contain a comma, and its parts. None means any."""
    values = list(given)
    return list(dict.fromkeys([*values, *split(each for each in values if "," in each)])) or None


def split_labels(board: TaskBoard, given: Iterable[str]) -> list[str]:
    return split_unless(lambda label: next(board.iter_tasks(labels=[label]), None), given)


def split_unless(exists: Callable[[str], object], given: Iterable[str]) -> list[str]:
    """Split each value at its commas, unless something has that very name."""
    return [
        name
        for value in given
        for name in ([value] if "," not in value or exists(value) else split([value]) or [value])
    ]


def listing(
    board: TaskBoard,
    *,
    status: Iterable[str] = (),
    types: Iterable[str] = (),
    labels: Iterable[str] = (),
    parent_id: str | None = None,
    assignee: str | None = None,
    claimed_by: str | None = None,
    search: str | None = None,
    ready: bool = False,
    after: int = 0,
    newest_first: bool = False,
    whole: bool = True,
) -> Iterator[Task]:
    """The tasks that pass all filters, in posting order, or most urgent first if `ready`.

    Without `whole`, a result that is in a side file may be left there.
    """
    statuses = [finding.status_of(name) for name in split(status)]
    kinds, labels = split_types(types), split_labels(board, labels)
    tasks: Iterable[Task]
    if not ready:
        finding.notice_unindexed(store := store_of(board))
        tasks = finding.tasks(
            store, statuses or None, kinds, labels, parent_id, assignee, after, newest_first
        )
        if whole or search:
            tasks = (side_files.as_listed(store, task) for task in tasks)
    elif after or newest_first:
        raise InvalidInput("ready tasks are listed most urgent first, from the first on")
    else:
        tasks = board.get_pending(kinds, labels=labels)
    has_words = matcher(search)
    return (
        task
        for task in tasks
        if (not statuses or task.status in statuses)
        and parent_id in (None, task.parent_id)
        and assignee in (None, task.assignee)
        and claimed_by in (None, task.claimed_by)
        and has_words(task)
    )


def page(
    rows: Iterable[Data], limit: int | None = None, everything: bool = False
) -> tuple[list[Data], bool]:
    """The first rows, and whether there are more. Without a `limit`, as many as suit a reply."""
    if everything:
        return list(rows), False
    found = list(islice(rows, (limit or PAGE) + 1))
    shown = found[:limit] if limit else truncation.first(found[:PAGE], REPLY_BYTES)
    return shown, len(found) > len(shown)


def counts(board: TaskBoard, parent_id: str | None = None) -> dict[str, int]:
    return {status.value: count for status, count in board.counts(parent_id).items()}


def context(board: TaskBoard, agent_id: str, run_id: str | None, full: bool = False) -> Data:
    """What an agent that has forgotten everything needs in order to go on.

    Agents may share a name, so a caller inside a run is not shown the claims of other runs. A
    worker's programs share its name, so each is shown only its own task.
    """
    own_token = os.environ.get(location.TOKEN_VARIABLE)

    def is_callers(task: Task) -> bool:
        if own_token:
            return task.claim_token == own_token or (run_id is not None and task.run_id == run_id)
        return run_id is None or task.run_id in (None, run_id)

    running = finding.tasks(store_of(board), RUNNING)
    held = [task for task in running if task.claimed_by == agent_id and is_callers(task)]
    held.sort(key=lambda task: task.claimed_at or 0.0, reverse=True)
    unread = mail.unread(board, agent_id)
    facts: Data = {"agent_id": truncation.clip(agent_id, 80), "held": len(held), "unread": unread}
    messages = mail.peek(board, agent_id, unread if full else 5) if unread else []
    if full:
        return facts | {"tasks": [_held(task, None) for task in held], "messages": messages}
    room = CONTEXT_BYTES - truncation.cost(facts)
    messages = truncation.evenly(messages, room // 3 if held else room, 220, truncation.fields)
    tasks = truncation.evenly(held, room - truncation.cost(messages), 150, _held)
    return facts | {"tasks": tasks, "messages": messages}


def _held(task: Task, budget: int | None) -> Data:
    proof = {"task_id": task.task_id, "claim_token": task.claim_token}
    if task.worktree:
        proof["worktree"] = task.worktree
    notes = [
        note.model_dump(include={"text", "author", *(("question",) if note.question else ())})
        for note in task.notes
    ]
    if budget is None:
        return proof | {"description": task.description, "notes": notes}
    room = budget - truncation.cost(proof) - truncation.cost({"description": "", "notes": []})
    notes = notes[::-1][:_NOTES_IN_CONTEXT]
    description = truncation.clip(task.description, max(room // 3 if notes else room, 50))
    short = truncation.evenly(notes, room - truncation.cost(description), 130, truncation.fields)
    return proof | {"description": description, "notes": short[::-1]}
