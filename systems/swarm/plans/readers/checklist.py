"""A checklist `tasks.md`, in the spec, spec-kit or Kiro dialect."""

from __future__ import annotations

import json
import re
import textwrap
from collections import Counter, defaultdict
from typing import Any

from swarm.plans.form import Document, Place, Plan, Step, describe
from swarm.plans.readers.file_names import listed_files, mentioned_files
from swarm.plans.readers.outline import STEP_ID, Heading, Item, Outline, read_outline
from swarm.task import TaskStatus

SPEC, SPEC_KIT, KIRO = DIALECTS = ("spec-checklist", "spec-kit", "kiro")
LONGEST_RANGE = 100_000

_OPEN_MARKS = ("", "-", "/", "~")  # Not begun, in progress in two spellings, and Kiro's queued.

_PHASE = re.compile(r"\W*(?:phase +(\w+(?:\.\d+)*)|(\d+)\. )", re.IGNORECASE)
_PRIORITY = re.compile(r"(?:priority\W{0,4}|\()P(\d{1,3})\b", re.IGNORECASE)
_FILES = re.compile(r"( *)(?:[-*+] +)?[*_]*Files?[*_]*:[*_]*(.*)", re.IGNORECASE)
_DEPENDS = re.compile(r"(?<![a-z])(?<!not )depends(?:\s+on\b:?|[*_]*:)[*_]*", re.IGNORECASE)
# A bare number is an id only in a list of ids: "depends on 3 services" names no step.
_ID = rf"(?:{STEP_ID}(?![a-z\d])|\d+(?=[*`_]*(?:[,;)\u2013-]|\.(?!\d)|\s+and\b|\s*$|\n)))"
_REFERENCE = re.compile(
    rf"""(?:[\s,&+/*`]|and\b|tasks?\b)*
    (?: phase\s+(?P<phase>\d+(?:\.\d+)*)(?:\s+(?:complete|done)\b)?
      | (?P<first>{_ID}) (?:[*`]*\s*(?:[\u2013\u2014-]|\.\.+|to\b|through\b)[\s*`]*(?P<last>{_ID}))?
    )""",
    re.VERBOSE | re.IGNORECASE,
)


def read_checklist(document: Document, dialect: str | None = None) -> Plan:
    """Read a checklist, in the dialect that it appears to have unless one is given."""
    outline = read_outline(document)
    items = [entry for entry in outline.entries if isinstance(entry, Item)]
    if not items:
        place = [*outline.stray_boxes, *outline.commented_out, document.at(1)][0]
        raise place.error(
            "no numbered steps; write each as '- [ ] 1.1 Title' or '- [ ] T001 Title'"
        )
    plan = Plan(dialect or _dialect(document, items))
    _make_unique(items, plan)
    parents = _parents(items, by_number=plan.format == KIRO)

    phase: Heading | None = None
    for entry in outline.entries:
        if isinstance(entry, Item):
            plan.steps.append(_step(entry, phase, parents.get(entry.id), plan.format))
            if plan.steps[-1].status == TaskStatus.HELD:
                plan.warn(entry.place, f"[{entry.box}] is no known mark, so {entry.id} is held")
        elif _PHASE.match(entry.text):
            phase = entry
        elif phase and entry.level <= phase.level:
            phase = None

    waves = _waves(outline)
    containers = set(parents.values())
    plan.stages = _by_wave(*waves, plan, containers) if waves else _in_sequence(outline, parents)
    _resolve_phases(plan)
    _report_unread(outline, plan, has_waves=bool(waves))
    return plan


def _dialect(document: Document, items: list[Item]) -> str:
    if re.search(r"(?im)^[ \t]*(?:[-*+] +)?\*\*(?:Do|Done when):?\*\*", document.text):
        return SPEC
    if 2 * sum(item.id.startswith("T") for item in items) > len(items):
        return SPEC_KIT
    titled = re.search(r"(?im)^#+ +Implementation Plan", document.text)
    if titled or ".kiro" in document.path.parts or any(item.id.isdigit() for item in items):
        return KIRO
    return SPEC


