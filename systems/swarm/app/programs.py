"""Which program a function belongs to, so that two on one board keep their calls and schedules.

The first program to use a function's name on a board has it for its task type. Another gets
`name@module`. So claims need no filter beyond the type.
"""

import filecmp
import gc
import inspect
import os
import sys
from collections.abc import Collection, Mapping
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self
from weakref import WeakSet

from swarm._operations import scheduling
from swarm._operations.waiting import say
from swarm._queries.chunks import JOBS
from swarm._rules import schedules
from swarm._storage import Transaction, View, Wanted
from swarm._util.validation import to_seconds
from swarm.errors import InvalidInput
from swarm.task_board import TaskBoard, store_of

if TYPE_CHECKING:
    from swarm.app.function import TaskFunction

FUNCTIONS = "functions"  # a record for each name: by task type, the program that has it
_declarers: WeakSet["Declarer"] = WeakSet()


class Program(NamedTuple):
    """A module, a script or a notebook. On a board, `path` is relative to the board."""

    module: str
    path: str | None
    is_script: bool

    @classmethod
    def of_scope(cls, scope: Mapping[str, Any]) -> Self:
        name, spec = str(scope.get("__name__")), scope.get("__spec__")
        path = scope.get("__file__") or scope.get("__session__")  # the latter is a notebook's
        path = os.path.realpath(path) if isinstance(path, str) and path[:1] != "<" else None
        if spec or name not in ("__main__", "__mp_main__"):
            return cls(spec.name if spec else name, path, False)
        return cls(Path(path).stem if path else "interactive", path, True)

    @classmethod
    def of(cls, function: Any) -> Self:
        function = inspect.unwrap(getattr(function, "func", function))
        module = sys.modules.get(getattr(function, "__module__", ""))
        return cls.of_scope(getattr(function, "__globals__", vars(module) if module else {}))

    def stored(self, board: TaskBoard) -> dict[str, Any]:
        path = self.path and os.path.relpath(self.path, os.path.realpath(board.storage_path))
        return self._replace(path=path)._asdict()

    @classmethod
    def loaded(cls, board: TaskBoard, data: Mapping[str, Any]) -> Self:
        root, path = os.path.realpath(board.storage_path), data.get("path")
        path = path and os.path.normpath(os.path.join(root, path))
        return cls(str(data.get("module")), path, bool(data.get("is_script")))

    def is_same(self, stored: "Program") -> bool:
        """A program is known by its name on any host. Two files that are both here are two.

        Only a module that is an exact copy of the other, as after deploying it, is not.
        """
        here, there = (each.path or "" for each in (self, stored))
        if here == there or not (os.path.isfile(here) and os.path.isfile(there)):
            return self.module == stored.module or here == there != ""
        are_scripts = self.is_script and stored.is_script
        return self.module == stored.module and not are_scripts and filecmp.cmp(here, there)

    def is_gone(self) -> bool:
        """Whether its file was deleted or renamed. One on another host is not."""
        return bool(self.path and not os.path.exists(self.path) and Path(self.path).parent.is_dir())


def task_type(board: TaskBoard, name: str, program: Program) -> str:
    """The type of this program's calls of the function `name`, which is registered if it is new."""

    def known(view: View) -> str | None:
        owners = _owners_of(board, view, name)
        same = [kind for kind, owner in owners.items() if program.is_same(owner)]
        # Copies that have become equal again share the earliest type.
        here = [kind for kind in same if os.path.isfile(owners[kind].path or "")]
        return min(here or same, default=None)

    def register(txn: Transaction) -> str:
        if kind := known(txn):
            return kind
        owners = _owners_of(board, txn, name)
        if name not in owners or (owners[name].is_gone() and not _has_waiting(txn, name)):
            kind = name
        else:
            kinds = (f"{name}@{program.module}{f'-{n}' if n > 1 else ''}" for n in count(1))
            kind = next(kind for kind in kinds if kind not in owners)
        record = txn.record(FUNCTIONS, name) or {}
        txn.put_record(FUNCTIONS, name, record | {kind: program.stored(board)})
        return kind

    own = store_of(board).read(known) or store_of(board).write(register)
    for kind, owner in store_of(board).read(partial(_owners_of, board, name=name)).items():
        if kind != own and owner.module == program.module and not program.is_same(owner):
            _say_they_differ(program, owner)
    return own


