"""Steps from rows: a list of tasks, in our own terms or another tool's, or a data set."""

import json
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from swarm._util import validation
from swarm.plans import model
from swarm.plans.model import GENERATED, Plan, PlanError, Step
from swarm.plans.readers import cells, tools
from swarm.plans.readers.cells import flag_of, status_of
from swarm.plans.readers.rows import USE_ROWS, Cells, Row
from swarm.plans.readers.tools import NO_TOOL, STATUS_COLUMNS, Tool, field_for, fold
from swarm.task import AUTHOR_FIELDS, DEFAULT_TYPE, ENDED, Task, TaskStatus, is_safe_id

# Lists commonly use these names for data of their own, so they always go to the payload.
_AMBIGUOUS = {"unique", "wait_for", "cwd", "env"}
_OWN = {*AUTHOR_FIELDS, "title", "status", "done", "result", "notes", "hold_reason"} - _AMBIGUOUS
_TITLE_COLUMNS = {"title", "summary", "task", "taskname", "tasktitle"}
_FIELDS_OF_WORK = {"priority", "assignee", "depends_on", "resources", "done"}
_COLUMNS_OF_WORK = {"owner", "due", "duedate", "deadline", "estimate", "sprint"}
_BEADS_BOOKKEEPING = ("message", "event", "agent", "role", "rig")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:[.,]\d{3})+")
_MOST_TITLE_PARTS = 8
_ON_HOLD = "It is on hold in the plan."


def read_data_set(rows: Iterable[Row], plan: Plan, task_type: str, id_column: str | None) -> Plan:
    """Each row is the payload of one task, and no column means anything to us."""
    plan.keeps_ids, plan.stable_ids, plan.parents_wait = True, True, False
    steps = _Steps(plan)
    for row in rows:
        key = GENERATED + model.digest(row.values) if id_column is None else _id(row, id_column)
        step = Step(key, row.location, "", fields={"task_type": task_type, "payload": row.values})
        steps.add(step, remedy="name a column whose values differ, or leave --id out")
    return plan


def _id(row: Row, column: str) -> str:
    """The row's id, with a dash for whatever a file name cannot hold: `set/0` gives `set-0`."""
    location, values, _ = row
    names = [column] if column in values else [n for n in values if fold(n) == fold(column)]
    if not names:
        raise location.error(f"this row has no {column!r}; it has {model.some_of(values, 30)}")
    value = values[names[0]]
    if not isinstance(value, str | int | float) or not (text := str(value).strip()):
        raise location.error(f"{column} is {json.dumps(value):.60}, which cannot be an id")
    key = text if is_safe_id(text) else re.sub(r'[\x00-\x1f\x7f-\x9f<>:"/\\|?*]', "-", text)
    return key if is_safe_id(key) else f"row-{model.digest(text)}"


def read_task_list(rows: list[Row], plan: Plan, format: str) -> Plan:
    """Add a step for each row to an empty plan. The tool is recognised unless `format` is one."""
    columns = {fold(name) for row in rows if not _is_exported(row) for name in row.values}
    if {"key", "self", "fields"} <= columns:
        raise rows[0].location.error("this is from Jira's REST API, which is not read; export CSV")
    if format not in tools.TOOLS:
        format = "taskmaster" if rows and rows[0].tag else tools.tool_for(columns, format) or format
    plan.format, tool = format, tools.TOOLS.get(format, NO_TOOL)
    plan.keeps_ids, plan.parents_wait, plan.from_tool = True, tool.parents_wait, tool is not NO_TOOL
    listed, fields = _TaskList(plan, tool, columns), set(map(field_for, columns))
    try:
        listed.read(rows)
    except PlanError as error:
        if plan.from_tool or None not in fields:
            raise
        raise PlanError(f"{error}; {USE_ROWS}", error.path, error.line) from None
    plan.stable_ids = tool.stable_ids or not (plan.from_tool or any(s.title for s in plan.steps))
    _read_thousands(rows, plan)

    is_work = plan.from_tool or fields & _FIELDS_OF_WORK or columns & _COLUMNS_OF_WORK
    known, unknown = listed.statuses[True], listed.statuses[False]
    # A column called `state` or `status` may be plain data, as in a list of addresses.
    signs = ["state" in columns, not columns & _TITLE_COLUMNS, bool(listed.unknown_columns)]
    if not is_work and sum(signs) > 1 and unknown > 9 * known:
        raise rows[0].location.error(f"no task has a status like these rows'; {USE_ROWS}")
    message = "no field of a task is called {}; kept in the payload"
    for name, location in listed.unknown_columns.items():
        plan.warn_of(repr(name), location, message + ("" if is_work or known else f"; {USE_ROWS}"))
    return plan


