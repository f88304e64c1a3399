"""What a schedule is, and when it ticks."""

import math
import re
from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from itertools import islice
from operator import attrgetter
from typing import Any, Self
from urllib.parse import unquote

from pydantic import BaseModel, ConfigDict, Field, model_validator

from swarm._util.validation import check_name
from swarm.errors import InvalidInput
from swarm.task import AUTHOR_FIELDS, ENDED, Task, dump, is_safe_id, new_id, revalidated

MIN_INTERVAL = 0.001  # the resolution of the index's timers
MAX_INTERVAL = 100 * 366 * 86400
MAX_TASK_BYTES = 1024 * 1024

_CRON_NAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_CRON_FORM = 'write minute, hour, day of month, month and day of week, like "0 3 * * *"'
_TICK_ENDING = re.compile(r"@\d{8}T\d{6}Z(-[0-9a-f]{12})?\Z").search
_NOT_IN_AN_ID = re.compile(r'[<>:"/\\|?*%]|^[. ]')


class Schedule(BaseModel):
    """A task that the board posts again and again. Times are epoch seconds.

    Attributes:
        task: What each tick posts, under an id of its own.
        cron: A cron line, read in `timezone`. None if the schedule has `every`.
        every: Seconds between ticks. None if it has `cron`.
        overlap: Whether a tick is posted while the task of the last is unfinished.
        next_at: The next tick. It is in the past while no claim has come to fire it.
        last_at: When a task was last posted, if one was.
        last_task_id: That task's id.
        skipped: How many ticks have been skipped since then.
        declared_by: The programs of the app and the function, if a decorator declared it.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    name: str
    task: Task
    cron: str | None = None
    every: float | None = Field(default=None, ge=MIN_INTERVAL, le=MAX_INTERVAL)
    timezone: str = "UTC"
    overlap: bool = False
    next_at: float = 0.0
    last_at: float | None = None
    last_task_id: str | None = None
    skipped: int = 0
    declared_by: dict[str, dict[str, Any]] | None = None

    @model_validator(mode="after")
    def _has_one_timing(self) -> Self:
        if (self.cron is None) == (self.every is None):
            raise ValueError("a schedule needs one of cron and every, and not both")
        return self


def declare(
    name: str,
    task: Task,
    cron: str | None,
    every: float | None,
    timezone: str | tzinfo,
    overlap: bool,
) -> Schedule:
    """A checked schedule that has yet to be given its first tick. Raises InvalidInput."""
    if not is_safe_id(unused_id(tick_id(check_name(name, "a schedule's name"), 0))):
        raise InvalidInput(
            f"{name!r:.80} cannot begin the ids of the schedule's tasks; "
            "use up to 160 bytes, and no device name like NUL"
        )
    if (cron is None) == (every is None):
        raise InvalidInput('give one of cron, like "0 3 * * *", and every, like 300')
    if every is not None and not MIN_INTERVAL <= every <= MAX_INTERVAL:
        raise InvalidInput(f"every must be from a millisecond to 100 years, not {every:g} s")
    if cron is not None and not isinstance(cron, str):
        raise InvalidInput(f"cron must be a string, not {cron!r:.80}; {_CRON_FORM}")
    schedule = Schedule(
        name=name,
        task=_template(task),
        cron=cron and " ".join(cron.split()),
        every=every,
        timezone=str(_zone(timezone)),
        overlap=overlap,
    )
    return from_record(name, to_record(schedule))


def to_record(schedule: Schedule) -> dict[str, Any]:
    authored = set(AUTHOR_FIELDS) - {"task_id"}
    task = schedule.task.model_dump(mode="json", include=authored, exclude_defaults=True)
    return {"task": task} | schedule.model_dump(exclude={"name", "task"})


def from_record(name: str, data: dict[str, Any]) -> Schedule:
    """Load a schedule from its record. Raises ValidationError."""
    task = data.get("task")
    if isinstance(task, dict):  # constants, so that equal records give equal schedules
        task = task | {"task_id": "template", "created_at": 0.0}
    return Schedule.model_validate(data | {"name": name, "task": task})


def started(declared: Schedule, stored: Schedule | None, now: float) -> Schedule:
    """The schedule that results from declaring it at `now`, over what the board has."""
    first = tick_after(declared.model_copy(update={"next_at": now}), now)
    if stored is None:
        return declared.model_copy(update={"next_at": first})
    past = stored.model_dump(include={"next_at", "last_at", "last_task_id", "skipped"})
    fired_by_a_wrong_clock = stored.next_at > first + 86400
    timing = attrgetter("cron", "every", "timezone")
    if timing(declared) != timing(stored) or fired_by_a_wrong_clock:
        past["next_at"] = first
    return declared.model_copy(update=past)


def tick_after(schedule: Schedule, moment: float) -> float:
    """The first tick after `moment`. Raises InvalidInput for an unusable cron line or zone."""
    if schedule.every is not None:
        # Counted from the last tick, so that late claims do not make the schedule drift.
        steps = max(math.floor((moment - schedule.next_at) / schedule.every) + 1, 1)
        tick = schedule.next_at + steps * schedule.every
        return tick if tick > moment else tick + schedule.every
    start = datetime.fromtimestamp(moment, _zone(schedule.timezone))
    # In the hour that is repeated when clocks go back, cronsim offers its first pass again.
    for tick in (each.timestamp() for each in _cron_ticks(schedule.cron or "", start)):
        if tick > moment:
            return tick
    raise InvalidInput(f"the cron line {schedule.cron!r:.80} names a day that never comes")


def is_skipped(schedule: Schedule, last: Task | None, now: float) -> bool:
    """Whether `last` was unfinished at the latest tick, however late a claim notices that tick."""
    if schedule.overlap or last is None:
        return False
    if last.status not in ENDED:
        return True
    ended_at = last.finished_at or 0.0
    return schedule.next_at < ended_at <= now and tick_after(schedule, ended_at) > now


def tick_id(name: str, tick: float) -> str:
    """The id of a tick's task, like `nightly@20300131T020000Z`. It sorts by name, then by time."""
    escaped = _NOT_IN_AN_ID.sub(lambda found: f"%{ord(found[0]):02X}", name)
    return f"{escaped}@{datetime.fromtimestamp(tick, UTC):%Y%m%dT%H%M%SZ}"