def _make_unique(items: list[Item], plan: Plan) -> None:
    seen: Counter[str] = Counter()
    for item in items:
        seen[item.id.casefold()] += 1
        if (count := seen[item.id.casefold()]) > 1:
            plan.warn(item.place, f"{item.id} is used twice; this one is {item.id}-{count}")
            item.id = f"{item.id}-{count}"


def _parents(items: list[Item], *, by_number: bool) -> dict[str, str]:
    """Each item's parent item: in Kiro the one whose number it extends, else by indentation."""
    ids = {item.id for item in items}
    parents: dict[str, str] = {}
    enclosing: list[Item] = []
    for item in items:
        while enclosing and enclosing[-1].indent >= item.indent:
            enclosing.pop()
        prefix = item.id.rpartition(".")[0]
        if by_number and prefix:
            if prefix in ids:
                parents[item.id] = prefix
        elif enclosing:
            parents[item.id] = enclosing[-1].id
        enclosing.append(item)
    return parents


def _step(item: Item, phase: Heading | None, parent: str | None, dialect: str) -> Step:
    body = textwrap.dedent("\n".join(item.lines))
    # A sentence that wraps is still the title.
    wrapped = re.match(r"(?:(?![-*+>#|] |\d+\. |```|~~~|\*\*|_| ).+(?:\n|$))*", body)
    cut = wrapped.end() if wrapped and item.indent >= 0 else 0
    description = describe(f"{item.title} {body[:cut]}".strip() or item.id, body[cut:])

    labels = [re.sub(r"\W+", "-", marker).strip("-") for marker in item.markers]
    labels = [label for label in labels if label.upper() not in ("", "P")]
    files = _listed_files(item.lines)
    fields: dict[str, Any] = {
        "labels": list(dict.fromkeys(labels + ["optional"] * item.optional)),
        "resources": mentioned_files(description)
        if files is None and dialect != SPEC
        else files or [],
    }
    if phase:
        fields["payload"] = {"phase": phase.text}
        if priority := _PRIORITY.search(phase.text):
            fields["priority"] = int(priority[1])

    status = TaskStatus.PENDING
    if item.box == "x":
        status = TaskStatus.COMPLETED
    elif item.box == "~" and dialect != KIRO:  # Skipped or deferred; in Kiro, merely queued.
        status = TaskStatus.CANCELLED
    elif item.box not in _OPEN_MARKS:
        status = TaskStatus.HELD
        fields["hold_reason"] = f"It is marked [{item.box}] in the plan."
    group = _phase_name(phase) if phase else item.id.rpartition(".")[0] if dialect == KIRO else None
    needs = _needs("\n".join([item.title, *item.lines]), item.place)
    return Step(item.id, item.place, description, status, parent or group or None, needs, fields)


def _phase_name(heading: Heading) -> str:
    found = _PHASE.match(heading.text)
    assert found is not None
    return f"phase-{found[1] or found[2]}".lower()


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


def _needs(text: str, place: Place) -> list[str]:
    needs: list[str] = []
    for phrase in _DEPENDS.finditer(text):
        position = phrase.end()
        while found := _REFERENCE.match(text, position):
            if found["phase"]:
                needs.append(f"phase-{found['phase']}")
            else:
                needs += _range(found["first"], found["last"] or found["first"], place)
            position = found.end()
    return needs


def _range(first: str, last: str, place: Place) -> list[str]:
    start, end = (re.fullmatch(r"(.*?)(\d{1,9})", name) for name in (first, last))
    if not start or not end or end[1] not in (start[1], "") or int(end[2]) <= int(start[2]):
        return list(dict.fromkeys([first, last]))
    if int(end[2]) - int(start[2]) >= LONGEST_RANGE:
        raise place.error(f"the range {first}-{last} spans over {LONGEST_RANGE:,} steps")
    return [f"{start[1]}{n:0{len(start[2])}}" for n in range(int(start[2]), int(end[2]) + 1)]