class _Steps:
    """A list's steps, under keys that are unique in any letter case."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.by_id: dict[str, Step] = {}  # case-folded
        self._unnamed: Counter[str] = Counter()

    def add(self, step: Step, remedy: str = "give each row its own") -> bool:
        """False if the step only repeats another."""
        plan, key, location = self.plan, step.key, step.location
        if twin := step.named and self.by_id.get(key.casefold()):
            if not plan.from_tool:
                reason = f"the id {key!r} is already that of {twin.location.place}"
                raise location.error(f"{reason}; {remedy}")
            if twin.title == step.title:
                plan.warn_of(repr(key), location, "listed twice, and read once: {}")
                if step.is_finished > twin.is_finished:
                    twin.status, twin.fields = step.status, step.fields
                return False
            plan.warn_of(repr(key), location, "used twice, so this row gets another id: {}")
            step.key = GENERATED + step.title[:60]
        if not step.named:
            self._unnamed[step.key.casefold()] += 1
            step.key += f" ({self._unnamed[step.key.casefold()]})"
        self.by_id[step.key.casefold()] = step
        plan.steps.append(step)
        return True


class _TaskList(_Steps):
    """Reads rows as tasks, and links them. A link names an id, in any case, or else a title."""

    def __init__(self, plan: Plan, tool: Tool, columns: set[str]) -> None:
        super().__init__(plan)
        self.tool = tool
        self.unknown_columns: dict[str, model.Location] = {}
        self.statuses: Counter[bool] = Counter()  # by whether the word is known
        # A tracker leaves the date of completion blank while the work is open.
        self.is_open_by_default = plan.from_tool and "done" in map(STATUS_COLUMNS.get, columns)
        self._aliases: dict[str, Step] = {}
        self._back_links: list[tuple[Step, list[str], list[str]]] = []
        self._pinned: set[Step] = set()  # held, but unlike a deferred task, not its children

    def read(self, rows: list[Row]) -> None:
        for row in rows:
            if _is_exported(row):
                self.add(_exported(row))
            elif self.plan.format == "beads" and (kind := _beads_bookkeeping(row.values)):
                message = "skipped, as no work: records of the kind {}"
                self.plan.warn_of(f"{kind!r:.60}", row.location, message)
            else:
                self._add_row(row, None, {})
        self.by_id = self._aliases | self.by_id
        for step in self.plan.steps:
            if not step.exported:
                step.needs = list(self._resolve(step, step.needs))
                step.parent = step.parent and self._parent(step, step.parent)
        for step, blocked, children in self._back_links:
            for other in self._steps(step, blocked):
                if step.key not in other.needs:
                    other.needs.append(step.key)
            for other in self._steps(step, children):
                other.parent = other.parent or step.key
        for step in self.plan.steps if self.tool.defers_children else ():
            self._defer(step)

    def _add_row(self, row: Row, parent: Step | None, siblings: dict[str, str]) -> None:
        reader = _RowReader(row, self)
        step, lists = reader.step(), reader.lists
        if self.plan.from_tool and not step.named:  # so that its id does not depend on the tool
            with suppress(PlanError):
                plain = _TaskList(Plan("", self.plan.home), NO_TOOL, set())
                step.identity = _RowReader(row, plain).step().identity
        # Task Master numbers tasks within their tag, and subtasks within their parent.
        tag = "" if row.tag in (None, "master") else re.sub(r"\W+", "-", f"{row.tag}-")
        step.key = siblings.get(step.key) or (tag + step.key if step.named else step.key)
        step.needs = [siblings.get(name, tag + name) for name in step.needs]
        if parent:
            step.parent = parent.key
            if "priority" in parent.fields:
                step.fields.setdefault("priority", parent.fields["priority"])
            if (step.status, parent.status) == (TaskStatus.PENDING, TaskStatus.CANCELLED):
                step.status = TaskStatus.CANCELLED
        if not self.add(step):
            return
        if reader.written_status == "pinned":
            self._pinned.add(step)
        self._aliases.update((alias.casefold(), step) for alias in lists["alias"])
        if lists["blocks"] or lists["children"]:
            self._back_links.append((step, lists["blocks"], lists["children"]))
        numbers = (str(values.get("id")) for values in lists["subtasks"])
        keys = {number: f"{step.key}.{number}" for number in numbers if number.isdigit()}
        for values in lists["subtasks"]:
            self._add_row(row._replace(values=values), step, keys)

    def _defer(self, step: Step) -> None:
        """Hold a step or put it off, as the tool does with all that is under a deferred task."""
        above, fields = step, dict[str, Any]()
        for _ in range(model.DEEPEST_NESTING):  # Cycles of parents are not yet removed.
            if step.is_finished or not (parent := self.by_id.get((above.parent or "").casefold())):
                break
            above = parent
            if above.is_finished or above in self._pinned:
                continue
            if (step.status, above.status) == (TaskStatus.PENDING, TaskStatus.HELD):
                step.status = TaskStatus.HELD
                fields["hold_reason"] = f"Its parent, {above.name}, is on hold in the plan."
            if _run_at(above) > _run_at(step):
                step.fields["run_at"] = fields["run_at"] = above.fields["run_at"]
        step.fields |= fields
        if step.identity:  # so that an update notices when the parent is deferred, or no longer is
            step.identity[1].update(fields)

    def _parent(self, step: Step, name: str) -> str:
        found = self.by_id.get(name.casefold())
        # In our own lists a parent need not be a task, so a matching title is a coincidence.
        if not found and self.plan.from_tool and not (found := self._by_title(step, name)):
            message = "not in the file, so only a parent id: {}"
            self.plan.warn_of(f"{name!r:.60}", step.location, message)
        return found.key if found else name

    def _steps(self, step: Step, names: list[str]) -> Iterator[Step]:
        return filter(None, (self.by_id.get(key.casefold()) for key in self._resolve(step, names)))

    def _resolve(self, step: Step, names: list[str]) -> Iterator[str]:
        """Yield the key of the step that each name refers to, or else the name itself."""
        start = 0
        while start < len(names):
            keys, used = self._first(step, names[start : start + _MOST_TITLE_PARTS])
            yield from keys
            start += used

    def _first(self, step: Step, names: list[str]) -> tuple[list[str], int]:
        """The keys for the first reference, and how many names it used: a title may have commas."""
        if found := self.by_id.get(names[0].casefold()):
            return [found.key], 1
        for used in range(len(names), 0, -1):
            if found := self._by_title(step, ", ".join(names[:used])):
                return [found.key], used
        words = names[0].casefold().split()
        if all(word in self.by_id for word in words):
            return [self.by_id[word].key for word in words], 1
        return names[:1], 1

    def _by_title(self, step: Step, title: str) -> Step | None:
        alike = self._titles.get(_plain(title), [])
        others = [other for other in alike[:3] if other is not step]
        if len(others) < 2:
            return others[0] if others else None
        if not self.plan.from_tool:
            raise step.location.error(
                f"{title!r:.60} is the title of {others[0].location.place} and "
                f"{others[1].location.place}; give the one that is meant an id, and depend on that"
            )
        # Asana names a parent by its title, and lists subtasks below it.
        above = bisect_left(alike, step.location, key=lambda other: other.location)
        found = alike[above - 1] if above else others[0]
        self.plan.warn(step.location, f"several are {title!r:.60}; took {found.location.place}")
        return found

    @cached_property
    def _titles(self) -> dict[str, list[Step]]:
        titles = defaultdict(list)
        for step in self.plan.steps:
            titles[_plain(step.title)].append(step)
        return titles


class _RowReader:
    """Sorts one row's values by what their columns stand for (see `tools`), and makes its step."""

    def __init__(self, row: Row, listed: _TaskList) -> None:
        self._list, self._location = listed, row.location
        self._fields: dict[str, Any] = {}
        self._payload: dict[str, Any] = {}
        self.lists: dict[str, list[Any]] = defaultdict(list)
        for name, value in row.values.items():
            self._add_column(name, value)
        self.written_status = self._fields.pop("status", None)

    def _add_column(self, name: str, value: Any) -> None:
        own = field_for(name)
        target = self._list.tool.columns.get(fold(name)) or (own if own in _OWN else None)
        values = value if isinstance(value, Cells) else [value]
        values, is_data = [each for each in values if not cells.is_blank(target, each)], False
        for number, each in enumerate(values):
            try:
                meaning = "body" if number and target == "description" else target
                is_data |= not (meaning and self._take(name, meaning, each))
            except (ValueError, RecursionError) as error:
                raise self._location.error(f"{name} is {each!r:.60}, but {error}") from None
        if is_data:
            self._payload[name] = values if isinstance(value, Cells) else value
        if sign := STATUS_COLUMNS.get(fold(name)):
            self.lists[sign] += [each for each in values if not cells.is_blank("done", each)]
        elif is_data and not self._list.plan.from_tool and target != "priority":
            self._list.unknown_columns.setdefault(name, self._location)

    def _take(self, name: str, target: str, value: Any) -> bool:
        """Store a value in the field that it belongs to. False if it belongs in the payload."""
        fields, lists = self._fields, self.lists
        if target == "body":
            lists[target].append(_paragraph(name, value))
        elif target in ("alias", "blocks", "children"):
            lists[target] += cells.names_in(value)
            return target != "alias"
        elif target == "links":
            lists[target] += value if isinstance(value, list) else cells.names_in(value)
        elif target == "subtasks" and isinstance(value, list):
            nested = [{"title": each} if isinstance(each, str) else each for each in value]
            if not all(isinstance(each, dict) and tools.describes_a_task(each) for each in nested):
                return False
            lists[target] += nested
        elif target in cells.LIST_FIELDS or (target == "notes" and isinstance(value, str)):
            fields[target] = fields.get(target, []) + cells.convert(target, value)
        elif target == "parent_id" and self._list.plan.from_tool and target in fields:
            if fields[target].isdigit():  # Jira gives a parent's number, and then its key.
                fields[target] = cells.text_of(value)
        elif target in fields or target in ("data", "subtasks"):
            return False
        elif target != "priority":
            fields[target] = cells.convert(target, value)
        elif (priority := cells.priority_of(value)) is not None:
            fields[target] = value if isinstance(value, float) else priority
        else:
            self._warn("unknown priority {}; taken as medium", value)
            return False
        return True

    def step(self) -> Step:
        fields, lists, location = self._fields, self.lists, self._location
        if not any(map(fields.get, tools.TITLE_FIELDS)):
            raise location.error("this task has no id, title, description or type; give it one")
        if self._payload:
            if clash := self._payload.keys() & fields.get("payload", {}).keys():
                raise location.error(f"{min(clash)!r} is both in the payload and beside it")
            fields["payload"] = fields.get("payload", {}) | self._payload
        title, text = fields.pop("title", ""), fields.pop("description", "")
        if lists["body"] and not title:
            title, _, text = text.partition("\n")
        if title or lists["body"]:
            text = model.describe(title, text, *lists["body"])
        key = fields.pop("task_id", "") or next(iter(lists["alias"]), "")
        if key and not is_safe_id(key):
            reason = 'cannot be a file name; write it without <>:"/\\|?*'
            raise location.error(f"the id {key!r:.60} {reason}")

        key = key or GENERATED + text.partition("\n")[0][:60]
        parent, needs = fields.pop("parent_id", None) or None, fields.pop("depends_on", [])
        step = Step(key, location, text, self._status(), parent, needs)
        is_held = TaskStatus.HELD in (step.status, status_of(self.written_status))
        step.identity = text, ({"hold_reason": _ON_HOLD} if is_held else {}) | fields
        step.fields = self._inferred() | fields
        if step.status == TaskStatus.HELD:
            step.fields.setdefault("hold_reason", _ON_HOLD)
        _add_links(step, lists["links"])
        return step

    def _status(self) -> TaskStatus:
        lists, written, has_flag = self.lists, self.written_status, "done" in self._fields
        self._fields.pop("done", None)
        known = status_of(written)
        status = known or next(filter(None, map(status_of, lists["category"])), None)
        outcomes = [status_of(word) for word in lists["outcome"] if len(str(word)) > 3]
        flags = [flag_of(value) for value in lists["done"]]
        if status not in ENDED and not (status and self._list.tool.status_wins):
            if TaskStatus.COMPLETED in map(flag_of, lists["cancelled"]):
                flags.insert(0, TaskStatus.CANCELLED)
            ended = next((s for s in (flags if status else flags + outcomes) if s in ENDED), None)
            status = ended or (TaskStatus.HELD if TaskStatus.HELD in flags else status)
            status = status or next(filter(None, flags), None)
        if status == TaskStatus.COMPLETED and TaskStatus.CANCELLED in outcomes:
            status = TaskStatus.CANCELLED
        if status not in ENDED and TaskStatus.COMPLETED in flags:
            self._warn("marked as finished, but taken as reopened, since the status is {}", written)

        unknown = [] if known else [value for value in lists["done"] if not flag_of(value)]
        if written is not None:
            self._list.statuses[bool(known)] += 1
            unknown = [] if known else [written, *unknown]
        # An unknown word may mean finished, and finished work must not run again.
        in_doubt = unknown and (written is not None or has_flag)
        if status is None:
            is_open = self._list.is_open_by_default or not in_doubt
            status = TaskStatus.PENDING if is_open else TaskStatus.HELD
        for value in unknown:
            self._warn(f"unknown status {{}}; taken as {status.lower()}", value)
        return status

    def _inferred(self) -> dict[str, Any]:
        """The ambiguous columns that can only mean the task's field of that name."""
        inferred, is_program = {}, "argv" in self._fields
        for name, value in self._payload.items():
            own = field_for(name)
            is_folder = is_program and own == "cwd" and isinstance(value, str)
            if own and (is_folder or (own == "wait_for" and value in ("completed", "ended"))):
                inferred[own] = value
            elif is_program and own == "env":
                with suppress(ValueError):
                    inferred[own] = cells.convert("payload", value)
        return inferred

    def _warn(self, message: str, value: object) -> None:
        self._list.plan.warn_of(f"{value!r:.60}", self._location, message)


