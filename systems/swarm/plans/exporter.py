"""Writes tasks out: JSON Lines to import again, a table for a spreadsheet, or a Mermaid graph."""

from __future__ import annotations

import csv
import json
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from tempfile import TemporaryFile
from typing import TextIO

from swarm._execution.stamps import inputs_in
from swarm._rules import titles
from swarm._rules.causes import error_of
from swarm._rules.commands import readable
from swarm._storage import side_files
from swarm._values.tagged import untagged
from swarm.task import Task, TaskStatus

_LONGEST_TITLE = 60
_MOST_EDGES, _MOST_CHARACTERS = 500, 50_000  # Mermaid's defaults, which a chart cannot raise
_MARKUP = re.compile(
    r"""["#%&*;<>\\`$\[\]{}|@~]
    | (?<![^\W_])_ | _(?![^\W_])  # emphasis
    | :(?=//|fa-) | (?<=www)\.  # links and icons
    | d(?=irection\s) | s(?=tyle) | c(?=lassDef)  # keywords that count even inside quotes
    """,
    re.VERBOSE,
)
_FILLS = {
    TaskStatus.CLAIMED: "#cfe3fb",
    TaskStatus.IN_PROGRESS: "#cfe3fb",
    TaskStatus.HELD: "#fdeeb8",
    TaskStatus.COMPLETED: "#d2efd4",
    TaskStatus.FAILED: "#f9cfcf",
    TaskStatus.CANCELLED: "#e2e2e2",
}
# JSON allows these in a string, but they end a line for some readers, or steer a terminal.
_CONTROLS = re.compile("[\x7f-\x9f\u2028\u2029]")

MAX_COLUMNS = 1000  # for the payloads, and again for the results

_FIRST = ("task_id", "task_type", "status", "description", "command", "parent_id")
_LAST = ("error", "attempts", "finished_at")
_FORMULA_SIGNS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def export_jsonl(tasks: Iterable[Task], file: TextIO) -> int:
    """Write each task, whole, on a line of its own. Returns how many.

    `import_plan` restores them. Open `file` as UTF-8.
    """
    count = 0
    for task in _with_results(tasks):
        line = _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", task.model_dump_json())
        file.write(line + "\n")
        count += 1
    return count


def export_mermaid(
    tasks: Iterable[Task], file: TextIO, *, warn: Callable[[str], None] | None = None
) -> int:
    """Write a flowchart, with an arrow from each task to those that wait for it. Returns how many
    tasks it shows. A dependency that is not among `tasks` appears as a bare id.

    If the chart is larger than Mermaid draws by default, a comment in it says what to do, and
    `warn` is called with the same words.
    """
    ordered = list(tasks)
    # Ids are users' text, and some would be Mermaid keywords, so the nodes are numbered.
    nodes = {task.task_id: f"t{number}" for number, task in enumerate(ordered)}
    parents: dict[str | None, str] = {}
    lines = ["flowchart TD"]
    for task in ordered:
        title = titles.title(task).strip().partition("\n")[0] or task.task_type
        if len(title) > _LONGEST_TITLE:
            title = title[: _LONGEST_TITLE - 3] + "..."
        style = f":::{task.status.lower()}" if task.status in _FILLS else ""
        lines.append(f"{nodes[task.task_id]}[{_quoted(f'{task.task_id}: {title}')}]{style}")
    for task in ordered:
        for task_id in task.depends_on:
            if task_id not in nodes:
                nodes[task_id] = f"t{len(nodes)}"
                lines.append(f"{nodes[task_id]}([{_quoted(task_id)}])")
            lines.append(f"{nodes[task_id]} --> {nodes[task.task_id]}")
        if parent := task.after_children_of:
            if parent not in parents:
                parents[parent] = f"p{len(parents)}"
                lines.append(f"{parents[parent]}([{_quoted(f'children of {parent}')}])")
            lines.append(f"{parents[parent]} --> {nodes[task.task_id]}")
    lines += [
        f"{nodes[task.task_id]} -.-> {parents[task.parent_id]}"
        for task in ordered
        if task.parent_id in parents
    ]
    shown = {task.status for task in ordered}
    lines += [
        f"classDef {status.lower()} fill:{fill},color:#000"
        for status, fill in _FILLS.items()
        if status in shown
    ]
    if advice := _size_advice(lines):
        lines.insert(1, f"%% {advice}")
        if warn:
            warn(advice)
    file.write("\n    ".join(lines) + "\n")
    return len(ordered)


