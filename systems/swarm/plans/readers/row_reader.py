"""Turns one row into a step, under our own column names and those of the tool that wrote it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Set
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from swarm.plans.model import GENERATED, Location, Step, describe
from swarm.plans.readers import rows
from swarm.plans.readers.rows import (
    LIST_FIELDS,
    TITLE_FIELDS,
    Cells,
    SourceRow,
    describes_a_task,
    field_for,
    fold,
)
from swarm.plans.readers.tools import STATUS_COLUMNS, SourceTool
from swarm.task import AUTHOR_FIELDS, ENDED, TaskStatus, is_safe_id

# Lists commonly use these names for data of their own, so they always go to the payload.
_AMBIGUOUS = frozenset(["unique", "wait_for", "cwd", "env"])
_COLUMNS = {
    *AUTHOR_FIELDS,
    "title",
    "status",
    "done",
    "result",
    "notes",
    "hold_reason",
} - _AMBIGUOUS
_ON_HOLD = "It is on hold in the plan."


@dataclass(slots=True)
class ParsedRow:
    """A row's values, sorted by what their columns stand for (see `tools`)."""

    location: Location
    fields: dict[str, Any] = field(default_factory=dict)
    payload: dict[str, Any] = field(default_factory=dict)
    lists: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))


class RowReader:
    """Reads the rows of one list, and collects what is worth a warning."""

    def __init__(self, tool: SourceTool | None, columns: Set[str]) -> None:
        self._tool = tool
        self.unknown_columns: dict[str, Location] = {}
        self.remarks: dict[str, dict[str, Location]] = defaultdict(dict)
        """For each message, the values that it is about and where each first stands."""
        self.statuses: Counter[str] = Counter()
        """How many rows have a status that is "known", and how many an "unknown" one."""
        # A tracker leaves the date of completion blank while the work is open.
        dated = any("done" in (field_for(name), STATUS_COLUMNS.get(name)) for name in columns)
        self._open_by_default = bool(tool and dated)

    def remark(self, message: str, value: object, location: Location) -> None:
        self.remarks[message].setdefault(f"{value!r:.60}", location)

    def read(self, row: SourceRow) -> tuple[Step, ParsedRow]:
        parsed = ParsedRow(row.location)
        for name, value in row.values.items():
            self._column(parsed, name, value)
        fields, lists = parsed.fields, parsed.lists
        if not any(fields.get(name) for name in TITLE_FIELDS):
            raise row.location.error("this task has no id, title, description or type; give it one")
        if parsed.payload:
            payload = fields.get("payload", {})
            if clash := parsed.payload.keys() & payload.keys():
                raise row.location.error(f"{min(clash)!r} is both in the payload and beside it")
            fields["payload"] = payload | parsed.payload
        title, body = fields.pop("title", ""), fields.pop("description", "")
        if lists["body"] and not title:
            title, _, body = body.partition("\n")
        description = describe(title, body, *lists["body"]) if title or lists["body"] else body
        key = fields.pop("task_id", "") or next(iter(lists["alias"]), "")
        if key and not is_safe_id(key):
            raise row.location.error(
                f'the id {key!r:.60} cannot be a file name; write it without <>:"/\\|?*'
            )

        step = Step(
            key or GENERATED + description.partition("\n")[0][:60], row.location, description
        )
        step.parent, step.needs = (
            fields.pop("parent_id", None) or None,
            fields.pop("depends_on", []),
        )
        step.status = self._status(parsed)
        written_held = TaskStatus.HELD in (step.status, *map(rows.status_of, lists["status"]))
        step.identity = description, ({"hold_reason": _ON_HOLD} if written_held else {}) | fields
        step.fields = _inferred(parsed.payload, fields) | fields
        if step.status == TaskStatus.HELD:
            step.fields.setdefault("hold_reason", _ON_HOLD)
        _add_links(step, lists["links"])
        return step, parsed

    def _column(self, parsed: ParsedRow, name: str, value: Any) -> None:
        meaning = self._tool.columns.get(fold(name)) if self._tool else None
        own = field_for(name)
        target = meaning or (own if own in _COLUMNS else None)
        values = value if isinstance(value, Cells) else [value]
        if not (values := [each for each in values if not rows.is_blank(target, each)]):
            return
        kept = False
        for number, each in enumerate(values):
            try:
                repeated = "body" if number and target == "description" else target
                kept |= not (repeated and self._take(parsed, name, repeated, each))
            except (ValueError, RecursionError) as error:
                raise parsed.location.error(f"{name} is {each!r:.60}, but {error}") from None
        if kept:
            parsed.payload[name] = values if isinstance(value, Cells) else value
            if sign := STATUS_COLUMNS.get(fold(name), "done" if own == "done" else None):
                parsed.lists[sign] += [each for each in values if not rows.is_blank("done", each)]
            elif not self._tool and ("priority" in parsed.fields or target != "priority"):
                self.unknown_columns.setdefault(name, parsed.location)

    def _take(self, parsed: ParsedRow, name: str, target: str, value: Any) -> bool:
        """Store a value in the field that it belongs to. False if it belongs in the payload."""
        fields, lists = parsed.fields, parsed.lists
        if target == "body":
            lists[target].append(rows.paragraph(name, value))
        elif target in ("alias", "blocks", "children"):
            lists[target] += rows.names_in(value)
            return target != "alias"
        elif target == "links":
            lists[target] += value if isinstance(value, list) else rows.names_in(value)
        elif target == "subtasks" and isinstance(value, list):
            nested = [{"title": each} if isinstance(each, str) else each for each in value]
            if not all(isinstance(each, dict) and describes_a_task(each) for each in nested):
                return False
            lists[target] += nested
        elif target in ("status", "done") and not lists[f"own {target}"]:
            lists[f"own {target}"].append(value)
            lists[target].append(value)
        elif target in LIST_FIELDS or (target == "notes" and isinstance(value, str)):
            fields[target] = fields.get(target, []) + rows.convert(target, value)
        elif target == "parent_id" and self._tool and target in fields:
            if fields[target].isdigit():  # Jira gives a parent's number, and then its key.
                fields[target] = rows.text_of(value)
        elif target in fields or target in ("data", "subtasks", "status", "done"):
            return False
        elif target != "priority":
            fields[target] = rows.convert(target, value)
        elif (priority := rows.priority_of(value)) is not None:
            fields[target] = value if type(value) is float else priority
        else:
            self.remark("unknown priority {}; taken as medium", value, parsed.location)
            return False
        return True

    def _status(self, parsed: ParsedRow) -> TaskStatus:
        lists = parsed.lists
        written = next(iter(lists["status"]), None)
        known = None if written is None else rows.status_of(written)
        status = known or next(filter(None, map(rows.status_of, lists["category"])), None)
        outcomes = [rows.status_of(word) for word in lists["outcome"] if len(str(word)) > 3]
        flags = [rows.flag_of(value) for value in lists["done"]]
        if status not in ENDED and not (status and self._tool and self._tool.status_wins):
            if TaskStatus.COMPLETED in map(rows.flag_of, lists["cancelled"]):
                flags.insert(0, TaskStatus.CANCELLED)
            said = flags if status else flags + outcomes
            ended = next((each for each in said if each in ENDED), None)
            status = ended or (TaskStatus.HELD if TaskStatus.HELD in flags else status)
            status = status or next(filter(None, flags), None)
        if status == TaskStatus.COMPLETED and TaskStatus.CANCELLED in outcomes:
            status = TaskStatus.CANCELLED
        if status not in ENDED and TaskStatus.COMPLETED in flags:
            message = "marked as finished, but taken as reopened, since the status is {}"
            self.remark(message, written, parsed.location)

        if written is not None:
            self.statuses["known" if known else "unknown"] += 1
        unknown = [written] if written is not None and not known else []
        unknown += [value for value in lists["done"] if not known and not rows.flag_of(value)]
        if status is None:
            # It may mean finished, and finished work must not run again.
            doubtful = unknown and (lists["status"] or lists["own done"])
            status = (
                TaskStatus.HELD if doubtful and not self._open_by_default else TaskStatus.PENDING
            )
        for value in unknown:
            self.remark(f"unknown status {{}}; taken as {status.lower()}", value, parsed.location)
        return status


def _inferred(payload: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    """The ambiguous columns that can only mean the task's field of that name."""
    inferred = {}
    for name, value in payload.items():
        own = field_for(name)
        if (own == "wait_for" and value in ("completed", "ended")) or (
            "argv" in fields and own == "cwd" and isinstance(value, str)
        ):
            inferred[own] = value
        elif "argv" in fields and own == "env":
            with suppress(ValueError):
                inferred[own] = rows.convert("payload", value)
    return inferred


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
