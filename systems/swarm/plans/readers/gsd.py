"""get-shit-done: numbered PLAN.md files, each a sequence of <task> elements.

The tagged part is seldom valid XML, so an element is simply the text between its two tags.
"""

import os
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from pathlib import Path

from swarm.plans.model import Document, Plan, Step, describe
from swarm.plans.readers.cells import as_resources, listed_files
from swarm.plans.readers.task_files import FrontMatter, enclosing, split_header
from swarm.task import TaskStatus

PLAN_FILE = re.compile(r"(?:(.*)-)?PLAN\.md", re.IGNORECASE)
_SUMMARY_FILE = re.compile(r"(?:(.*)-)?SUMMARY\.md", re.IGNORECASE)
# A tag counts at the start of a line or next to another tag; elsewhere it is prose about tags.
_OPENING_TAG = r"(?im)(?:^|(?<=>))[ \t]*<{}(\s[^<>]*)?>"
_NUMBER = re.compile(r"\d{1,9}(?:\.\d{1,9})*[a-z]?(?![a-z\d])", re.IGNORECASE)
_CLOSING_TAGS = ("verification", "success_criteria", "output")  # for the last task


def is_plan(document: Document) -> bool:
    # spec-kit also has a plan.md, so only a numbered file is recognised by its name alone.
    if re.fullmatch(r"\d[\d.-]*-PLAN\.md", document.path.name):
        return True
    prose = re.sub(r"(?ms)^ *```.*?^ *```", "", document.text)
    return bool(re.search(r"(?im)^[ \t]*<(?:tasks|objective|feature)>", prose))


def is_summary(document: Document) -> bool:
    """Whether this is a plan's report. Other projects have files called SUMMARY.md too."""
    found = _SUMMARY_FILE.fullmatch(document.path.name)
    has_phase = re.search("(?m)^phase:", split_header(document)[0])
    return bool(found and (has_phase or _NUMBER.match(found[1] or "")))


def read_gsd(documents: list[Document], neighbours: Iterable[Path]) -> Plan:
    """Read PLAN files. One is finished if `neighbours` has its SUMMARY, in the same folder."""
    folder = Path(os.path.commonpath([document.path.resolve().parent for document in documents]))
    phases = folder.parent if re.match(r"\d[\d.]*-", folder.name) else folder
    plan = Plan("gsd", enclosing(folder, ".planning") or phases)
    reports = {(p.parent, _summary_name(p)) for p in neighbours if _SUMMARY_FILE.fullmatch(p.name)}
    files: dict[str, _PlanFile] = {}
    waves: dict[tuple[tuple[int | str, ...], int], list[str]] = defaultdict(list)
    for file in sorted(map(_PlanFile, documents), key=lambda file: _natural(file.name)):
        if twin := files.get(file.name):
            raise file.location("plan").error(
                f"plan {file.name} is also in {twin.document.path}; import their folders apart"
            )
        names = (file.name, file.name.rpartition("-")[2], file.stem)
        steps = file.steps(any((file.document.path.parent, name) in reports for name in names))
        if needs := [_reference(name, file.phase) for name in file.items("depends_on")]:
            steps[0].needs, steps[0].location = needs, file.location("depends_on")
        if not file.text("wave"):
            earlier = (files[n].wave for n in needs if n in files and files[n].phase == file.phase)
            file.wave = max(earlier, default=0) + 1
        files[file.name] = file
        plan.steps += steps
        plan.aliases[file.name] = steps[-1].key
        waves[_natural(file.phase), file.wave] += [step.key for step in steps]
    plan.stages = [waves[wave] for wave in sorted(waves)]
    return plan


