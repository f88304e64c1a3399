"""The rules for changes: which of a job's stored outcomes still stand, for functions and commands.

A task's `stamp` says what made its outcome. The worker writes it, and a later map compares it.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple, get_args

from swarm._execution import stamps
from swarm._execution.file_states import (
    TICK,
    existing,
    has_changed,
    path_of,
    status_of,
    was_added_to,
)
from swarm._operations.waiting import say
from swarm._rules.commands import from_stored, readable, to_stored
from swarm._storage import View
from swarm.app.changes.code import Code
from swarm.app.changes.stamping import Taken, took_the_same
from swarm.app.changes.upstream import Outcome, Upstream
from swarm.app.errors import StaleResults
from swarm.errors import InvalidInput
from swarm.task import ENDED, RUNNING, Task, TaskStatus
from swarm.task_board import TaskBoard, store_of

OnChange = Literal["stop", "rerun", "keep"]

_NAMED = 3
_UNSEEN = ("unsure", "unlikely")  # in `wrote`: nothing showed who changed the file
_INTERRUPTED = frozenset({"released", "cancelled", "held", "failed"})


class Policy(NamedTuple):
    """The options of `TaskFunction.map`. With `needs_outputs`, an output that goes is a change."""

    on_change: OnChange = "stop"
    rerun: bool = False
    retry_failed: bool = False
    cancel_dropped: bool = False
    needs_outputs: bool = False


def check_policy(on_change: OnChange) -> OnChange:
    if on_change not in get_args(OnChange):
        raise InvalidInput(f'on_change must be "stop", "rerun" or "keep", not {on_change!r:.80}')
    return on_change


class Verdict(Enum):
    RERUN = auto()
    RECHECK = auto()  # it runs again only if an upstream task ends with another result
    RETRY = auto()  # as RERUN, but the steps that it has finished are kept


class _Doubt(NamedTuple):
    """A file that differs from how a task "found", "left" or "made" it, or "changed" as it ran."""

    kind: str
    name: str
    state: str | None


class _Suspect(NamedTuple):
    """A task whose outcome may not stand. `code` is its digest, if that is not today's."""

    is_failure: bool
    code: str | None
    files: dict[str, _Doubt]  # by path
    otherwise: Verdict | None


