"""Plans with a Markdown file for each task: Task Trellis and Backlog.md, and their front matter."""

import re
import textwrap
from collections.abc import Collection
from pathlib import Path
from typing import Any

from swarm.plans.model import Document, Location, Plan, Step, describe
from swarm.plans.readers.cells import as_resources, priority_of, status_of
from swarm.plans.readers.rows import Row
from swarm.plans.readers.task_list import read_task_list
from swarm.task import TaskStatus

TASK_FOLDERS = ("tasks", "completed", "drafts")

_OPENING = re.compile(r"\s*^---[ \t]*$", re.MULTILINE)
_CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t]*$", re.MULTILINE)
_KEY = re.compile(r"""^["']?(\w[\w-]*)["']?[ \t]*:(?=\s|$)""", re.MULTILINE)
_CONTAINERS = {"P-": "project", "E-": "epic", "F-": "feature"}
_EMPTY = ("", "[]", "{}", "null")
_TEXTS = ("id", "title", "status", "priority")


def split_header(document: Document) -> tuple[str, str]:
    """The front matter and the body. If the front matter never ends, both are the whole text."""
    if not (opening := _OPENING.match(document.text)):
        return "", document.text
    if not (closing := _CLOSING.search(document.text, opening.end())):
        return document.text, document.text
    return document.text[: closing.start()], document.text[closing.end() + 1 :]


class FrontMatter:
    """A document's header fields, as text and with keys in any case, and its `body`.

    Real headers often have a line that is not valid YAML, such as `assignee: @ada`. So each field
    is parsed by itself, and only when asked for. PyYAML's BaseLoader leaves plan `010` as text.
    """

    def __init__(self, document: Document) -> None:
        header, self.body = split_header(document)
        if header and header == document.text:
            raise document.at(1).error("the front matter never ends; close it with a --- line")
        self.document, self.body_line = document, header.count("\n") + 2 if header else 1
        self.lines: dict[str, int] = {}
        self._sources: dict[str, str] = {}
        preamble, *pairs = _KEY.split(header)
        line = preamble.count("\n") + 1
        for key, source in zip(pairs[::2], pairs[1::2], strict=True):
            if key.lower() in self.lines:
                raise document.at(line).error(f"{key} is given twice; remove one")
            self.lines[key.lower()], self._sources[key.lower()] = line, source
            line += source.count("\n")

    def location(self, key: str) -> Location:
        return self.document.at(self.lines.get(key, 1))

    def text(self, key: str) -> str:
        """A field on one line. What YAML does not read as text, like `Fix: it`, is as written."""
        value = self._parsed(key)
        return _one_line(value if isinstance(value, str) else self._as_written(key))

    def items(self, key: str) -> list[str]:
        """A list, the keys of a mapping, or names divided by commas."""
        if isinstance(value := self._parsed(key), Exception):
            fault = f"{key} is not a list such as [a, b] ({getattr(value, 'problem', value)})"
            raise self.location(key).error(f"{fault}; check its brackets and quotes")
        found = value.split(",") if isinstance(value, str) else value
        if not all(isinstance(item, str) for item in found):
            raise self.location(key).error(f"each of {key} must be text; put it in quotes")
        return list(filter(None, map(_one_line, found)))

    def others(self, used: Collection[str]) -> dict[str, dict[str, str]]:
        """A payload with the unparsed source of every other field that has a value."""
        sources = {key: self._as_written(key) for key in self._sources if key not in used}
        others = {key: text for key, text in sources.items() if text not in _EMPTY}
        return {"front_matter": others} if others else {}

    def _as_written(self, key: str) -> str:
        lines = self._sources.get(key, "").split("\n")
        kept = (line for line in lines if not line.lstrip().startswith("#"))
        return textwrap.dedent("\n".join(kept)).strip()

    def _parsed(self, key: str) -> Any:
        """Text, a list or a mapping; or the error, if the field is not valid YAML."""
        import yaml

        source = self._sources.get(key, "").expandtabs(2)
        try:
            return yaml.load(f"value:{source}", yaml.BaseLoader)["value"]
        except (yaml.YAMLError, RecursionError) as error:
            return error


def _one_line(text: str) -> str:
    return "" if text.lower() in ("null", "~") else " ".join(text.split())


def enclosing(folder: Path, *names: str) -> Path | None:
    return next((each for each in (folder, *folder.parents) if each.name in names), None)


def _headers(documents: list[Document], plan: Plan) -> list[FrontMatter]:
    headers = []
    for header in map(FrontMatter, documents):
        if header.text("id"):
            headers.append(header)
        else:
            plan.warn(header.document.at(1), "skipped: it has no front matter with an id")
    return headers


def is_trellis(document: Document) -> bool:
    return bool(re.search(r"""(?im)^["']?id["']?:\s*["']?[PEFT]-""", split_header(document)[0]))