def _paragraph(name: str, value: Any) -> str:
    """A column that continues the description, under its name unless that says nothing."""
    text = "\n".join(f"- {item}" for item in value) if isinstance(value, list) else str(value)
    if not text or fold(name) in ("notes", "details", "description"):
        return text
    heading = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).capitalize()
    return f"{heading}:\n{text}"


def _add_links(step: Step, links: list[Any]) -> None:
    """Add beads' dependencies. Kinds such as `related` imply no order."""
    for link in links:
        link = link if isinstance(link, dict) else {"id": link}
        target = str(link.get("depends_on_id", link.get("id")))
        kind = link.get("type", link.get("dependency_type", "blocks"))
        if kind == "parent-child":
            step.parent = step.parent or target
        elif kind in ("blocks", "waits-for"):
            step.needs.append(target)
        elif kind == "conditional-blocks" and not step.is_finished:
            step.status = TaskStatus.HELD
            step.fields["hold_reason"] = f"It is to run only if {target} fails."


def _beads_bookkeeping(values: dict[str, Any]) -> object:
    """The kind of a record that is no piece of work, or else None."""
    if values.get("_type", "issue") != "issue":
        return values["_type"]
    if values.get("status") == "tombstone":
        return "tombstone"
    return values["issue_type"] if values.get("issue_type") in _BEADS_BOOKKEEPING else None