class Review:
    """Give `consider` each stored task among a map's inputs, and then ask for the `verdicts`.

    `name` and `code` are the function's. A command has no code. `record` is the job's.
    """

    def __init__(
        self, board: TaskBoard, job: str, policy: Policy, name: str, code: Code | None, record: Any
    ) -> None:
        self._board, self._job, self._policy = board, job, policy
        self._code, self._record, self._texts = code, record, code.texts if code else ()
        self._assumed = record.get("unstamped", {}).get("code", {}).get(name)
        self._upstream, self._folder = Upstream(), os.getcwd()
        self._has_changed = lru_cache(maxsize=1024)(has_changed)
        self._suspects: dict[str, _Suspect] = {}
        self._gone: dict[str, None] = {}  # outputs, in order

    def consider(self, task: Task) -> bool:
        """Whether the task's outcome, if it has one, stands beyond doubt."""
        if suspect := self._suspect(task):
            self._suspects[task.task_id] = suspect
        return not suspect

    def stands_whole(self, chunk: Task) -> bool:
        """Whether all of a chunk's results stand, so that none need be considered by itself."""
        return chunk.status is TaskStatus.COMPLETED and not self._suspect(chunk)

    def verdicts(self, stored: int, is_input: Callable[[str], bool]) -> dict[str, Verdict]:
        """What must run again among inputs that have `stored` results. Raises StaleResults."""
        users = self._users(is_input)
        verdicts, stale = dict[str, Verdict](), dict[str, _Suspect]()
        for task_id, suspect in self._suspects.items():
            files = {p: doubt for p, doubt in suspect.files.items() if not users[p].explain(doubt)}
            if verdict := Verdict.RERUN if suspect.code or files else suspect.otherwise:
                verdicts[task_id] = verdict
            if (suspect.code or files) and not suspect.is_failure:
                stale[task_id] = suspect._replace(files=files)
        if stale and self._policy.on_change == "stop":
            changes = [*self._code_changes(stale.values()), *_file_changes(stale.values())]
            raise StaleResults(self._job, changes, list(stale), stored, self._code is None)
        rerun = "rerun=True" if self._code else "--rerun"
        if guessed := [repr(readable(os.path.relpath(p))) for p in users if users[p].is_a_guess]:
            say(
                f"{self._job}: {_some(guessed)} changed as it ran, which is taken for its own "
                f"writing; if that was an edit, give {rerun}"
            )
        if gone := [repr(readable(name)) for name in self._gone]:
            say(f"{self._job}: deleted outputs are made again only with {rerun}: {_some(gone)}")
        return verdicts

    def _suspect(self, task: Task) -> _Suspect | None:
        policy, status = self._policy, task.status
        is_failure, is_completed = status is TaskStatus.FAILED, status is TaskStatus.COMPLETED
        verdict, is_behind, taken = Verdict.RERUN if policy.rerun else None, False, list[Any]()
        if task.depends_on and (is_failure or is_completed or status in RUNNING) and not verdict:
            found = self._upstream.outcomes(store_of(self._board), task)
            taken += found.values()
            if all(taken):  # or one was pruned, and there is nothing to compare
                verdict, is_behind = _by_upstream(task, found)
        code, files = None, {}
        is_checked = is_failure or (is_completed and policy.on_change != "keep")
        if is_checked and verdict is not Verdict.RERUN:
            digest = (task.stamp or {}).get("code", self._assumed)
            code = digest if self._code and digest != self._code.digest else None
            files = self._doubts(task)
        for path, doubt in list(files.items()) if taken else ():
            if os.path.isdir(path) and any(_fills(each, doubt.name) for each in taken if each):
                del files[path]  # it counts by the runs of those tasks, as others may fill it too
            elif is_behind and doubt.kind != "made" and doubt.name not in stamps.names_of(task):
                del files[path]  # a file that an upstream result names is part of that result
                verdict = verdict or Verdict.RECHECK
        if policy.retry_failed and status in ENDED and not is_completed:
            verdict = verdict or Verdict.RETRY
        return _Suspect(is_failure, code, files, verdict) if code or files or verdict else None

    def _doubts(self, task: Task) -> dict[str, _Doubt]:
        if "files" not in (stamp := task.stamp or {}):  # no worker wrote it
            return {}
        states, wrote = stamps.files_in(stamp, "files"), stamps.files_in(stamp, "wrote")
        made = stamps.files_in(stamp, "made")
        named, doubts = stamps.names_of(task), dict[str, _Doubt]()
        appeared = existing(named.difference(states), self._path(task, ".")) if named else ()
        for name in sorted({*states, *wrote, *appeared}):
            path, state, how = self._path(task, name), states.get(name), wrote.get(name)
            is_named = name in named or name in self._texts
            if how == "output":
                if self._policy.needs_outputs and not os.path.exists(path):
                    doubts[path] = _Doubt("left", name, "gone")
                elif is_named and not os.path.exists(path) and name not in made:
                    self._gone[name] = None
            # What it rewrote may go, as an output may. What it only opened may be on one host.
            elif self._has_changed(path, state) and (
                os.path.exists(path) or (not how and is_named)
            ):
                doubts[path] = _Doubt("left" if how else "found", name, state)
            elif how in _UNSEEN:
                doubts[path] = _Doubt("changed", name, state)
        for name, state in made.items():
            if self._has_changed(path := self._path(task, name), state):
                doubts[path] = _Doubt("made", name, state)
        return doubts

    def _users(self, is_input: Callable[[str], bool]) -> dict[str, "_Users"]:
        """What the job's tasks, and those after them, did with each file that is in doubt."""
        users = {path: _Users(path) for each in self._suspects.values() for path in each.files}
        if not users:
            return {}
        for path in users.keys() & from_stored(self._record.get("wrote", ())):
            users[path].is_written = True
        for path in users.keys() & from_stored(self._record.get("edited", ())):
            users[path].is_input = True
        folders = [each for path, each in users.items() if os.path.isdir(path)]
        constants = self._code.files | self._code.folders if self._code else ()

        def written_by(task: Task, unless: Iterable[str] = ()) -> Iterator[_Users]:
            for name, how in stamps.files_in(task.stamp, "wrote").items():
                if (path := self._path(task, name)) in users and how not in unless:
                    yield users[path]
                yield from (each for each in folders if path.startswith(each.path + os.sep))

        task_ids = []
        for carrier in self._board.iter_tasks(parent_id=self._job):
            task_ids.append(carrier.task_id)
            for each in written_by(carrier, unless=_UNSEEN):
                each.is_written = True
            for task in stamps.inputs_in(carrier):
                stamp = task.stamp
                states, wrote = stamps.files_in(stamp, "files"), stamps.files_in(stamp, "wrote")
                names = stamps.names_of(task).union(states, constants, stamps.names_in(task.result))
                for path, name in {self._path(task, name): name for name in names}.items():
                    if path in users:
                        users[path].add(task, wrote.get(name), states.get(name))
                        users[path].wanted += is_input(task.task_id)
                        users[path].is_input |= to_stored(name) in (stamp or {}).get("read", ())
        for task in self._downstream(task_ids):
            for each in written_by(task):
                each.later_writes.append(task.finished_at or 0.0)
            for each in folders:
                each.cut_short += _cut_short(task)
        return users

    def _downstream(self, task_ids: list[str]) -> Iterator[Task]:
        """The tasks that took these results, directly or not."""

        def read(view: View) -> list[Task]:
            rows = [row for row in view.graph().waiting_for(task_id) if row.task_id not in seen]
            return list(filter(None, map(view.task_at, rows)))

        seen = set(task_ids)
        while task_ids:
            task_id = task_ids.pop()
            for task in store_of(self._board).read(read):
                seen.add(task.task_id)
                task_ids.append(task.task_id)
                yield task

    def _path(self, task: Task, name: str) -> str:
        return path_of(name, os.path.join(self._folder, task.cwd or ""))

    def _code_changes(self, stale: Iterable[_Suspect]) -> Iterator[str]:
        if self._code and (digests := {each.code for each in stale if each.code}):
            now, differing = self._code.parts, set[str]()
            for before in filter(None, map(self._record.get("code", {}).get, digests)):
                edited = [name for name in now if before.get(name, now[name]) != now[name]]
                differing.update(edited or now.keys() ^ before.keys())
            if differing:
                yield f"the code of {_some(sorted(differing))} has changed"
            else:
                yield "other code made them, as when a worker has not been restarted"


