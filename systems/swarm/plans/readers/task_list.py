"""A list of tasks, from rows in any syntax: our own, a tracker's or another agent board's."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from swarm._util.validation import describe
from swarm.plans.graph import DEEPEST_NESTING
from swarm.plans.model import GENERATED, Location, Plan, PlanError, Step, some_of
from swarm.plans.readers.row_reader import RowReader
from swarm.plans.readers.rows import DIVIDER, NUMBER_FIELDS, USE_ROWS, SourceRow, field_for, fold
from swarm.plans.readers.tools import NOT_WORK, TOOLS, SourceTool, tool_for
from swarm.task import DEFAULT_TYPE, Task, TaskStatus

_MOST_TITLE_PARTS = 8
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:[.,]\d{3})+")
_TITLE_COLUMNS = frozenset(["title", "summary", "task", "taskname", "tasktitle"])
_FIELDS_OF_WORK = frozenset(["priority", "assignee", "depends_on", "resources", "done"])
_COLUMNS_OF_WORK = frozenset(["owner", "due", "duedate", "deadline", "estimate", "sprint"])


def read_task_list(rows: list[SourceRow], plan: Plan, tool: SourceTool | None = None) -> Plan:
    """Add a step for each row to an empty plan. The tool is recognised unless one is given."""
    columns = {fold(name) for row in rows if not _is_exported(row) for name in row.values}
    if {"key", "self", "fields"} <= columns:
        raise rows[0].location.error("this is from Jira's REST API, which is not read; export CSV")
    tool = tool or (TOOLS["taskmaster"] if rows and rows[0].tag else tool_for(columns, plan.format))
    plan.keeps_ids, plan.parents_wait = True, bool(tool and tool.parents_wait)
    if tool:
        plan.format, plan.from_tool = tool.name, True
    reader = RowReader(tool, columns)
    builder = _ListBuilder(plan, reader)
    fields = set(map(field_for, columns))
    is_work = tool or fields & _FIELDS_OF_WORK or columns & _COLUMNS_OF_WORK
    try:
        for row in rows:
            builder.add(row)
        builder.link()
        if tool and tool.defers_children:
            builder.defer_children()
    except PlanError as error:
        if tool or None not in fields:
            raise
        raise PlanError(f"{error}; {USE_ROWS}", error.path, error.line) from None
    if not is_work and _status_is_data(reader, columns):
        raise rows[0].location.error(f"no task has a status like these rows'; {USE_ROWS}")
    plan.stable_ids = tool.stable_ids if tool else not any(step.title for step in plan.steps)
    _read_thousands(rows, plan)
    for message, values in reader.remarks.items():
        plan.warn(next(iter(values.values())), message.format(some_of(values)))
    if unknown := reader.unknown_columns:
        names = some_of([repr(name) for name in unknown], limit=30)
        hint = "" if is_work or reader.statuses["known"] else f"; {USE_ROWS}"
        message = f"no field of a task is called {names}; kept in the payload{hint}"
        plan.warn(next(iter(unknown.values())), message)
    return plan


def _status_is_data(reader: RowReader, columns: set[str]) -> bool:
    """Whether a column that we would take for the status is about something else, such as Ohio."""
    signs = ["state" in columns, not columns & _TITLE_COLUMNS, bool(reader.unknown_columns)]
    return sum(signs) > 1 and reader.statuses["unknown"] > 9 * reader.statuses["known"]


class _ListBuilder:
    def __init__(self, plan: Plan, reader: RowReader) -> None:
        self._plan, self._reader = plan, reader
        self._steps: dict[str, Step] = {}  # by folded key
        self._unnamed: Counter[str] = Counter()
        self._pinned: set[str] = set()  # held for good, which in beads defers no child
        self._links: list[tuple[Step, dict[str, list[Any]]]] = []

    def add(self, row: SourceRow) -> None:
        if _is_exported(row):
            self._keep(_exported(row))
        elif self._plan.format == "beads" and (kind := _beads_bookkeeping(row.values)):
            self._reader.remark("skipped, as no work: records of the kind {}", kind, row.location)
        else:
            self._add_written(row, None, {})

    def _add_written(self, row: SourceRow, parent: Step | None, siblings: dict[str, str]) -> None:
        step, parsed = self._reader.read(row)
        if self._plan.from_tool and not step.named:
            with suppress(PlanError):
                step.identity = RowReader(None, set()).read(row)[0].identity
        # Task Master numbers tasks within their tag, and subtasks within their parent.
        tag = "" if row.tag in (None, "master") else re.sub(r"\W+", "-", f"{row.tag}-")
        step.key = siblings.get(step.key) or (tag + step.key if step.named else step.key)
        step.needs = [siblings.get(name, tag + name) for name in step.needs]
        if parent:
            _inherit(step, parent)
        if not self._keep(step):
            return
        if "pinned" in parsed.lists["status"]:
            self._pinned.add(step.key)
        if links := {k: v for k in ("alias", "blocks", "children") if (v := parsed.lists[k])}:
            self._links.append((step, links))
        subtasks = parsed.lists["subtasks"]
        numbers = (str(values.get("id")) for values in subtasks)
        keys = {n: f"{step.key}.{n}" for n in numbers if n.isdigit()}
        for values in subtasks:
            self._add_written(row._replace(values=values), step, keys)

    def _keep(self, step: Step) -> bool:
        """Add the step under a unique key. Returns False if it only repeats another step."""
        if step.named and (twin := self._steps.get(step.key.casefold())):
            if not self._plan.from_tool:
                place = twin.location.place
                raise step.location.error(f"the id {step.key!r} is already that of {place}")
            if twin.title == step.title:
                self._reader.remark("listed twice, and read once: {}", step.key, step.location)
                if step.is_finished > twin.is_finished:
                    twin.status, twin.fields = step.status, step.fields
                return False
            self._reader.remark(
                "used twice, so this row gets another id: {}", step.key, step.location
            )
            step.key = GENERATED + step.title[:60]
        if not step.named:
            self._unnamed[step.key.casefold()] += 1
            step.key += f" ({self._unnamed[step.key.casefold()]})"
        self._steps[step.key.casefold()] = step
        return True

    def link(self) -> None:
        plan = self._plan
        plan.steps = list(self._steps.values())
        aliases = {
            a.casefold(): step for step, links in self._links for a in links.get("alias", ())
        }
        references = _References(plan, aliases | self._steps)
        for step in plan.steps:
            if not step.exported:
                step.needs = list(references.resolve(step, step.needs))
                step.parent = step.parent and references.parent(step, step.parent)
        for name, location in references.missing_parents.items():
            self._reader.remark("not in the file, so only a parent id: {}", name, location)
        for step, links in self._links:
            for kind in ("blocks", "children"):
                for key in references.resolve(step, links.get(kind, [])):
                    if (other := self._steps.get(key.casefold())) is None:
                        continue
                    if kind == "children":
                        other.parent = other.parent or step.key
                    elif step.key not in other.needs:
                        other.needs.append(step.key)

    def defer_children(self) -> None:
        for step in self._plan.steps:
            parent = step.parent
            for _ in range(DEEPEST_NESTING):  # Cycles of parents are not yet removed.
                ancestor = self._steps.get((parent or "").casefold())
                if ancestor is None or step.is_finished:
                    break
                if not ancestor.is_finished and ancestor.key not in self._pinned:
                    _defer(step, ancestor)
                parent = ancestor.parent


def _inherit(subtask: Step, parent: Step) -> None:
    subtask.parent = parent.key
    if "priority" in parent.fields:
        subtask.fields.setdefault("priority", parent.fields["priority"])
    if (subtask.status, parent.status) == (TaskStatus.PENDING, TaskStatus.CANCELLED):
        subtask.status = TaskStatus.CANCELLED


def _defer(step: Step, ancestor: Step) -> None:
    """Hold a step or put it off, as the tool does with all that is under a deferred task."""
    fields: dict[str, Any] = {}
    if (step.status, ancestor.status) == (TaskStatus.PENDING, TaskStatus.HELD):
        step.status = TaskStatus.HELD
        fields["hold_reason"] = f"Its parent, {ancestor.name}, is on hold in the plan."
    if _run_at(ancestor) > _run_at(step):
        fields["run_at"] = ancestor.fields["run_at"]
    step.fields = step.fields | fields
    if step.identity:  # so that an update notices when the ancestor is deferred, or no longer is
        step.identity = step.identity[0], step.identity[1] | fields


def _run_at(step: Step) -> float:
    if "run_at" not in step.fields:
        return 0
    try:
        return Task(task_type=DEFAULT_TYPE, run_at=step.fields["run_at"]).run_at or 0
    except ValidationError as error:
        raise step.location.error(describe(error)) from None


def _beads_bookkeeping(values: dict[str, Any]) -> object:
    """The kind of a record that is no piece of work, or else None."""
    if values.get("_type", "issue") != "issue":
        return values["_type"]
    if values.get("status") == "tombstone":
        return "tombstone"
    return values["issue_type"] if str(values.get("issue_type")) in NOT_WORK else None


def _read_thousands(rows: list[SourceRow], plan: Plan) -> None:
    """Read 1,200 as 1200, and 1.200 too where the file has decimal commas. Warn either way."""
    doubtful = [
        (step, name, text)
        for step in plan.steps
        for name in NUMBER_FIELDS
        if isinstance(text := step.fields.get(name), str) and _THOUSANDS.fullmatch(text)
    ]
    if not doubtful:
        return
    values = (str(value) for row in rows for value in row.values.values())
    decimal_commas = any(re.fullmatch(r"\d+,\d{1,2}", value) for value in values)
    for step, name, text in doubtful:
        if ("." if decimal_commas else ",") in text:
            step.fields[name] = re.sub(r"[.,]", "", text)
        else:
            step.fields[name] = text.replace(",", ".").rstrip("0").rstrip(".")
        read = f"{name} {text} is ambiguous, and is read as {step.fields[name]}"
        plan.warn(step.location, f"{read}; write thousands without a separator")


def _is_exported(row: SourceRow) -> bool:
    values = row.values
    return isinstance(values.get("revision"), int) and {"task_id", "created_at"} <= values.keys()


def _exported(row: SourceRow) -> Step:
    fields = dict(row.values)
    links = {name: fields.pop(name, None) for name in ("task_id", "parent_id", "depends_on")}
    description = fields.pop("description", "")
    parents = [links["parent_id"] or "", fields.get("after_children_of") or ""]
    texts = [links["task_id"], description, *parents]
    needs = links["depends_on"] or []
    if not isinstance(needs, list) or not all(isinstance(text, str) for text in texts + needs):
        raise row.location.error("a task's ids, dependencies and description must be text")
    try:
        status = TaskStatus(fields.pop("status", TaskStatus.PENDING))
    except ValueError as error:
        raise row.location.error(str(error)) from None
    key, parent = links["task_id"], links["parent_id"]
    return Step(key, row.location, description, status, parent, needs, fields, exported=True)


class _References:
    """Resolves names to steps. A name is an id, in any letter case, or else a title."""

    def __init__(self, plan: Plan, by_folded_id: dict[str, Step]) -> None:
        self._plan = plan
        self._steps = by_folded_id
        self.missing_parents: dict[str, Location] = {}
        """The parents that another tool's rows name and its export leaves out."""

    def parent(self, step: Step, name: str) -> str:
        found = self._steps.get(name.casefold())
        # In our own lists a parent need not be a task, so a matching title is a coincidence.
        if found is None and self._plan.from_tool:
            found = self._by_title(step, name)
            if found is None:
                self.missing_parents.setdefault(name, step.location)
        return found.key if found else name

    def resolve(self, step: Step, names: list[str]) -> Iterator[str]:
        """Yield the key of the step that each name refers to, or else the name itself."""
        start = 0
        while start < len(names):
            keys, used = self._first(step, names[start : start + _MOST_TITLE_PARTS])
            yield from keys
            start += used

    def _first(self, step: Step, names: list[str]) -> tuple[list[str], int]:
        """The keys for the first reference, and how many names it used: a title may have commas."""
        if found := self._steps.get(names[0].casefold()):
            return [found.key], 1
        for used in range(len(names), 0, -1):
            if found := self._by_title(step, ", ".join(names[:used])):
                return [found.key], used
        words = names[0].casefold().split()
        if all(word in self._steps for word in words):
            return [self._steps[word].key for word in words], 1
        return names[:1], 1

    def _by_title(self, step: Step, title: str) -> Step | None:
        alike = self._titles.get(_plain(title), [])
        others = [other for other in alike[:3] if other is not step]
        if len(others) < 2:
            return others[0] if others else None
        if self._plan.from_tool:  # Asana names a parent by its title, and lists subtasks below it.
            above = bisect_left(alike, step.location, key=lambda other: other.location)
            chosen = alike[above - 1] if above else others[0]
            place = chosen.location.place
            self._plan.warn(step.location, f"several rows are {title!r:.60}; took {place}")
            return chosen
        raise step.location.error(
            f"{title!r:.60} is the title of {others[0].location.place} and "
            f"{others[1].location.place}; give the one that is meant an id, and depend on that"
        )

    @cached_property
    def _titles(self) -> dict[str, list[Step]]:
        titles = defaultdict(list)
        for step in self._plan.steps:
            if step.title:
                titles[_plain(step.title)].append(step)
        return titles


def _plain(title: str) -> str:
    return " ".join(DIVIDER.sub(" , ", title).casefold().split())
