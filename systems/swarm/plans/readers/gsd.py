"""get-shit-done: numbered PLAN.md files, each a sequence of <task> elements.

The tagged part is seldom valid XML, so an element is simply the text between its two tags.
"""

from __future__ import annotations

import re
import textwrap
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

from swarm.plans.model import Document, Plan, Step, describe
from swarm.plans.readers.file_names import as_resources, listed_files
from swarm.plans.readers.front_matter import FrontMatter, split_header
from swarm.task import TaskStatus

PLAN_FILE = re.compile(r"(?:(.*)-)?PLAN\.md", re.IGNORECASE)
SUMMARY_FILE = re.compile(r"(?:(.*)-)?SUMMARY\.md", re.IGNORECASE)

# A tag counts at the start of a line or next to another tag; elsewhere it is prose about tags.
_TASK_START = re.compile(r"(?:^|(?<=>))[ \t]*<task(\s[^<>]*)?>", re.IGNORECASE | re.MULTILINE)
_NUMBER = re.compile(r"\d{1,9}(?:\.\d{1,9})*[a-z]?(?![a-z\d])", re.IGNORECASE)
_CLOSING_TAGS = ("verification", "success_criteria", "output")  # for the last task
_USED = ("phase", "plan", "wave", "depends_on")


@dataclass(slots=True)
class _PlanFile:
    document: Document
    header: FrontMatter
    phase: str
    name: str
    wave: int | None


def is_gsd(document: Document) -> bool:
    prose = re.sub(r"(?ms)^ *```.*?^ *```", "", document.text)
    return bool(re.search(r"(?im)^[ \t]*<(?:tasks|objective|feature)>", prose))


def is_summary(document: Document) -> bool:
    """Whether this is a plan's report. Other projects have files called SUMMARY.md too."""
    found = SUMMARY_FILE.fullmatch(document.path.name)
    has_phase = re.search("(?m)^phase:", split_header(document)[0])
    return bool(found and (has_phase or _NUMBER.match(found[1] or "")))


def read_gsd(documents: Iterable[Document], summaries: Collection[Path]) -> Plan:
    """Read PLAN files. One is finished if `summaries` holds its SUMMARY, in the same folder."""
    plan = Plan("gsd")
    finished = {(path.parent, _summary_name(path)) for path in summaries}
    files: dict[str, _PlanFile] = {}
    for file in sorted(map(_plan_file, documents), key=lambda file: _natural(file.name)):
        if twin := files.get(file.name):
            raise file.header.location("plan").error(
                f"plan {file.name} is also in {twin.document.path}; import their folders apart"
            )
        files[file.name] = file

    chains: dict[str, list[str]] = {}
    needs: dict[str, list[str]] = {}
    for file in files.values():
        path = file.document.path
        names = (file.name, file.name.rpartition("-")[2], _stem(PLAN_FILE, path))
        steps = _steps(file, done=any((path.parent, name) in finished for name in names))
        needs[file.name] = [
            _reference(name, file.phase) for name in file.header.items("depends_on")
        ]
        if needs[file.name]:
            steps[0].needs = needs[file.name]
            steps[0].location = file.header.location("depends_on")
        plan.steps += steps
        plan.aliases[file.name] = steps[-1].key
        chains[file.name] = [step.key for step in steps]

    waves: dict[tuple[tuple[int | str, ...], int], list[list[str]]] = defaultdict(list)
    wave_of: dict[str, int] = {}
    for name, file in files.items():
        earlier = [wave_of[n] for n in needs[name] if n in wave_of and files[n].phase == file.phase]
        wave_of[name] = max(earlier, default=0) + 1 if file.wave is None else file.wave
        waves[_natural(file.phase), wave_of[name]].append(chains[name])
    plan.stages = [[key for chain in waves[wave] for key in chain] for wave in sorted(waves)]
    plan.chains = list(chains.values())
    return plan


def _plan_file(document: Document) -> _PlanFile:
    header = FrontMatter(document)
    stem = _stem(PLAN_FILE, document.path)
    in_name = _NUMBER.findall(stem)
    phase = _number(header.text("phase")) or header.text("phase").lower()
    if not phase:
        phase = _number(in_name[0] if len(in_name) > 1 else document.path.parent.name) or "01"
    numbers = _NUMBER.findall(header.text("plan")) or in_name or ["1"]
    wave = header.text("wave")
    if wave and not re.fullmatch(r"[0-9]{1,9}", wave):
        raise header.location("wave").error(f"wave must be a whole number, not {wave!r}")
    name = f"{phase}-{_number(numbers[-1])}"
    return _PlanFile(document, header, phase, name, int(wave) if wave else None)