@dataclass
class _Users:
    """What the pipeline did with one file. A span is the start and the end of an attempt."""

    path: str
    count: int = 0  # of the job's tasks that name it
    wanted: int = 0  # those among this call's inputs
    is_written: bool = False  # one of them is known to have written it
    may_be_written: bool = False  # it changed while one of them wrote something, unseen
    is_input: bool = False  # so a killed task cannot have overwritten it unseen
    left_alone: list[str | None] = field(default_factory=list)  # the states that those found
    saw_change: list[tuple[float, float]] = field(default_factory=list)
    cut_short: list[tuple[float, float]] = field(default_factory=list)  # these left no stamp
    later_writes: list[float] = field(default_factory=list)  # by the tasks after the job's

    def add(self, task: Task, how: str | None, state: str | None) -> None:
        self.count += 1
        self.cut_short += _cut_short(task)
        self.may_be_written |= how == "unsure"
        if how in _UNSEEN:
            self.saw_change += [(a.started_at or 0.0, a.ended_at) for a in task.attempts[-1:]]
        elif not how and "files" in (task.stamp or {}):
            self.left_alone.append(state)

    def explain(self, doubt: _Doubt) -> bool:
        """Whether that is the pipeline's own doing."""
        if doubt.kind == "changed":
            return self._is_the_jobs
        if self._is_as_a_later_task_left_it:
            return True
        if doubt.kind == "found":
            return self._is_the_jobs or self._is_a_killed_attempts
        return self.wanted > 1 if doubt.kind == "made" else self.count > 1 and self._is_the_jobs

    @property
    def is_a_guess(self) -> bool:
        """Whether it is taken for the job's own, although an edit would look the same."""
        is_taken = self._is_the_jobs or self._is_a_killed_attempts
        return is_taken and not self.is_written and self._is_like_an_edit

    @property
    def _is_the_jobs(self) -> bool:
        if self.is_written or self.may_be_written:
            return True
        return bool(self.saw_change) and not (self._is_like_an_edit and self._has_other_content)

    @cached_property
    def _is_like_an_edit(self) -> bool:
        """Tasks at one moment, or few, saw it change, and it has not merely grown."""
        starts, ends = zip(*self.saw_change or [(0.0, 1.0)], strict=True)
        is_rare = max(starts) < min(ends) or len(starts) * 10 < len(self.left_alone)
        return is_rare and any(not was_added_to(self.path, each) for each in self.left_alone[:1])

    @cached_property
    def _has_other_content(self) -> bool:
        return any(has_changed(self.path, state) for state in set(self.left_alone))

    @cached_property
    def _is_a_killed_attempts(self) -> bool:
        """People often edit before they interrupt, so a known input must only have grown."""
        status = status_of(self.path) if self.cut_short else None
        is_during = status and any(a - TICK <= status.modified <= b for a, b in self.cut_short)
        return bool(is_during) and not (self.is_input and self._is_like_an_edit)

    @cached_property
    def _is_as_a_later_task_left_it(self) -> bool:
        if not self.later_writes:
            return False
        status, ends = status_of(self.path), (end for _, end in self.cut_short)
        return not status or status.modified <= max([*self.later_writes, *ends])


