"""Writes tasks out: as JSON Lines to import again, or as a Mermaid graph to look at."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TextIO

from swarm.task import Task, TaskStatus

_LONGEST_TITLE = 60
_FILLS = {
    TaskStatus.CLAIMED: "#cfe3fb",
    TaskStatus.IN_PROGRESS: "#cfe3fb",
    TaskStatus.HELD: "#fdeeb8",
    TaskStatus.COMPLETED: "#d2efd4",
    TaskStatus.FAILED: "#f9cfcf",
    TaskStatus.CANCELLED: "#e2e2e2",
}
# JSON allows these in a string, but they end a line for some readers, or steer a terminal.
_AWKWARD = re.compile("[\x7f-\x9f\u2028\u2029]")


def export_jsonl(tasks: Iterable[Task], file: TextIO) -> int:
    """Write each task, whole, on a line of its own. Returns how many.

    `import_plan` restores them. Open `file` as UTF-8.
    """
    count = 0
    for task in tasks:
        line = _AWKWARD.sub(lambda found: f"\\u{ord(found[0]):04x}", task.model_dump_json())
        file.write(line + "\n")
        count += 1
    return count


def export_mermaid(tasks: Iterable[Task], file: TextIO) -> int:
    """Write a flowchart, with an arrow from each task to those that wait for it. Returns how many
    tasks it shows. A dependency that is not among `tasks` appears as a bare id.
    """
    ordered = list(tasks)
    # Ids are users' text, and some would be Mermaid keywords, so the nodes are numbered.
    nodes = {task.task_id: f"t{number}" for number, task in enumerate(ordered)}
    families: dict[str | None, str] = {}
    lines = ["flowchart TD"]
    for task in ordered:
        title = task.description.strip().partition("\n")[0] or task.task_type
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
            if parent not in families:
                families[parent] = f"p{len(families)}"
                lines.append(f"{families[parent]}([{_quoted(f'children of {parent}')}])")
            lines.append(f"{families[parent]} --> {nodes[task.task_id]}")
    lines += [
        f"{nodes[task.task_id]} -.-> {families[task.parent_id]}"
        for task in ordered
        if task.parent_id in families
    ]
    shown = {task.status for task in ordered}
    lines += [
        f"classDef {status.lower()} fill:{fill},color:#000"
        for status, fill in _FILLS.items()
        if status in shown
    ]
    file.write("\n    ".join(lines) + "\n")
    return len(ordered)


def _quoted(text: str) -> str:
    """Text that Mermaid shows as it is: all that could be markup becomes an entity code."""
    plain = "".join(character if character.isprintable() else " " for character in text)
    return '"' + re.sub(r"""["#%&*;<>\\`$\[\]{}|]""", lambda m: f"#{ord(m[0])};", plain) + '"'
