"""Tasks and messages as plain text. It is never longer than the JSON that it is made from."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime

from swarm._frontend import task_views, truncation
from swarm._frontend.truncation import Data
from swarm._rules.titles import spell
from swarm.cli.call import Call, shell

# By heading, the key of a row that a column shows, or a function of the row.
Columns = dict[str, str | Callable[[Data], object]]

_FACTS = (
    *("task_type", "priority", "parent_id", "depends_on", "after_children_of", "labels"),
    *("plan_file", "branch", "worktree", "notice"),
    *("resources", "assignee", "action", "unique", "argv", "cwd", "claimed_by", "progress", "why"),
    "choices",
)


def brief(task: Data, token: bool) -> str:
    """A task as text. `token` says whether to show its claim token, which is for its holder."""
    lines = [f"task_id: {task['task_id']}", f"status: {task['status']}"]
    if token:
        lines.append(f"claim_token: {task['claim_token']}")
    for name in (*_FACTS, "description", "payload", "result"):
        if task.get(name) not in (None, "", [], {}):
            lines.append(entry(name, task[name]))
    failures = task.get("dependency_failures", {})
    sections = {
        "dependency_results": [entry(*pair) for pair in task["dependency_results"].items()],
        "dependency_failures": [entry(*pair) for pair in failures.items()],
        "steps": list(map(_step, task.get("steps", ()))),
        "attempts": list(map(_attempt, task["attempts"])),
        "notes": list(map(note, task["notes"])),
    }
    for name, entries in sections.items():
        if entries:
            lines += [f"{name}:", *(f"- {line}" for line in entries)]
    if cut := task.get("cut"):
        lines.append(f"Not shown whole: {', '.join(cut)}. For all: {task['more']}")
    return "\n".join(lines)


def with_hint_if_cut(task: Data) -> Data:
    if "cut" not in task:
        return task
    dashes = ["--"] if task["task_id"].startswith("-") else []
    return task | {"more": shell("swarm", "show", "--full", *dashes, task["task_id"])}


def hint_if_more(there_are_more: bool) -> Data:
    return {"more": "there are more: add --all"} if there_are_more else {}


def entry(name: object, value: object) -> str:
    """A `name: value` line. Later lines are indented, so that no text can pass for a field."""
    text = value if isinstance(value, str) else truncation.encode(value)
    return f"{name}: {text}".replace("\n", "\n  ")


def note(data: Data) -> str:
    said = entry(data.get("author") or "note", data.get("text", ""))
    if not data.get("question"):
        return said
    return f"{entry((data.get('asked_by') or 'someone') + ' asked', data['question'])}\n  {said}"


def post(data: Data) -> str:
    words = {"to": "to ", "to_task": "on ", "channel": "in ", "reply_to": "re #"}
    where = "".join(f" {word}{data[name]}" for name, word in words.items() if data.get(name))
    return entry(f"#{data['seq']} {data.get('sender')}{where}", data.get("content", ""))


def _step(data: Data) -> str:
    began, ended = data["started_at"], data.get("ended_at")
    if ended is not None:
        time = f"{ended - began:.2g} s" if ended - began < 10 else duration(ended - began)
    else:
        time = f"until {moment(data['until'])}" if "until" in data else "open"
    kind = f"{data['kind']} " if data["kind"] in ("submit", "map") else ""
    question = f" {truncation.encode(data['question'])}" if "question" in data else ""
    heading = f"{moment(began)} {kind}{data['name']}{question} ({time})"
    return entry(heading, spell(data["result"], sys.maxsize)) if "result" in data else heading


def _attempt(data: Data) -> str:
    details = filter(None, (data.get("outcome"), data.get("error"), data.get("traceback")))
    return entry(data.get("agent_id"), ": ".join(details))


def moment(at: float | None) -> str:
    if at is None or not 0 <= at < 2.5e11:
        return ""
    return datetime.fromtimestamp(at).strftime("%Y-%m-%d %H:%M:%S")


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def lines(rows: Iterable[Sequence[object]]) -> Iterator[str]:
    return ("\t".join(truncation.cells(row)) for row in rows)


def cells(columns: Columns, rows: Iterable[Data]) -> list[list[object]]:
    return [[row[c] if isinstance(c, str) else c(row) for c in columns.values()] for row in rows]


def reply_with_page(
    call: Call, name: str, rows: Iterable[Data], columns: Columns, empty: str, everything: bool
) -> None:
    """Reply with as many rows as suit a reply, or with `everything`. In JSON they are `name`."""
    shown, more = task_views.page(rows, everything=everything)
    data = {name: shown} | hint_if_more(more)
    reply_with_table(call, data, list(columns), cells(columns, shown), empty)


def reply_with_table(
    call: Call, data: Data, headings: Sequence[str], rows: Sequence[Sequence[object]], empty: str
) -> None:
    """A table for a person, and bare tab-separated lines for a pipe. `data["more"]` follows."""
    if call.for_a_person:
        from swarm.cli import screen

        screen.console().print(screen.table(headings, rows) if rows else screen.text(empty))
        call.reply(data, "")
    else:
        call.reply(data, "\n".join(lines(rows)))
    call.warn_of_more(data)
