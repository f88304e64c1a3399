"""A data set: each row is the payload of one task, and no column means anything to us."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterable

from swarm.plans.model import GENERATED, Plan, Step, digest, some_of
from swarm.plans.readers.rows import SourceRow, fold
from swarm.task import is_safe_id


def read_data_set(
    rows: Iterable[SourceRow], plan: Plan, task_type: str, id_column: str | None
) -> Plan:
    plan.keeps_ids = plan.stable_ids = plan.is_data_set = True
    plan.parents_wait = False
    steps: dict[str, Step] = {}
    repeats: Counter[str] = Counter()
    for row in rows:
        if id_column is None:
            content = digest(row.values)
            repeats[content] += 1
            key = f"{GENERATED}{content} ({repeats[content]})"
        else:
            key = _key(row, id_column)
        if twin := steps.get(key.casefold()):
            raise row.location.error(
                f"the id {key!r} is already that of {twin.location.place}; "
                "name a column whose values differ, or leave --id out"
            )
        fields = {"task_type": task_type, "payload": row.values}
        steps[key.casefold()] = Step(key, row.location, "", fields=fields)
    plan.steps = list(steps.values())
    return plan


def _key(row: SourceRow, column: str) -> str:
    """The row's id, with a dash for whatever a file name cannot hold: `set/0` gives `set-0`."""
    names = [column] if column in row.values else [n for n in row.values if fold(n) == fold(column)]
    if not names:
        raise row.location.error(f"this row has no {column!r}; it has {some_of(row.values, 30)}")
    value = row.values[names[0]]
    if not isinstance(value, str | int | float) or not str(value).strip():
        raise row.location.error(f"{column} is {json.dumps(value):.60}, which cannot be an id")
    text = str(value).strip()
    key = text if is_safe_id(text) else re.sub(r'[\x00-\x1f\x7f-\x9f<>:"/\\|?*]', "-", text)
    return key if is_safe_id(key) else f"row-{digest(text)}"