def _size_advice(lines: list[str]) -> str | None:
    edges = sum(bool(re.fullmatch(r"\w+ -\.?-> \w+", line)) for line in lines)
    characters = sum(len(line) + 5 for line in lines)
    if edges <= _MOST_EDGES and characters <= _MOST_CHARACTERS:
        return None
    return (
        f"This chart has {edges:,} edges and {characters:,} characters, and by default Mermaid "
        f"draws at most {_MOST_EDGES} and {_MOST_CHARACTERS:,}. Export one part of the board with "
        "--parent, or raise maxEdges and maxTextSize in the renderer's configuration."
    )


def _quoted(text: str) -> str:
    """Quote text so that Mermaid shows it as it is. Possible markup becomes entity codes."""
    plain = "".join(character if character.isprintable() else " " for character in text)
    return '"' + _MARKUP.sub(lambda found: f"#{ord(found[0])};", plain) + '"'


def export_csv(tasks: Iterable[Task], file: TextIO) -> int:
    """Write a row for each task, and return how many. Open `file` as UTF-8, with `newline=""`.

    Each key of an object has a column, such as `payload.path` or `result.lines`. What is nested
    deeper is JSON, as are the keys beyond `MAX_COLUMNS`, in `payload` and `result`. Text that a
    spreadsheet would run as a formula gets an apostrophe before it.
    """
    columns: dict[str, dict[str, None]] = {"payload": {}, "result": {}}
    count = 0
    # The header needs every row, so the rows wait on disk.
    with TemporaryFile("w+", encoding="ascii") as rows:
        for task in _with_results(tasks):
            rows.write(json.dumps(_row(task, columns)) + "\n")
            count += 1
        header = [*_FIRST, *columns["payload"], *columns["result"], *_LAST]
        writer = csv.writer(file)
        writer.writerow(header)
        rows.seek(0)
        for row in map(json.loads, rows):
            writer.writerow(spreadsheet_cell(row.get(name)) for name in header)
    return count


def _row(task: Task, columns: dict[str, dict[str, None]]) -> dict[str, object]:
    has_failed = task.status is TaskStatus.FAILED
    finished = task.finished_at and datetime.fromtimestamp(min(task.finished_at, 2.5e11), UTC)
    row: dict[str, object] = {
        "task_id": task.task_id,
        "task_type": task.task_type,
        "status": task.status.value,
        "description": task.description,
        "command": task.argv and shlex.join(map(readable, task.argv)),
        "parent_id": task.parent_id,
        "error": error_of(task),
        "attempts": len(task.attempts),
        "finished_at": finished.isoformat(timespec="seconds") if finished else None,
    }
    row.update(_spread("payload", untagged(task.payload), columns["payload"]))
    row.update(_spread("result", None if has_failed else untagged(task.result), columns["result"]))
    return row


def _spread(field: str, value: object, columns: dict[str, None]) -> Iterator[tuple[str, object]]:
    """The cells of one field, by column. New columns are added to `columns`."""
    if isinstance(value, dict):
        rest = {}
        for key, item in value.items():
            if (name := f"{field}.{key}") in columns or len(columns) < MAX_COLUMNS:
                columns[name] = None
                yield name, item
            else:
                rest[key] = item
        value = rest or None
    if value is not None:
        columns[field] = None
        yield field, value


def spreadsheet_cell(value: object) -> str:
    """JSON data as the text of a cell, which no spreadsheet runs as a formula."""
    if not isinstance(value, str):
        return "" if value is None else json.dumps(value, ensure_ascii=False)
    is_formula = value.startswith(("\t", "\r")) or value.lstrip().startswith(_FORMULA_SIGNS)
    return f"'{value}" if is_formula else value


def _with_results(tasks: Iterable[Task]) -> Iterator[Task]:
    """With each chunk's inputs in its place. Raises StorageError at a result that is lost."""
    for task in tasks:
        if isinstance(task.result, side_files.LostResult):
            task.result.fail()
        yield from inputs_in(task)
