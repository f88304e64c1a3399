"""What a program reads on stdin: all that a claim gives, as JSON or as a prompt."""

import json
import re
import shlex
import sys
from pathlib import Path

from swarm._queries import finding
from swarm._util.secrets import mask
from swarm._util.validation import as_text, storable
from swarm.task import Task
from swarm.task_board import TaskBoard

_ENTRY_LENGTH = 8000
_FAILURES_SHOWN = 3
_WHEN_LANDING = (
    "Work only in the current folder, {worktree}, a git worktree that may hold earlier work on "
    "this task. When you exit with 0, your changes are committed, and land if `{verify}` passes on "
    "them together with the newest {branch}. Do not push, and leave {branch} alone. If you change "
    "nothing, the task waits for a person, who reads your last message. If it truly needs no "
    "change, run `{swarm} done --no-change {claim} --result WHY`."
)
_HOW_TO_END = (
    "Exit with 0 when the task is done, and end with a short summary of what you did. If other "
    "work must come first, add that with `{swarm} add TEXT`, and `--parent {task}` if it is a part "
    "of this task; then run `{swarm} release {claim} --after ID`. To ask a person, run "
    "`{swarm} hold {claim} --reason QUESTION`. After any of these, stop."
)
_BOARD_COMMANDS = ("add", "done --no-change", "fail", "hold", "list", "note", "release", "show")
_GIT_COMMANDS = ("git diff", "git log", "git mv", "git rm", "git show", "git status")


def swarm_command() -> list[str]:
    """How to run this installation's `swarm`, whatever the PATH that an agent gives its tools."""
    script = Path(sys.executable).with_name("swarm")
    return [str(script)] if script.is_file() else [sys.executable, "-m", "swarm"]


def board_commands() -> list[str]:
    """How the commands begin with which an agent reaches the board."""
    programs = (shlex.join(swarm_command()), "swarm")
    return [f"{program} {command}" for program in programs for command in _BOARD_COMMANDS]


def work_commands(board: TaskBoard) -> list[str]:
    """How the commands begin that work in a worktree needs: git's, and those of the check."""
    from swarm import landing

    settings = landing.settings(board)
    # Agents judge each command of a list or a pipeline on its own.
    checks = map(str.strip, re.split(r"&&|[|;\n]", settings.verify if settings else ""))
    # Brackets and commas would end the rule that a command is put into.
    return [*_GIT_COMMANDS, *(check for check in checks if check and not re.search("[(),]", check))]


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
        "Data": [as_text(task.payload)] if task.payload else [],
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
        "How to finish": _how_to_finish(board, task),
    }
    parts = [f"# Task {task.task_id}", task.description.strip()]
    parts += ["\n".join([f"## {name}\n", *lines]) for name, lines in sections.items() if lines]
    return mask("\n\n".join(filter(None, parts)) + "\n")


def _how_to_finish(board: TaskBoard, task: Task) -> list[str]:
    """Commands are spelled out, since agents refuse those that hold variables."""
    task_id = shlex.quote(task.task_id)
    words = {
        "swarm": shlex.join(swarm_command()),
        "task": task_id,
        "worktree": task.worktree,
        "claim": f"{task_id} --token {task.claim_token}",
    }
    rules = [_HOW_TO_END.format_map(words)]
    if task.worktree:
        from swarm import landing

        if settings := landing.settings(board):
            rules.insert(0, _WHEN_LANDING.format_map(vars(settings) | words))
    return rules


def _entry(name: str | None, value: object) -> str:
    """One list item. Later lines are indented, so that they cannot be mistaken for a heading."""
    text = storable(mask(as_text(value)), _ENTRY_LENGTH)
    return f"- {name or 'someone'}: {text}".replace("\n", "\n  ")
