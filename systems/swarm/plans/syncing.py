"""Writes back to a Markdown checklist what the board has completed."""

from __future__ import annotations

import codecs
import json
import os
import re
import shutil
import tempfile
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from swarm.plans.identity import PlanNamer
from swarm.plans.known_tasks import BoardLookup
from swarm.plans.model import Location, Plan, Step, file_error, some_of
from swarm.plans.readers.checklist import DIALECTS, PLAIN
from swarm.plans.readers.outline import ticked
from swarm.plans.sources import read_plans
from swarm.task import TaskStatus
from swarm.task_board import TaskBoard, store_of


@dataclass(frozen=True, kw_only=True)
class SyncReport:
    """What `sync_plan` did."""

    ticked: list[str]
    """The ids of the tasks whose boxes were ticked, or in a dry run would have been."""
    warnings: list[str]
    """What could not be ticked. Each begins with its file and line."""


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
    plans = read_plans(Path(path), None)
    namer = PlanNamer(BoardLookup(store_of(board)), plans, name)
    report = SyncReport(ticked=[], warnings=[])
    imported = False
    for found in plans:
        if found.format not in (PLAIN, *DIALECTS):
            reason = (
                f"only a Markdown checklist has boxes to tick, and this is read as {found.format}"
            )
            raise file_error(Path(path), reason)
        # Read again after the bytes, so that an edit at any time shows as a change in them.
        before = _bytes_of(found.home)
        [plan] = read_plans(found.steps[0].location.path, None)
        completed = _completed_steps(plan, namer, report.warnings)
        imported |= completed is not None
        if completed and not dry_run:
            lines = [line for step in completed.values() for line in step.box_lines]
            _replace(plan.home, before, _with_ticks(before, lines))
        report.ticked.extend(completed or ())
    if not imported:
        raise file_error(Path(path), "this plan is not on the board; `swarm import` it first")
    return report


def _completed_steps(plan: Plan, namer: PlanNamer, warnings: list[str]) -> dict[str, Step] | None:
    """The steps to tick, by task id. None if the plan was never imported."""
    naming = namer.name_steps(plan, update=False)
    completed: dict[str, Step] = {}
    skipped: dict[str, dict[str, Location]] = defaultdict(dict)
    for step in plan.steps:
        task = naming.matches.get(step.key)
        if task is None and not step.is_finished:
            skipped["new or reworded, so not on the board"][step.name] = step.location
        if task is None or task.origin is None or step.status == TaskStatus.COMPLETED:
            continue
        if task.pruned:
            skipped["pruned, so how they ended is unknown"][task.task_id] = step.location
        elif task.status != TaskStatus.COMPLETED:
            continue
        elif task.origin.title_digest != naming.origins[step.key].title_digest:
            skipped["completed under another title"][task.task_id] = step.location
        elif not step.box_lines:
            skipped["completed, but the heading has no box"][task.task_id] = step.location
        else:
            completed[task.task_id] = step
    for reason, tasks in skipped.items():
        warnings.append(f"{min(tasks.values())}: not ticked: {reason}: {some_of(tasks)}")
    return completed if naming.earlier_tasks else None


def _with_ticks(data: bytes, line_numbers: list[int]) -> bytes:
    encoding = json.detect_encoding(data).removesuffix("-sig")
    if encoding in ("utf-16", "utf-32"):  # These codecs would write this machine's byte order.
        encoding += "-le" if data.startswith(codecs.BOM_UTF16_LE) else "-be"
    parts = re.split(r"(\r\n|\r|\n)", data.decode(encoding))
    for number in line_numbers:
        parts[2 * (number - 1)] = ticked(parts[2 * (number - 1)])
    return "".join(parts).encode(encoding)


def _bytes_of(path: Path) -> bytes:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        raise file_error(path, "this is no file that can be read and written back")
    return path.read_bytes()


def _replace(path: Path, before: bytes, after: bytes) -> None:
    if not os.access(path, os.W_OK):
        raise file_error(path, "cannot be written: it is read-only")
    temporary = ""
    try:
        descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=".swarm-sync-")
        with open(descriptor, "wb") as file:
            file.write(after)
            file.flush()
            os.fsync(descriptor)
        shutil.copymode(path, temporary)
        if path.read_bytes() != before:
            raise file_error(path, "it was edited meanwhile, and is left as it is; sync again")
        os.replace(temporary, path)
    except OSError as error:
        raise file_error(path, f"cannot be written: {error.strerror}") from None
    finally:
        with suppress(OSError):
            os.unlink(temporary)
