"""Task Trellis: a Markdown file for each project, epic, feature and task."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from swarm.plans.model import Document, Plan, Step, describe
from swarm.plans.readers.file_names import as_resources
from swarm.plans.readers.front_matter import FrontMatter, split_header
from swarm.plans.readers.rows import priority_of, status_of
from swarm.task import TaskStatus

_KINDS = {"P-": "project", "E-": "epic", "F-": "feature", "T-": "task"}
_USED = ("id", "title", "status", "priority", "parent", "prerequisites", "kind", "childrenids")


def is_trellis(document: Document) -> bool:
    return bool(re.search(r"""(?im)^["']?id["']?:\s*["']?[PEFT]-""", split_header(document)[0]))


def read_trellis(documents: Iterable[Document]) -> Plan:
    plan = Plan("trellis")
    steps: dict[str, Step] = {}
    for document in documents:
        header = FrontMatter(document)
        if not header.text("id"):
            plan.warn(document.at(1), "skipped: it has no front matter with an id")
            continue
        step = _step(header, plan)
        if twin := steps.get(step.key.casefold()):
            # Trellis closes a task by moving its file, and sometimes leaves the open one behind.
            step, twin = (step, twin) if step.is_finished > twin.is_finished else (twin, step)
            plan.warn(twin.location, f"skipped: {step.key} is also in {step.location.path}")
        steps[step.key.casefold()] = step
    plan.steps = list(steps.values())
    # The older tool accepts an id without its prefix.
    plan.aliases = {name[2:]: step.key for name, step in steps.items() if name[2:] not in steps}
    for step in plan.steps:
        if step.parent and (parent := steps.get(step.parent.casefold())):
            step.parent = parent.key
        elif step.parent:
            plan.warn(
                step.location, f"the parent of {step.key}, {step.parent}, is outside the plan"
            )
    return plan


def _step(header: FrontMatter, plan: Plan) -> Step:
    key = header.text("id")
    kind = _KINDS.get(key[:2].upper(), "task")
    fields: dict[str, Any] = {"labels": [] if kind == "task" else [kind]}

    written = re.sub(r"[ _]", "-", header.text("status").lower().replace("'", "")) or "open"
    status = status_of(written) or TaskStatus.HELD
    if status == TaskStatus.HELD:
        fields["hold_reason"] = f"Its status in the plan is {written}."
    if not status_of(written):
        plan.warn(header.location("status"), f"{key} is held: its status, {written}, is unknown")

    priority = header.text("priority").lower()
    if (number := priority_of(priority)) is not None:
        fields["priority"] = number
    elif priority:
        plan.warn(header.location("priority"), f"unknown priority {priority}; taken as medium")

    if kind == "task":  # A container merely repeats the files of its children.
        fields["resources"] = as_resources(header.items("affectedfiles"))
    if others := header.others(_USED):
        fields["payload"] = {"front_matter": others}
    parent = header.text("parent")
    return Step(
        key,
        header.location("prerequisites" if header.items("prerequisites") else "id"),
        describe(header.text("title") or key, header.body),
        status,
        parent=None if parent.lower() in ("", "none") else parent,
        needs=header.items("prerequisites"),
        fields=fields,
    )
