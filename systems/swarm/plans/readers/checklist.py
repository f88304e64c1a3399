"""A Markdown checklist: a plain one, or a `tasks.md` in the spec, spec-kit or Kiro dialect."""

import json
import re
import string
import textwrap
from collections import Counter, defaultdict

from swarm.plans.model import GENERATED, Document, Location, Plan, Step, describe
from swarm.plans.readers.cells import listed_files, quoted_files
from swarm.plans.readers.outline import STEP_ID, Checkbox, Heading, Outline, read_outline
from swarm.task import TaskStatus

PLAIN = "checklist"
SPEC, SPEC_KIT, KIRO = DIALECTS = ("spec-checklist", "spec-kit", "kiro")
LONGEST_RANGE = 100_000

_OPEN_MARKS = ("", "-", "/")  # Not begun, and in progress in two spellings.
_PHASE = re.compile(r"\W*(?:phase +(\w+(?:\.\d+)*)|(\d+)\. )", re.IGNORECASE)
_PRIORITY = re.compile(r"(?:priority\W{0,4}|\()P(\d{1,3})\b", re.IGNORECASE)
_FILES = re.compile(r"( *)(?:[-*+] +)?[*_]*Files?[*_]*:[*_]*(.*)", re.IGNORECASE)
_WRAPPED_TITLE = re.compile(r"(?:(?![-*+>#|] |\d+\. |```|~~~|\*\*|_| ).+(?:\n|$))*")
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


def read_checklist(document: Document, format: str) -> Plan:
    """Read a checklist, in the dialect that it appears to have unless `format` names one."""
    outline = read_outline(document)
    if not (boxes := outline.boxes):
        advice = document.at(1), "write each task as '- [ ] Title'"
        location, reason = next(iter(outline.unread), advice)
        raise location.error(f"no checkboxes to import: {reason}")
    format = _dialect(document, boxes) if format == PLAIN else format
    plan = Plan(format, document.path.resolve(), remarks=outline.unread)
    _assign_keys(boxes, plan)
    parents = _parents(boxes, by_number=format == KIRO)
    sections = _section_names(boxes)
    phase: Heading | None = None
    for entry in outline.entries:
        if isinstance(entry, Checkbox):
            step = _step(entry, phase, plan)
            step.parent = parents.get(step.key) or step.parent or sections.get(entry.section)
            plan.steps.append(step)
        elif format != PLAIN and _PHASE.match(entry.text):
            phase = entry
        elif phase and entry.level <= phase.level:
            phase = None
    plan.stages_in_order = _in_sequence(outline.entries, parents)
    if format != PLAIN and any(box.id for box in boxes):
        _order_numbered_steps(plan, outline, parents)
    return plan


def _dialect(document: Document, boxes: list[Checkbox]) -> str:
    # Leading numbers are step ids if all boxes have one, or two are of one series. "3.11 support"
    # among plain boxes is a title, and so are versions such as 1.0 and V2.
    ids = [box.id for box in boxes if box.id]
    steps = [each for each in ids if not re.fullmatch(r"V\d+|[\d.]+\.0", each)]
    if len(ids) < len(boxes) and len({each.rstrip(string.digits) for each in steps}) == len(steps):
        return PLAIN
    if re.search(r"(?im)^[ \t]*(?:[-*+] +)?\*\*(?:Do|Done when):?\*\*", document.text):
        return SPEC
    if 2 * sum(each.startswith("T") for each in ids) > len(ids):
        return SPEC_KIT
    titled = re.search(r"(?im)^#+ +Implementation Plan", document.text)
    whole = set(filter(str.isdigit, ids))
    has_parts = any(each.rpartition(".")[0] in whole for each in ids)
    by_chance = len(whole) == 1 and len(ids) > 2 and not has_parts
    return KIRO if titled or ".kiro" in document.path.parts or (whole and not by_chance) else SPEC


def _assign_keys(boxes: list[Checkbox], plan: Plan) -> None:
    seen: Counter[str] = Counter()
    for box in boxes:
        box.key = box.id or GENERATED + box.title.strip("~")[:60]
        seen[box.key.casefold()] += 1
        count = seen[box.key.casefold()]
        if not box.id:
            box.key += f" ({count})"
        elif count > 1:
            box.key += f"-{count}"
            plan.warn(box.location, f"{box.id} is used twice; this one is {box.key}")


def _parents(boxes: list[Checkbox], *, by_number: bool) -> dict[str, str]:
    """Each box's parent box: in Kiro the one whose number it extends, else by indentation."""
    keys, parents = {box.key for box in boxes}, {}
    for box in boxes:
        if by_number and (prefix := box.id.rpartition(".")[0]):
            if prefix in keys:
                parents[box.key] = prefix
        elif box.parent:
            parents[box.key] = box.parent.key
    return parents