def _resolve_phases(plan: Plan) -> None:
    """Replace a reference to a phase by its last stage. An earlier phase is awaited anyway."""
    steps = {step.key: step for step in plan.steps}
    last_stage = {steps[key].parent: n for n, stage in enumerate(plan.stages) for key in stage}
    for number, stage in enumerate(plan.stages):
        for step in (steps[key] for key in stage):
            for name in [name for name in step.needs if name in last_stage and name not in steps]:
                step.needs.remove(name)
                if last_stage[name] > number and name != step.parent:
                    step.needs += plan.stages[last_stage[name]]


def _in_sequence(outline: Outline, parents: dict[str, str]) -> list[list[str]]:
    """Top to bottom. Neighbours marked [P] share a stage, and a parent follows its children."""
    containers = set(parents.values())
    unplaced = Counter(parents.values())
    stages: list[list[str]] = []
    batch_open = False
    for entry in outline.entries:
        if isinstance(entry, Heading) or entry.id in containers:
            batch_open = False
            continue
        markers = {marker.upper() for marker in entry.markers}
        parallel = "P" in markers and "VERIFY" not in markers
        if not (parallel and batch_open):
            stages.append([])
        stages[-1].append(entry.id)
        batch_open = parallel
        key = entry.id
        while key in parents:
            key = parents[key]
            unplaced[key] -= 1
            if unplaced[key]:
                break
            stages.append([key])
            batch_open = False
    return stages


def _waves(outline: Outline) -> tuple[Place, list[list[str]]] | None:
    for place, text in outline.code_blocks:
        if not re.match(r'\s*\{.*"waves"\s*:', text, re.DOTALL):
            continue
        try:
            # Numbers stay text: step 4.10 is not step 4.1.
            waves = json.loads(text, parse_float=str, parse_int=str)["waves"]
        except json.JSONDecodeError as error:
            at = Place(place.path, place.line + error.lineno)
            raise at.error(f"the waves are not valid JSON: {error.msg}") from None
        except (KeyError, RecursionError):
            waves = None
        if isinstance(waves, list):
            waves = [wave.get("tasks") if isinstance(wave, dict) else wave for wave in waves]
            if all(isinstance(wave, list) for wave in waves):
                return place, [[str(key).rstrip(".") for key in wave] for wave in waves]
        raise place.error('write the waves as {"waves": [{"tasks": ["1.1", "1.2"]}, ...]}')
    return None


def _by_wave(
    place: Place, waves: list[list[str]], plan: Plan, containers: set[str]
) -> list[list[str]]:
    """The waves in turn. A step that they omit, such as a checkpoint, follows all above it."""
    wave_of = {key: number for number, wave in enumerate(waves) for key in wave}
    for key in sorted(wave_of.keys() - {step.key for step in plan.steps}):
        plan.warn(place, f"the waves name {key}, which is outside the plan")
    stages: dict[tuple[int, int], list[str]] = defaultdict(list)
    latest = -1
    for position, step in enumerate(plan.steps, 1):
        if step.key in containers:
            continue
        if (wave := wave_of.get(step.key, wave_of.get(step.parent or ""))) is None:
            stages[latest, position].append(step.key)
        else:
            stages[wave, 0].append(step.key)
            latest = max(latest, wave)
    return [stages[number] for number in sorted(stages)]


def _report_unread(outline: Outline, plan: Plan, *, has_waves: bool) -> None:
    for place in outline.stray_boxes:
        plan.warn(place, "this checkbox has no number, so it is not a task")
    for item in outline.boxless:
        plan.warn(item.place, f"{item.id} has no checkbox, so it is not a task")
    for place in outline.commented_out:
        plan.warn(place, "the steps in this comment are not tasks")
    for entry in reversed(outline.entries):
        if isinstance(entry, Item) or has_waves:
            break
        if entry.level <= 2 and re.search(r"(?i)dependenc", entry.text):
            plan.warn(entry.place, "this section is not read; steps run in the order of the list")
