"""What a program reads on stdin: all that a claim gives, as JSON or as a prompt."""

import json

from swarm._queries import finding
from swarm._rules import transitions
from swarm._util.validation import storable
from swarm.task import Task
from swarm.task_board import TaskBoard

_ENTRY_LENGTH = 8000
_FAILURES_SHOWN = 3
_WHEN_LANDING = (
    "Work only in the current folder, a git worktree that may hold earlier work on this task. When "
    "you exit with 0, your changes are committed, and land if `{verify}` passes on them together "
    "with the newest {branch}. Do not push, and leave {branch} alone."
)
_HOW_TO_END = (
    "Exit with 0 when the task is done. If other work must come first, add that with `swarm add`, "
    'and `--parent "$SWARM_TASK_ID"` if it is a part of this task; '
    'then run `swarm release "$SWARM_TASK_ID" --token "$SWARM_CLAIM_TOKEN" --after ID`. To ask a '
    'person, run `swarm hold "$SWARM_TASK_ID" --token "$SWARM_CLAIM_TOKEN" --reason QUESTION`.'
)


def with_notice(task: Task, notice: str | None) -> Task:
    """A copy of the task with the notice as its last note. The copy is never stored."""
    return transitions.add_note(task, task.claimed_at or 0.0, notice, "swarm") if notice else task


def as_json(board: TaskBoard, task: Task) -> str:
    """The task's file, with `dependency_results` and, where there can be any, their failures."""
    facts: dict[str, object] = {"dependency_results": board.dependency_results(task)}
    if task.wait_for == "ended":
        facts["dependency_failures"] = board.dependency_failures(task)
    return json.dumps(json.loads(task.to_json()) | facts, ensure_ascii=False, indent=2) + "\n"


def as_prompt(board: TaskBoard, task: Task) -> str:
    """Markdown for a coding agent. The description and the payload are never cut."""
    errors = [each for each in task.attempts if each.error and each.outcome != "released"]
    failures = errors[-_FAILURES_SHOWN:]
    plan = finding.plan_file(task)
    results = board.dependency_results(task).items()
    unfinished = board.dependency_failures(task).items() if task.wait_for == "ended" else ()
    sections = {
        "Data": [_text(task.payload)] if task.payload else [],
        "The plan that it comes from": [plan] if plan else [],
        "Resources reserved for it": [f"- {name}" for name in task.resources],
        "Results of the tasks that it waited for": [_entry(*pair) for pair in results],
        "Tasks that it waited for, and that failed": [_entry(*pair) for pair in unfinished],
        "Earlier attempts that failed": [_entry(each.agent_id, each.error) for each in failures],
        "Notes": [
            _entry(note.author, f"Asked: {note.question}\nAnswer: {note.text}")
            if note.question
            else _entry(note.author, note.text)
            for note in task.notes
        ],
        "How to finish": [*_landing_rules(board, task), _HOW_TO_END],
    }
    parts = [f"# Task {task.task_id}", task.description.strip()]
    parts += ["\n".join([f"## {name}\n", *lines]) for name, lines in sections.items() if lines]
    return "\n\n".join(filter(None, parts)) + "\n"


def _landing_rules(board: TaskBoard, task: Task) -> list[str]:
    if not task.worktree:
        return []
    from swarm import landing

    settings = landing.settings(board)
    return [_WHEN_LANDING.format_map(vars(settings))] if settings else []


def _entry(name: str | None, value: object) -> str:
    """One list item. Later lines are indented, so that they cannot be mistaken for a heading."""
    return f"- {name or 'someone'}: {storable(_text(value), _ENTRY_LENGTH)}".replace("\n", "\n  ")


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