def _section_names(boxes: list[Checkbox]) -> dict[tuple[Heading, ...], str]:
    """Name each section by its heading, after the one above if two sections share it.

    The names begin with "#", so that none is a step's key.
    """
    sections = {box.section for box in boxes}
    if len(sections) == 1 and all(box.id for box in boxes):  # It is the whole plan's title.
        return {}
    paths = {each: tuple(h.text.lower() for h in each if h.level < 0) for each in sections}
    counts = Counter(path[-1] for path in set(paths.values()) if path)
    return {
        section: "#" + " ".join(path[-2:] if counts[path[-1]] > 1 else path[-1:])
        for section, path in paths.items()
        if path
    }


def _step(box: Checkbox, phase: Heading | None, plan: Plan) -> Step:
    """A box's step. Its parent is its phase, or the number that its own extends."""
    is_step = bool(box.id) and plan.format != PLAIN
    step = Step(box.key, box.location, _description(box, box.title if is_step else box.text))
    files = _listed_files(box.lines)
    if files is None and plan.format in (SPEC_KIT, KIRO):
        files = quoted_files(step.description)
    labels = [re.sub(r"\W+", "-", marker).strip("-") for marker in box.markers if is_step]
    labels = [label for label in labels if label.upper() not in ("", "P")]
    labels += ["optional"] if box.optional else []
    step.fields = {"labels": list(dict.fromkeys(labels)), "resources": files or []}
    fields, step.box_lines = step.fields, box.box_lines
    if phase and (number := _PHASE.match(phase.text)):
        step.parent = f"phase-{number[1] or number[2]}".lower()
        fields["payload"] = {"phase": phase.text}
        if priority := _PRIORITY.search(phase.text):
            fields["priority"] = int(priority[1])
    elif plan.format == KIRO:
        step.parent = box.id.rpartition(".")[0]

    is_struck_out = re.fullmatch(r"~~[^~]+~~", box.title)
    if box.mark == "x":
        step.status = TaskStatus.COMPLETED
    elif is_struck_out or (box.mark == "~" and plan.format in (SPEC, SPEC_KIT)):  # Skipped.
        step.status = TaskStatus.CANCELLED
    elif box.mark not in _OPEN_MARKS and (box.mark, plan.format) != ("~", KIRO):  # Queued.
        step.status = TaskStatus.HELD
        fields["hold_reason"] = f"It is marked [{box.mark}] in the plan."
        plan.warn(box.location, f"[{box.mark}] is no known mark, so {step.name} is held")

    # "Write tests" says little without what it stands under, and may well be there twice.
    above = [heading.text for heading in box.section] + ([box.parent.title] if box.parent else [])
    if above and not box.id:
        fields.setdefault("payload", {})["under"] = above
    if is_struck_out and not box.id:  # Striking a step out does not change its identity.
        step.identity = _description(box, box.title.strip("~")), fields
    elif box.id and not is_step:  # In a plain list, a number is left out of the digest.
        step.identity = _description(box, box.title), fields
    if plan.format != PLAIN:
        step.needs = _written_needs("\n".join([box.title, *box.lines]), box.location)
    return step


def _description(box: Checkbox, title: str) -> str:
    body = textwrap.dedent("\n".join(box.lines)) if box.lines else ""
    wrapped = _WRAPPED_TITLE.match(body)
    cut = wrapped.end() if wrapped and box.level >= 0 else 0
    return describe(f"{title} {body[:cut]}".strip() or box.key.lstrip(GENERATED), body[cut:])


def _listed_files(lines: list[str]) -> list[str] | None:
    """The paths on a `Files:` line and those indented under it; None without such a line."""
    for index, line in enumerate(lines):
        if found := _FILES.fullmatch(line):
            listed = [found[2]]
            for following in lines[index + 1 :]:
                is_item = not found[2].strip() and re.match(r"[-*+] (?!\*\*)", following)
                if not (is_item or following.startswith(found[1] + " ")):
                    break
                listed.append(following)
            return listed_files("\n".join(listed))
    return None


def _written_needs(text: str, location: Location) -> list[str]:
    """The steps and phases that follow "depends on" in a step's text."""
    needs: list[str] = []
    for phrase in _DEPENDS.finditer(text):
        position = phrase.end()
        while found := _REFERENCE.match(text, position):
            if found["phase"]:
                needs.append(f"phase-{found['phase']}")
            else:
                needs += _range(found["first"], found["last"] or found["first"], location)
            position = found.end()
    return needs