def is_tick(task_id: str) -> bool:
    return _TICK_ENDING(task_id) is not None


def name_in(task_id: str) -> str:
    """The schedule's name in an id that `tick_id` made. Empty if the id has another form."""
    return unquote(task_id.rpartition("@")[0]) if is_tick(task_id) else ""


def unused_id(task_id: str) -> str:
    """The id with a random suffix, for a tick whose id is taken, as by another in that second."""
    return f"{task_id}-{new_id()}"


def _template(task: Task) -> Task:
    if not isinstance(task, Task):
        raise InvalidInput(f"a schedule needs a Task to post, not a {type(task).__name__}")
    task = revalidated(task)
    for field in ("run_at", "depends_on", "after_children_of"):
        if getattr(task, field):
            raise InvalidInput(
                f"a scheduled task runs at its tick, so it cannot have {field}; "
                "let it post follow-ups that do"
            )
    if len(dump(task)) > MAX_TASK_BYTES:
        raise InvalidInput(
            "a scheduled task takes at most 1 MiB, since every tick stores it again; "
            "keep large data in a file of its own and store the path"
        )
    return task


def _cron_ticks(line: str, start: datetime) -> Iterator[datetime]:
    from cronsim import CronSim, CronSimError

    fields = _CRON_NAMES.get(line.lower(), line).split()
    if len(fields) != 5:
        raise InvalidInput(f"the cron line {line!r:.80} has {len(fields)} fields; {_CRON_FORM}")
    try:
        return CronSim(" ".join(fields), start)
    except (CronSimError, ValueError, RecursionError) as error:
        fault = str(error).lower() if isinstance(error, CronSimError) else "bad field"
        raise InvalidInput(f"the cron line {line!r:.80} has a {fault}; {_CRON_FORM}") from None


def _zone(name: str | tzinfo) -> tzinfo:
    from zoneinfo import ZoneInfo, available_timezones

    try:
        return ZoneInfo(str(name))
    except (KeyError, ValueError, OSError):
        from difflib import get_close_matches

        known = {zone.lower(): zone for zone in available_timezones()}
        by_city = (zone for zone in sorted(known) if zone.endswith(f"/{str(name).lower()}"))
        near = [*islice(by_city, 1), *get_close_matches(str(name).lower()[:80], known, 1, 0.8)]
        advice = f"did you mean {known[near[0]]!r}?" if near else 'use a name like "Europe/Paris"'
        raise InvalidInput(f"{str(name)!r:.80} is not a time zone; {advice}") from None
