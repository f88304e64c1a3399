"""Writes back to a Markdown checklist what the board has completed."""

import codecs
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from swarm._util.text_files import replacing
from swarm.plans.identity import Matcher
from swarm.plans.model import Location, Plan, Step
from swarm.plans.readers.checklist import DIALECTS, PLAIN
from swarm.plans.readers.outline import ticked
from swarm.plans.sources import read_plans
from swarm.task import TaskStatus
from swarm.task_board import TaskBoard, store_of


@dataclass(frozen=True)
class SyncReport:
    """The ids of the tasks whose boxes were `ticked`, and `warnings` of those that were not."""

    ticked: list[str]
    warnings: list[str]


def sync_plan(
    board: TaskBoard,
    path: str | os.PathLike[str],
    *,
    name: str | None = None,
    dry_run: bool = False,
) -> SyncReport:
    """Tick the boxes of completed tasks in a Markdown checklist, or in a folder of them.

    No other byte changes, no tick is taken away, and the board is only read. Each file is replaced
    whole or not at all. Raises PlanError if the plan is no checklist, was never imported, cannot
    be written, or is edited meanwhile. `name` is as for `import_plan`.
    """
    plans, refusal = read_plans(Path(path), None), Location(Path(path)).error
    matcher, report, is_imported = Matcher(store_of(board), plans, name), SyncReport([], []), False
    for found in plans:
        if found.format not in (PLAIN, *DIALECTS):
            raise refusal(f"only a Markdown checklist has boxes to tick; this is {found.format}")
        if not os.path.isfile(found.home):
            raise refusal("this is no file that can be read and written back")
        # Read again after the bytes, so that an edit at any time shows as a change in them.
        before = found.home.read_bytes()
        [plan] = read_plans(found.steps[0].location.path, None)
        plan.remarks.clear()
        matcher.match(plan, update=False)
        is_imported |= bool(plan.earlier)
        steps = list(_steps_to_tick(plan))
        if steps and not dry_run:
            _replace(plan.home, before, _with_ticks(before, steps))
        report.ticked.extend(step.task_id for step in steps)
        report.warnings.extend(plan.warnings())
    if not is_imported:
        raise refusal("this plan is not on the board; `swarm import` it first")
    return report


def _steps_to_tick(plan: Plan) -> Iterator[Step]:
    for step in (step for step in plan.steps if not step.is_finished):
        if step.is_new:
            reason = "new or reworded, so not on the board"
        elif step.is_pruned:
            reason = "pruned, so how they ended is unknown"
        elif step.task_status != TaskStatus.COMPLETED:
            continue
        elif step.box_lines:
            yield step
            continue
        else:
            reason = "completed, but the heading has no box"
        plan.warn_of(step.name, step.location, f"not ticked: {reason}: {{}}")


def _with_ticks(data: bytes, steps: list[Step]) -> bytes:
    encoding = json.detect_encoding(data).removesuffix("-sig")
    if encoding in ("utf-16", "utf-32"):  # These codecs would write this machine's byte order.
        encoding += "-le" if data.startswith(codecs.BOM_UTF16_LE) else "-be"
    parts = re.split(r"(\r\n|\r|\n)", data.decode(encoding))
    for index in (2 * (line - 1) for step in steps for line in step.box_lines):
        parts[index] = ticked(parts[index])
    return "".join(parts).encode(encoding)


def _replace(path: Path, before: bytes, after: bytes) -> None:
    refusal = Location(path).error

    def require_unchanged() -> None:
        if path.read_bytes() != before:
            raise refusal("it was edited meanwhile, and is left as it is; sync again")

    try:
        with replacing(path, require_unchanged) as new:
            new.write_bytes(after)
    except OSError as error:
        raise refusal(f"cannot be written: {error.strerror}") from None
