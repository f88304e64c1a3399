"""A Markdown checklist: a plain one, or a `tasks.md` in the spec, spec-kit or Kiro dialect."""

from __future__ import annotations

import re
import string
import textwrap
from collections import Counter, defaultdict
from typing import Any

from swarm.plans.model import GENERATED, GROUP, Document, Plan, Step, describe
from swarm.plans.readers import checklist_order as order
from swarm.plans.readers.file_names import listed_files, quoted_files
from swarm.plans.readers.outline import Checkbox, Heading, Outline, read_outline
from swarm.task import TaskStatus

PLAIN = "checklist"
SPEC, SPEC_KIT, KIRO = DIALECTS = ("spec-checklist", "spec-kit", "kiro")

_OPEN_MARKS = ("", "-", "/")  # Not begun, and in progress in two spellings.

_PHASE = re.compile(r"\W*(?:phase +(\w+(?:\.\d+)*)|(\d+)\. )", re.IGNORECASE)
_VERSION = re.compile(r"V\d+|[\d.]+\.0")
_PRIORITY = re.compile(r"(?:priority\W{0,4}|\()P(\d{1,3})\b", re.IGNORECASE)
_FILES = re.compile(r"( *)(?:[-*+] +)?[*_]*Files?[*_]*:[*_]*(.*)", re.IGNORECASE)


def read_checklist(document: Document, dialect: str | None = None) -> Plan:
    """Read a checklist, in the dialect that it appears to have unless one is given."""
    outline = read_outline(document)
    boxes = [entry for entry in outline.entries if isinstance(entry, Checkbox)]
    if not boxes:
        advice = document.at(1), "write each task as '- [ ] Title'"
        location, reason = next(iter(outline.unread), advice)
        raise location.error(f"no checkboxes to import: {reason}")
    numbered = [box for box in boxes if box.id]
    if dialect is None and not _numbers_are_steps(boxes):
        numbered = []
    plan = Plan(dialect or (_dialect(document, numbered) if numbered else PLAIN))
    _assign_keys(boxes, plan)
    parents = _parents(boxes, by_number=plan.format == KIRO)
    groups = _groups(outline, boxes, plan.format)
    for box in boxes:
        phase, group = groups[box.id]
        plan.steps.append(_step(box, phase, parents.get(box.id) or group, plan))

    plan.stages_in_order = order.in_sequence(outline.entries, parents)
    waves = order.find_waves(outline) if numbered else None
    if numbered:
        _order_numbered_steps(plan, outline, parents, waves)
    _report_unread(outline, plan, has_waves=bool(waves))
    return plan


def _numbers_are_steps(boxes: list[Checkbox]) -> bool:
    """Whether leading numbers are step ids: all boxes have one, or two are of one series.

    "3.11 support" among plain boxes is a title, and so are versions such as 1.0 and V2.
    """
    ids = [box.id for box in boxes if box.id and not _VERSION.fullmatch(box.id)]
    series = {each.rstrip(string.digits) for each in ids}
    return all(box.id for box in boxes) or len(series) < len(ids)


def _dialect(document: Document, numbered: list[Checkbox]) -> str:
    if re.search(r"(?im)^[ \t]*(?:[-*+] +)?\*\*(?:Do|Done when):?\*\*", document.text):
        return SPEC
    if 2 * sum(box.id.startswith("T") for box in numbered) > len(numbered):
        return SPEC_KIT
    titled = re.search(r"(?im)^#+ +Implementation Plan", document.text)
    whole = {box.id for box in numbered if box.id.isdigit()}
    has_parts = any(box.id.rpartition(".")[0] in whole for box in numbered)
    by_chance = len(whole) == 1 and len(numbered) > 2 and not has_parts
    if titled or ".kiro" in document.path.parts or (whole and not by_chance):
        return KIRO
    return SPEC


def _assign_keys(boxes: list[Checkbox], plan: Plan) -> None:
    """Make each box's id a key that no other has."""
    seen: Counter[str] = Counter()
    for box in boxes:
        key = box.id or GENERATED + box.title.strip("~")[:60]
        seen[key.casefold()] += 1
        count = seen[key.casefold()]
        if not box.id:
            box.id = f"{key} ({count})"
        elif count > 1:
            plan.warn(box.location, f"{box.id} is used twice; this one is {box.id}-{count}")
            box.id = f"{box.id}-{count}"


def _has_number(box: Checkbox) -> bool:
    return not box.id.startswith(GENERATED)


def _parents(boxes: list[Checkbox], *, by_number: bool) -> dict[str, str]:
    """Each box's parent box: in Kiro the one whose number it extends, else by indentation."""
    ids = {box.id for box in boxes}
    parents: dict[str, str] = {}
    for box in boxes:
        if by_number and _has_number(box) and (prefix := box.id.rpartition(".")[0]):
            if prefix in ids:
                parents[box.id] = prefix
        elif box.parent:
            parents[box.id] = box.parent.id
    return parents


def _groups(
    outline: Outline, boxes: list[Checkbox], dialect: str
) -> dict[str, tuple[Heading | None, str | None]]:
    """For each box, its phase, and the name of the group that is its parent if no box is."""
    names = _section_names(boxes)
    # One heading over a whole numbered plan is its title.
    titled = len({box.section for box in boxes}) == 1 and all(map(_has_number, boxes))
    groups: dict[str, tuple[Heading | None, str | None]] = {}
    phase: Heading | None = None
    for entry in outline.entries:
        if isinstance(entry, Heading):
            if dialect != PLAIN and _PHASE.match(entry.text):
                phase = entry
            elif phase and entry.level <= phase.level:
                phase = None
        elif phase and (found := _PHASE.match(phase.text)):
            groups[entry.id] = phase, f"phase-{found[1] or found[2]}".lower()
        elif dialect == KIRO and _has_number(entry) and "." in entry.id:
            groups[entry.id] = None, entry.id.rpartition(".")[0]
        else:
            groups[entry.id] = None, None if titled else names.get(entry.section)
    return groups