def _run_at(step: Step) -> float:
    if "run_at" not in step.fields:
        return 0
    try:
        return Task(task_type=DEFAULT_TYPE, run_at=step.fields["run_at"]).run_at or 0
    except ValidationError as error:
        raise step.location.error(validation.describe(error)) from None


def _read_thousands(rows: list[Row], plan: Plan) -> None:
    """Read 1,200 as 1200, and 1.200 too where the file has decimal commas. Warn either way."""
    doubtful = [
        (step, name, text)
        for step in plan.steps
        for name in cells.NUMBER_FIELDS
        if isinstance(text := step.fields.get(name), str) and _THOUSANDS.fullmatch(text)
    ]
    values = (str(value) for row in rows for value in row.values.values())
    has_decimal_commas = doubtful and any(re.fullmatch(r"\d+,\d{1,2}", value) for value in values)
    for step, name, text in doubtful:
        if ("." if has_decimal_commas else ",") in text:
            step.fields[name] = re.sub(r"[.,]", "", text)
        else:
            step.fields[name] = text.replace(",", ".").rstrip("0").rstrip(".")
        read = f"{name} {text} is ambiguous, and is read as {step.fields[name]}"
        plan.warn(step.location, f"{read}; write thousands without a separator")


def _is_exported(row: Row) -> bool:
    values = row.values
    return isinstance(values.get("revision"), int) and {"task_id", "created_at"} <= values.keys()


def _exported(row: Row) -> Step:
    fields = dict(row.values)
    key, description = fields.pop("task_id"), fields.pop("description", "")
    parent, needs = fields.pop("parent_id", None), fields.pop("depends_on", None) or []
    texts = [key, description, parent or "", fields.get("after_children_of") or ""]
    if not isinstance(needs, list) or not all(isinstance(text, str) for text in texts + needs):
        raise row.location.error("a task's ids, dependencies and description must be text")
    try:
        status = TaskStatus(fields.pop("status", TaskStatus.PENDING))
    except ValueError as error:
        raise row.location.error(str(error)) from None
    return Step(key, row.location, description, status, parent, needs, fields, exported=True)


def _plain(title: str) -> str:
    return " ".join(cells.DIVIDER.sub(" , ", title).casefold().split())