def _by_upstream(task: Task, taken: Taken) -> tuple[Verdict | None, bool]:
    """The verdict, and whether an upstream task has run, or will, since this one began."""
    outcomes = list(filter(None, taken.values()))
    is_due = any(each.digest is None for each in outcomes)
    began = task.started_at or task.finished_at or 0.0
    is_behind = is_due or any(each.finished_at > began for each in outcomes)
    took = (task.stamp or {}).get("took")
    if took is None or task.status in RUNNING:
        return Verdict.RERUN if is_behind else None, is_behind
    if is_due:
        return Verdict.RECHECK if task.status is TaskStatus.COMPLETED else Verdict.RERUN, True
    return None if took_the_same(task, taken) else Verdict.RERUN, is_behind


def _fills(outcome: Outcome, folder: str) -> bool:
    return folder in stamps.names_in(outcome.result) or any(
        f"{name}/".startswith(f"{folder}/") for name in outcome.wrote
    )


def _cut_short(task: Task) -> list[tuple[float, float]]:
    cut = (each for each in task.attempts if each.outcome in _INTERRUPTED and not each.traceback)
    return [(each.started_at or 0.0, each.ended_at) for each in cut]


def _file_changes(stale: Iterable[_Suspect]) -> Iterator[str]:
    by_event: dict[tuple[str, str], list[str]] = defaultdict(list)
    for path, doubt in {path: d for each in stale for path, d in each.files.items()}.items():
        event = "gone" if not status_of(path) else "changed" if doubt.state else "appeared"
        noun = "folder" if os.path.isdir(path) else "file"
        by_event[noun, event].append(f"'{readable(doubt.name)}'")
    for (noun, event), names in by_event.items():
        plural, verb = ("", "has") if len(names) == 1 else ("s", "have")
        yield f"the {noun}{plural} {_some(names)} {verb} {event}"


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more
