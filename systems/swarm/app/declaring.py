"""The schedules that decorators declare. They follow the code: one that is no longer there ends."""

import gc
import sys
import weakref
from collections.abc import Collection, Mapping
from typing import Any

from swarm._operations import scheduling
from swarm._rules import schedules
from swarm._rules.schedules import Schedule
from swarm._util.validation import to_seconds
from swarm.app.function import TaskFunction
from swarm.app.programs import Program
from swarm.app.waiting import say
from swarm.task_board import TaskBoard, store_of


class Declarer:
    """Declares one app's schedules. `home` is the program that made the app."""

    def __init__(self, home: Program) -> None:
        self._home = home
        self.timings: dict[str, dict[str, Any]] = {}  # by function, empty if it has no schedule
        _declarers.add(self)

    def declare(
        self, board: TaskBoard, functions: Mapping[str, TaskFunction[..., Any, Any]]
    ) -> None:
        """`functions` are all the app's, by task type."""
        timed = {name: each for name, each in functions.items() if self.timings[each.task_type]}
        for name, function in timed.items():
            timing, task = self.timings[function.task_type], function.as_task()
            every = to_seconds(timing["every"], "every", zero=False) if "every" in timing else None
            zone = timing.get("timezone", "UTC")
            schedule = schedules.declare(name, task, timing.get("cron"), every, zone, False)
            owner = {"app": self._home.stored(board), "function": function._program.stored(board)}
            _store(board, schedule.model_copy(update={"declared_by": owner}))
        programs = {each._program for each in functions.values()}
        for schedule in board.schedules():
            name = schedule.name
            is_dropped = name not in timed and self._owns(board, schedule, programs)
            if is_dropped and (name in functions or not _is_another_apps(name, self)):
                board.unschedule(name)
                say(f"the schedule {name!r} has ended, since the code no longer declares it")

    def _owns(self, board: TaskBoard, schedule: Schedule, programs: Collection[Program]) -> bool:
        """Workers may load different modules into one app. Each speaks only for those it loaded."""
        owner = schedule.declared_by
        if owner is None:
            return False
        app = Program.loaded(board, owner["app"])
        was_renamed = app.is_gone() and schedule.name.split("@")[0] in self.timings
        if not (self._home.is_same(app) or was_renamed):
            return False
        stored = Program.loaded(board, owner["function"])
        is_loaded = any(each.is_same(stored) for each in (self._home, *programs))
        return is_loaded or stored.module in sys.modules or stored.is_gone()


_declarers: "weakref.WeakSet[Declarer]" = weakref.WeakSet()


def _store(board: TaskBoard, schedule: Schedule) -> None:
    store_of(board).write(lambda txn: scheduling.declare(txn, schedule))


def _is_another_apps(name: str, own: Declarer) -> bool:
    gc.collect()  # an app that was replaced, as by running a cell again, must not count
    return any(each.timings.get(name.split("@")[0]) for each in _declarers if each is not own)