def read_trellis(documents: list[Document], folder: Path) -> Plan:
    home = enclosing(documents[0].path.resolve().parent, ".trellis", "planning")
    plan, steps = Plan("trellis", home or folder.resolve()), dict[str, Step]()
    for header in _headers(documents, plan):
        step = _trellis_step(header, plan)
        if twin := steps.get(step.key.casefold()):
            # Trellis closes a task by moving its file, and sometimes leaves the open one behind.
            step, twin = (step, twin) if step.is_finished > twin.is_finished else (twin, step)
            plan.warn(twin.location, f"skipped: {step.key} is also in {step.location.path}")
        steps[step.key.casefold()] = step
    plan.steps = list(steps.values())
    # The older tool accepts an id without its prefix.
    plan.aliases = {name[2:]: step.key for name, step in steps.items() if name[2:] not in steps}
    for step in plan.steps:
        if parent := steps.get((step.parent or "").casefold()):
            step.parent = parent.key
        elif step.parent:
            plan.warn(step.location, f"{step.key}'s parent, {step.parent}, is outside the plan")
    return plan


def _trellis_step(header: FrontMatter, plan: Plan) -> Step:
    key, title, written, priority = map(header.text, _TEXTS)
    kind = _CONTAINERS.get(key[:2].upper())
    fields: dict[str, Any] = {"labels": [kind] if kind else []}
    written = re.sub(r"[ _]", "-", written.lower().replace("'", "")) or "open"
    status = status_of(written) or TaskStatus.HELD
    if status == TaskStatus.HELD:
        fields["hold_reason"] = f"Its status in the plan is {written}."
    if not status_of(written):
        plan.warn(header.location("status"), f"{key} is held: its status, {written}, is unknown")
    if (number := priority_of(priority)) is not None:
        fields["priority"] = number
    elif priority:
        plan.warn(header.location("priority"), f"unknown priority {priority}; taken as medium")
    if not kind:  # A container merely repeats the files of its children.
        fields["resources"] = as_resources(header.items("affectedfiles"))
    if payload := header.others((*_TEXTS, "parent", "prerequisites", "kind", "childrenids")):
        fields["payload"] = payload
    parent = None if header.text("parent").lower() in ("", "none") else header.text("parent")
    needs = header.items("prerequisites")
    location = header.location("prerequisites" if needs else "id")
    return Step(key, location, describe(title or key, header.body), status, parent, needs, fields)


def is_backlog_task(document: Document) -> bool:
    keys = set(re.findall(r"(?m)^(\w+):", split_header(document)[0].lower()))
    return {"id", "title", "status"} <= keys and document.path.resolve().parent.name in TASK_FOLDERS


def backlog_of(task: Document) -> Path:
    folder = task.path.resolve().parent.parent
    return folder.parent if _is_archived(task) else folder


def read_backlog(documents: list[Document], config: Document | None) -> Plan:
    plan = Plan("backlog-md", backlog_of(documents[0]))
    settings = config and FrontMatter(config._replace(text=f"---\n{config.text.strip('-')}\n---\n"))
    statuses = [status.casefold() for status in settings.items("statuses")] if settings else []
    # Backlog.md reuses the ids of archived tasks. Live tasks are read first, so that they get them.
    headers = _headers(sorted(documents, key=_is_archived), plan)
    ids = {_number(header.text("id")): header.text("id") for header in reversed(headers)}
    rows = []
    for header in headers:
        values: dict[str, Any] = {key: header.text(key) for key in _TEXTS}
        values["status"] = _backlog_status(header, statuses) or values["status"]
        parent = header.text("parent_task_id")
        values["parent_task_id"] = ids.get(_number(parent), parent)
        values["dependencies"] = [ids.get(_number(n), n) for n in header.items("dependencies")]
        values["labels"] = header.items("labels")
        body = re.sub(r"(?m)^<!-- [A-Z:_]+:(?:BEGIN|END) -->\n?", "", header.body)
        rows.append(Row(header.location("id"), values | {"body": body} | header.others(values)))
    return read_task_list(rows, plan, plan.format)


def _backlog_status(header: FrontMatter, statuses: list[str]) -> TaskStatus | None:
    written = header.text("status").casefold()
    status = status_of(written)
    if status is None and written in statuses:  # The last of a project's statuses means finished.
        status = TaskStatus.COMPLETED if written == statuses[-1] else TaskStatus.PENDING
    if status in (TaskStatus.COMPLETED, TaskStatus.CANCELLED):
        return status
    if _is_archived(header.document):
        return TaskStatus.CANCELLED
    by_folder = {"completed": TaskStatus.COMPLETED, "drafts": TaskStatus.HELD}
    return by_folder.get(header.document.path.parent.name, status)


def _is_archived(document: Document) -> bool:
    return document.path.resolve().parent.parent.name == "archive"


def _number(name: str) -> str:
    """What BACK-045, task-45 and 45 share. Drafts are numbered apart, so theirs stay whole."""
    if name.lower().startswith("draft"):
        return name
    return re.sub(r"(?<!\d)0+(?=\d)", "", re.sub(r"^\D+", "", name)) or name