def _steps(file: _PlanFile, *, done: bool) -> list[Step]:
    body = file.header.body
    objective = _element("objective", body)
    starts = list(_TASK_START.finditer(body))
    pieces: list[tuple[int, str, str]] = []  # Each task's line, attributes and content.
    line, counted = file.header.body_line, 0
    for start, following in zip_longest(starts, starts[1:]):
        line += body.count("\n", counted, start.start())
        counted = start.start()
        content = body[start.end() : following.start() if following else None]
        ends = list(re.finditer(r"(?i)</task\s*>", content))
        if not ends:
            raise file.document.at(line).error("this <task> is never closed; add </task>")
        pieces.append((line, start[1] or "", content[: ends[-1].start()]))
    if not pieces:
        content = _element("feature", body) or body
        if not (objective or _element("feature", body) or "plan" in file.header):
            raise file.document.at(1).error("no <task>, <feature> or <objective>: is it a plan?")
        pieces.append((line, "", content))

    # A checkpoint can have a <context> of its own, which is not the plan's.
    around_tasks = re.sub(r"(?is)<task[\s>].*</task\s*>", "", body) if starts else body
    steps = []
    for position, (line, attributes, content) in enumerate(pieces, 1):
        key = f"{file.name}.{position}"
        title = _title(content) or objective.partition("\n")[0] or key
        paragraphs = [textwrap.dedent(_without("name", content))]
        if objective and content is not body:
            paragraphs.append(f"Objective of plan {file.name}: {objective}")
        if content is not body:
            for tag in ("context", *(_CLOSING_TAGS if position == len(pieces) else ())):
                if text := _element(tag, around_tasks):
                    paragraphs.append(f"<{tag}>\n{text}\n</{tag}>")
        step = Step(key, file.document.at(line), describe(title, *paragraphs), parent=file.name)
        step.fields = _fields(file, content)
        checkpoint = re.search(r"""(?i)type\s*=\s*["']?(checkpoint[\w:-]*)""", attributes)
        if checkpoint:
            step.fields["labels"] = ["checkpoint"]
        if done:
            step.status = TaskStatus.COMPLETED
        elif checkpoint:
            step.status = TaskStatus.HELD
            step.fields["hold_reason"] = f"Waits for a person ({checkpoint[1].lower()})."
        steps.append(step)
    return steps


def _title(content: str) -> str:
    if name := _element("name", content):
        return re.sub(r"(?i)^task \d+\s*[:.]\s*", "", name) or name
    for tag in ("what-built", "decision", "action"):
        if text := _element(tag, content):
            return text.partition("\n")[0]
    return ""


def _fields(file: _PlanFile, content: str) -> dict[str, Any]:
    listed = _element("files", content)
    files = listed_files(listed) if listed else as_resources(file.header.items("files_modified"))
    payload = {"phase": file.header.text("phase"), "front_matter": file.header.others(_USED)}
    return {"resources": files, "payload": {key: value for key, value in payload.items() if value}}


def _span(tag: str, text: str) -> tuple[re.Match[str], re.Match[str]] | None:
    opening = re.search(rf"(?im)(?:^|(?<=>))[ \t]*<{tag}(?:\s[^<>]*)?>", text)
    closing = opening and re.compile(rf"(?i)</{tag}>").search(text, opening.end())
    return (opening, closing) if opening and closing else None


def _element(tag: str, text: str) -> str:
    span = _span(tag, text)
    return textwrap.dedent(text[span[0].end() : span[1].start()]).strip() if span else ""


def _without(tag: str, text: str) -> str:
    span = _span(tag, text)
    return text[: span[0].start()] + text[span[1].end() :] if span else text


def _number(text: str) -> str:
    """The leading number in one spelling, so that `3`, `03` and `03-auth` are one phase."""
    found = _NUMBER.match(text)
    return re.sub(r"^\d+", lambda m: f"{int(m[0]):02}", found[0].lower()) if found else ""


def _reference(text: str, phase: str) -> str:
    numbers = [_number(number) for number in _NUMBER.findall(text)]
    if not numbers:
        return text
    return f"{numbers[0] if len(numbers) > 1 else phase}-{numbers[-1]}"


def _stem(pattern: re.Pattern[str], path: Path) -> str:
    found = pattern.fullmatch(path.name)
    return (found[1] or "").lower() if found else path.stem


def _summary_name(path: Path) -> str:
    stem = _stem(SUMMARY_FILE, path)
    numbers = [_number(number) for number in _NUMBER.findall(stem)]
    return "-".join(numbers[:1] + numbers[1:][-1:]) or stem


def _natural(name: str) -> tuple[int | str, ...]:
    """A sort key that puts 2 before 2.1, and both before 10."""
    parts = re.split(r"(\d{1,9})", name)
    return tuple(int(part) if index % 2 else part for index, part in enumerate(parts))