def _range(first: str, last: str, location: Location) -> list[str]:
    start, end = (re.fullmatch(r"(.*?)(\d{1,9})", name) for name in (first, last))
    if not start or not end or end[1] not in (start[1], "") or int(end[2]) <= int(start[2]):
        return list(dict.fromkeys([first, last]))
    if int(end[2]) - int(start[2]) >= LONGEST_RANGE:
        raise location.error(f"the range {first}-{last} spans over {LONGEST_RANGE:,} steps")
    return [f"{start[1]}{n:0{len(start[2])}}" for n in range(int(start[2]), int(end[2]) + 1)]


def _order_numbered_steps(plan: Plan, outline: Outline, parents: dict[str, str]) -> None:
    """Put the numbered steps in stages. A box without a number shares the stage of its step."""
    step_above: dict[str, str] = {}
    parts = defaultdict(list)
    for step in plan.steps:
        parent = parents.get(step.key, "")
        if above := step_above.get(parent) if parent.startswith(GENERATED) else parent:
            step_above[step.key] = above
        if not step.named:
            parts[above or None].append(step)
    step_parents = {key: up for key, up in step_above.items() if not key.startswith(GENERATED)}
    if waves := _waves(outline, plan):
        stages = _by_wave(waves, plan, set(step_parents.values()))
    else:
        numbered = [each for each in outline.entries if isinstance(each, Heading) or each.id]
        stages = _in_sequence(numbered, step_parents)
        for heading in (each for each in outline.entries if isinstance(each, Heading)):
            is_closing = heading.location > plan.steps[-1].location and heading.depth <= 2
            if is_closing and "dependenc" in heading.text.lower():
                message = "this section is not read; steps run in the order of the list"
                plan.warn(heading.location, message)
    plan.stages = [[*(part.key for key in each for part in parts[key]), *each] for each in stages]
    _resolve_phases(plan)
    if loose := [step for step in parts[None] if not step.is_finished]:
        message = (
            f"{len(loose):,} of the open boxes have no number, so they do not wait for the steps "
            "above them; add --in-order if they should"
        )
        plan.warn(loose[0].location, message)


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


def _in_sequence(entries: list[Heading | Checkbox], parents: dict[str, str]) -> list[list[str]]:
    """Top to bottom. Neighbours marked [P] share a stage, and a parent follows its children."""
    unplaced = Counter(parents.values())  # the children that each parent still waits for
    stages: list[list[str]] = []
    is_open = False  # whether the last stage takes more steps
    for entry in entries:
        if isinstance(entry, Heading) or entry.key in unplaced:
            is_open = False
            continue
        markers = {marker.upper() for marker in entry.markers}
        is_parallel = "P" in markers and "VERIFY" not in markers
        if not (is_parallel and is_open):
            stages.append([])
        stages[-1].append(key := entry.key)
        is_open = is_parallel
        while key := parents.get(key, ""):
            unplaced[key] -= 1
            if unplaced[key]:
                break
            stages.append([key])
            is_open = False
    return stages


def _waves(outline: Outline, plan: Plan) -> dict[str, int]:
    """The wave of each step that Kiro's dependency graph names."""
    blocks = (b for b in outline.code_blocks if re.match(r'(?s)\s*\{.*"waves"\s*:', b[1]))
    location, text = next(blocks, (None, ""))
    if location is None:
        return {}
    try:  # Numbers stay text: step 4.10 is not step 4.1.
        waves = json.loads(text, parse_float=str, parse_int=str)["waves"]
        waves = [wave["tasks"] if isinstance(wave, dict) else wave for wave in waves]
    except json.JSONDecodeError as error:
        at = Location(location.path, location.line + error.lineno)
        raise at.error(f"the waves are not valid JSON: {error.msg}") from None
    except (KeyError, TypeError, RecursionError):
        waves = [None]
    if not all(isinstance(wave, list) for wave in waves):
        raise location.error('write the waves as {"waves": [{"tasks": ["1.1", "1.2"]}, ...]}')
    wave_of = {str(key).rstrip("."): number for number, wave in enumerate(waves) for key in wave}
    for key in wave_of.keys() - {step.key for step in plan.steps}:
        plan.warn(location, f"the waves name {key}, which is outside the plan")
    return wave_of


def _by_wave(wave_of: dict[str, int], plan: Plan, containers: set[str]) -> list[list[str]]:
    """One stage for each wave. A step that they omit, like a checkpoint, follows all above it."""
    stages, latest = defaultdict(list), -1
    for position, step in enumerate(plan.steps, 1):
        if step.key in containers or not step.named:
            continue
        if (wave := wave_of.get(step.key, wave_of.get(step.parent or ""))) is None:
            stages[latest, position].append(step.key)
        else:
            stages[wave, 0].append(step.key)
            latest = max(latest, wave)
    return [stages[number] for number in sorted(stages)]