def _section_names(boxes: list[Checkbox]) -> dict[tuple[Heading, ...], str]:
    """Name each section by its heading, prefixed with the one above if two sections share it."""
    paths = {
        box.section: tuple(each.text.lower() for each in box.section if not each.is_bullet)
        for box in boxes
    }
    counts = Counter(path[-1] for path in set(paths.values()) if path)
    return {
        section: GROUP + " ".join(path[-2:] if counts[path[-1]] > 1 else path[-1:])
        for section, path in paths.items()
        if path
    }


def _step(box: Checkbox, phase: Heading | None, parent: str | None, plan: Plan) -> Step:
    is_step = _has_number(box) and plan.format != PLAIN
    description = _description(box, box.title if is_step else box.text)
    files = _listed_files(box.lines)
    if files is None and plan.format in (SPEC_KIT, KIRO):
        files = quoted_files(description)
    labels = [re.sub(r"\W+", "-", marker).strip("-") for marker in box.markers if is_step]
    labels = [label for label in labels if label.upper() not in ("", "P")]
    fields: dict[str, Any] = {
        "labels": list(dict.fromkeys([*labels, "optional"] if box.optional else labels)),
        "resources": files or [],
    }
    if phase:
        fields["payload"] = {"phase": phase.text}
        if priority := _PRIORITY.search(phase.text):
            fields["priority"] = int(priority[1])
    step = Step(box.id, box.location, description, parent=parent, box_lines=box.box_lines)
    is_struck_out = re.fullmatch(r"~~[^~]+~~", box.title)
    if box.mark == "x":
        step.status = TaskStatus.COMPLETED
    elif is_struck_out or (box.mark == "~" and plan.format in (SPEC, SPEC_KIT)):  # Skipped.
        step.status = TaskStatus.CANCELLED
    elif box.mark not in _OPEN_MARKS and (box.mark, plan.format) != ("~", KIRO):  # Queued.
        step.status = TaskStatus.HELD
        fields["hold_reason"] = f"It is marked [{box.mark}] in the plan."
        plan.warn(box.location, f"[{box.mark}] is no known mark, so {step.name} is held")
    if not _has_number(box):
        # "Write tests" says little without what it stands under, and may well be there twice.
        above = [heading.text for heading in box.section] + (
            [box.parent.title] if box.parent else []
        )
        if above:
            fields["payload"] = fields.get("payload", {}) | {"under": above}
        if is_struck_out:  # Striking a step out does not change its identity.
            step.identity = _description(box, box.title.strip("~")), fields
    elif not is_step:
        # A number that is no step number still gives the id, but does not identify the step.
        step.identity = _description(box, box.title), fields
    if plan.format != PLAIN:
        step.needs = order.written_needs("\n".join([box.title, *box.lines]), box.location)
    step.fields = fields
    return step


def _description(box: Checkbox, title: str) -> str:
    body = textwrap.dedent("\n".join(box.lines))
    # A sentence that wraps is still the title.
    wrapped = re.match(r"(?:(?![-*+>#|] |\d+\. |```|~~~|\*\*|_| ).+(?:\n|$))*", body)
    cut = wrapped.end() if wrapped and box.indent >= 0 else 0
    return describe(f"{title} {body[:cut]}".strip() or box.id.lstrip(GENERATED), body[cut:])


def _listed_files(lines: list[str]) -> list[str] | None:
    """The paths on a `Files:` line and those indented under it; None without such a line."""
    for index, line in enumerate(lines):
        if found := _FILES.fullmatch(line):
            listed = [found[2]]
            for following in lines[index + 1 :]:
                if not following.startswith(found[1] + " ") and (
                    listed[0].strip() or not re.match(r"[-*+] (?!\*\*)", following)
                ):
                    break
                listed.append(following)
            return listed_files("\n".join(listed))
    return None


def _order_numbered_steps(
    plan: Plan, outline: Outline, parents: dict[str, str], waves: order.Waves | None
) -> None:
    """Put the numbered steps in stages. A box without a number shares the stage of its step."""
    step_above: dict[str, str] = {}
    for step in plan.steps:
        parent = parents.get(step.key, "")
        if above := step_above.get(parent) if parent.startswith(GENERATED) else parent:
            step_above[step.key] = above
    step_parents = {key: up for key, up in step_above.items() if not key.startswith(GENERATED)}
    entries = [each for each in outline.entries if isinstance(each, Heading) or _has_number(each)]
    if waves:
        stages = order.by_wave(*waves, plan, set(step_parents.values()))
    else:
        stages = order.in_sequence(entries, step_parents)
    parts = defaultdict(list)
    for step in plan.steps:
        if not step.named:
            parts[step_above.get(step.key)].append(step)
    plan.stages = [
        [*(part.key for key in stage for part in parts[key]), *stage] for stage in stages
    ]
    order.resolve_phases(plan)
    if loose := [step for step in parts[None] if not step.is_finished]:
        plan.warn(
            loose[0].location,
            f"{len(loose):,} of the open boxes have no number, so they do not wait for the steps "
            "above them; add --in-order if they should",
        )


def _report_unread(outline: Outline, plan: Plan, *, has_waves: bool) -> None:
    for location, reason in outline.unread:
        plan.warn(location, reason)
    for entry in reversed(outline.entries):
        if isinstance(entry, Checkbox) or has_waves or plan.format == PLAIN:
            break
        if entry.level <= 2 and re.search(r"(?i)dependenc", entry.text):
            plan.warn(
                entry.location, "this section is not read; steps run in the order of the list"
            )