class _PlanFile(FrontMatter):
    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self.stem = _stem(PLAN_FILE, document.path)
        in_name = _NUMBER.findall(self.stem)
        by_place = _number(in_name[0] if len(in_name) > 1 else document.path.parent.name)
        self.phase = _number(self.text("phase")) or self.text("phase").lower() or by_place or "01"
        numbers = _NUMBER.findall(self.text("plan")) or in_name or ["1"]
        self.name = f"{self.phase}-{_number(numbers[-1])}"
        if not re.fullmatch(r"[0-9]{0,9}", wave := self.text("wave")):
            raise self.location("wave").error(f"wave must be a whole number, not {wave!r}")
        self.wave = int(wave or 0)

    def steps(self, is_done: bool) -> list[Step]:
        objective, feature = _element("objective", self.body), _element("feature", self.body)
        tasks, context = list(self._tasks()), self.body
        if tasks:  # A checkpoint can have a <context> of its own, which is not the plan's.
            context = re.sub(r"(?is)<task[\s>].*</task\s*>", "", self.body)
        elif not (objective or feature or "plan" in self.lines):
            raise self.document.at(1).error("no <task>, <feature> or <objective>: is it a plan?")
        tasks = tasks or [(self.body_line, "", feature or self.body)]

        steps: list[Step] = []
        for position, (line, attributes, content) in enumerate(tasks, 1):
            key = f"{self.name}.{position}"
            paragraphs = [textwrap.dedent("".join(_split("name", content)[::2]))]
            if content is not self.body:
                paragraphs.append(objective and f"Objective of plan {self.name}: {objective}")
                tags = ("context", *(_CLOSING_TAGS if position == len(tasks) else ()))
                texts = {tag: _element(tag, context) for tag in tags}
                paragraphs += [f"<{tag}>\n{text}\n</{tag}>" for tag, text in texts.items() if text]
            title = _title(content) or objective.partition("\n")[0] or key
            step = Step(key, self.document.at(line), describe(title, *paragraphs), parent=self.name)
            step.follows = steps[-1].key if steps else None
            step.fields = {"resources": self._files(content), "payload": self._payload()}
            if checkpoint := re.search(r"""(?i)type\s*=\s*["']?(checkpoint[\w:-]*)""", attributes):
                step.fields["labels"] = ["checkpoint"]
            if is_done:
                step.status = TaskStatus.COMPLETED
            elif checkpoint:
                step.status = TaskStatus.HELD
                step.fields["hold_reason"] = f"Waits for a person ({checkpoint[1].lower()})."
            steps.append(step)
        return steps

    def _tasks(self) -> Iterator[tuple[int, str, str]]:
        """Each task's line, attributes and content."""
        starts = list(re.finditer(_OPENING_TAG.format("task"), self.body))
        line, counted = self.body_line, 0
        for start, following in zip_longest(starts, starts[1:]):
            line, counted = line + self.body.count("\n", counted, start.start()), start.start()
            rest = self.body[start.end() : following.start() if following else None]
            if not (content := re.match(r"(?is)(.*)</task\s*>", rest)):
                raise self.document.at(line).error("this <task> is never closed; add </task>")
            yield line, start[1] or "", content[1]

    def _files(self, content: str) -> list[str]:
        listed = _element("files", content)
        return listed_files(listed) if listed else as_resources(self.items("files_modified"))

    def _payload(self) -> dict[str, object]:
        phase = {"phase": self.text("phase")} if self.text("phase") else {}
        return {**phase, **self.others(("phase", "plan", "wave", "depends_on"))}


def _title(content: str) -> str:
    if name := _element("name", content):
        return re.sub(r"(?i)^task \d+\s*[:.]\s*", "", name) or name
    texts = (_element(tag, content) for tag in ("what-built", "decision", "action"))
    return next(filter(None, texts), "").partition("\n")[0]


def _split(tag: str, text: str) -> tuple[str, str, str]:
    """What stands before, in and after the first such element."""
    opening = re.search(_OPENING_TAG.format(tag), text)
    closing = opening and re.compile(rf"(?i)</{tag}>").search(text, opening.end())
    if not (opening and closing):
        return text, "", ""
    return text[: opening.start()], text[opening.end() : closing.start()], text[closing.end() :]


def _element(tag: str, text: str) -> str:
    return textwrap.dedent(_split(tag, text)[1]).strip()


def _number(text: str) -> str:
    """The leading number in one spelling, so that `3`, `03` and `03-auth` are one phase."""
    found = _NUMBER.match(text)
    return re.sub(r"^\d+", lambda m: f"{int(m[0]):02}", found[0].lower()) if found else ""


def _reference(text: str, phase: str) -> str:
    numbers = [_number(number) for number in _NUMBER.findall(text)]
    return f"{numbers[0] if len(numbers) > 1 else phase}-{numbers[-1]}" if numbers else text


def _stem(pattern: re.Pattern[str], path: Path) -> str:
    found = pattern.fullmatch(path.name)
    return (found[1] or "").lower() if found else path.stem


def _summary_name(path: Path) -> str:
    stem = _stem(_SUMMARY_FILE, path)
    numbers = [_number(number) for number in _NUMBER.findall(stem)]
    return "-".join(numbers[:1] + numbers[1:][-1:]) or stem


def _natural(name: str) -> tuple[int | str, ...]:
    """A sort key that puts 2 before 2.1, and both before 10."""
    parts = re.split(r"(\d{1,9})", name)
    return tuple(int(part) if index % 2 else part for index, part in enumerate(parts))