@cache
def _say_they_differ(ours: Program, theirs: Program) -> None:
    """They may be two copies of one project, whose calls would otherwise just wait."""
    say(
        f"{ours.path} and {theirs.path} are two programs, so neither runs the other's calls. To "
        "share them, give the functions task_type=, or import equal copies and restart the workers"
    )


def claim_job(board: TaskBoard, job: str, name: str, kind: str, program: Program) -> None:
    """Raise InvalidInput if another program maps its own function `name` under this job's name."""

    def is_ours(view: View) -> bool:
        theirs = (view.record(JOBS, job) or {}).get("types", {}).get(name)
        owner = _owners_of(board, view, name).get(theirs) if theirs != kind else None
        if owner and not owner.is_gone() and not program.is_same(owner):
            raise InvalidInput(
                f"the job {job!r} is that of {name} in {owner.path or owner.module}, another "
                f'program; use another name, or give this function task_type="{theirs}"'
            )
        return bool(theirs == kind)

    def claim(txn: Transaction) -> None:
        if not is_ours(txn):
            record = txn.record(JOBS, job) or {}
            txn.put_record(JOBS, job, record | {"types": record.get("types", {}) | {name: kind}})

    if not store_of(board).read(is_ours):
        store_of(board).write(claim)


def _owners_of(board: TaskBoard, view: View, name: str) -> dict[str, Program]:
    record = view.record(FUNCTIONS, name) or {}
    return {kind: Program.loaded(board, at) for kind, at in record.items() if type(at) is dict}


def _has_waiting(view: View, kind: str) -> bool:
    return next(view.search(Wanted.of("", [kind], ())).unfinished(), None) is not None


def passed_over(board: TaskBoard, types: Mapping[str, str]) -> list[str]:
    """A line for each other program with waiting calls under one of these functions' names."""

    def look(view: View) -> list[str]:
        return [
            f"passing over the waiting calls of {name} from {owner.path or owner.module}, which is "
            f'another program; to share them, give both functions task_type="{kind}"'
            for name, own in types.items()
            for kind, owner in _owners_of(board, view, name).items()
            if kind != own and _has_waiting(view, kind)
        ]

    return store_of(board).read(look)


class Declarer:
    """Declares one app's schedules, and ends those that its code no longer has."""

    def __init__(self, home: Program) -> None:
        self._home = home  # the program that made the app
        self.timings: dict[str, dict[str, Any]] = {}  # by function, empty if it has no schedule
        _declarers.add(self)

    def declare(
        self, board: TaskBoard, functions: Mapping[str, "TaskFunction[..., Any, Any]"]
    ) -> None:
        """`functions` are all the app's, by task type."""
        timed = {name: each for name, each in functions.items() if self.timings[each.task_type]}
        for name, function in timed.items():
            timing, task = self.timings[function.task_type], function.as_task()
            every = to_seconds(timing["every"], "every", zero=False) if "every" in timing else None
            zone = timing.get("timezone", "UTC")
            schedule = schedules.declare(name, task, timing.get("cron"), every, zone, False)
            owner = {"app": self._home.stored(board), "function": function._program.stored(board)}
            schedule = schedule.model_copy(update={"declared_by": owner})
            store_of(board).write(partial(scheduling.declare, declared=schedule))
        programs = {self._home, *(each._program for each in functions.values())}
        for name, by in [(each.name, each.declared_by) for each in board.schedules()]:
            is_dropped = by and name not in timed and self._owns(board, name, by, programs)
            if is_dropped and (name in functions or not self._is_another_apps(name)):
                board.unschedule(name)
                say(f"the schedule {name!r} has ended, since the code no longer declares it")

    def _owns(self, board: TaskBoard, name: str, by: Any, programs: Collection[Program]) -> bool:
        """Workers may load different modules into one app. Each speaks only for those it loaded."""
        app, stored = Program.loaded(board, by["app"]), Program.loaded(board, by["function"])
        was_renamed = app.is_gone() and name.split("@")[0] in self.timings
        is_loaded = stored.module in sys.modules or any(each.is_same(stored) for each in programs)
        return (self._home.is_same(app) or was_renamed) and (is_loaded or stored.is_gone())

    def _is_another_apps(self, name: str) -> bool:
        gc.collect()  # an app that was replaced, as by running a cell again, must not count
        return any(each.timings.get(name.split("@")[0]) for each in _declarers if each is not self)
