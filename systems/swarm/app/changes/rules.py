"""The rules for changes: which of a job's stored outcomes still stand, for functions and commands.

A task's `stamp` says what made its outcome. The worker writes it, and a later map compares it.
"""

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from enum import Enum, auto
from functools import lru_cache
from typing import Any, Literal, NamedTuple, get_args

from swarm._execution import file_states, stamps
from swarm._rules import chunks
from swarm._rules.commands import readable
from swarm._storage import View
from swarm.app.changes.code import Code
from swarm.app.changes.upstream import Upstream, joint_digest
from swarm.app.errors import StaleResults
from swarm.errors import InvalidInput
from swarm.task import RUNNING, Task, TaskStatus
from swarm.task_board import TaskBoard, store_of

OnChange = Literal["stop", "rerun", "keep"]
ON_CHANGE = get_args(OnChange)

_NAMED = 3
_ANY_STATE = "?"
_CLOCK_SLACK = 0.05  # a file's time comes from a coarser clock than an attempt's
_INTERRUPTED = frozenset({"released", "cancelled", "held", "failed"})


class Verdict(Enum):
    RERUN = auto()
    RECHECK = auto()  # it runs again only if an upstream task ends with another result
    RETRY = auto()  # as RERUN, but the steps that it has finished are kept


class _Suspect(NamedTuple):
    """A task whose outcome may not stand. `files` are by path, with their states in its stamp."""

    is_failure: bool
    code: str | None
    files: dict[str, str | None]
    otherwise: Verdict | None


def check_policy(on_change: object) -> OnChange:
    if on_change not in ON_CHANGE:
        raise InvalidInput(f'on_change must be "stop", "rerun" or "keep", not {on_change!r:.80}')
    return on_change  # type: ignore[return-value]


class Review:
    """Give `consider` each stored task among a map's inputs, and then ask for the `verdicts`.

    Args:
        code: The function's, or None for a command.
        unstamped: The digest to assume for a task that has none.
        versions: By digest, the parts of the versions that earlier maps had.
        needs_outputs: Whether an output that has gone is a change.
    """

    def __init__(
        self,
        board: TaskBoard,
        job: str,
        on_change: OnChange,
        code: Code | None,
        unstamped: str | None,
        versions: dict[str, Any],
        needs_outputs: bool,
    ) -> None:
        self._board, self._job, self._on_change = board, job, on_change
        self._code, self._unstamped, self._versions = code, unstamped, versions
        self._needs_outputs = needs_outputs
        self._upstream, self._folder = Upstream(), os.getcwd()
        self._has_changed = lru_cache(maxsize=1024)(file_states.has_changed)
        self._verdicts: dict[str, Verdict] = {}
        self._suspects: dict[str, _Suspect] = {}
        self._made: set[str] = set()  # the changed files that a task's own result names
        self._names: dict[str, str] = {}  # by path, as the arguments give them
        self._left: set[str] = set()  # those that differ from how their writer left them

    def consider(self, task: Task) -> bool:
        """Whether the task's outcome, if it has one, stands beyond doubt."""
        is_failure = task.status is TaskStatus.FAILED
        has_outcome = is_failure or task.status is TaskStatus.COMPLETED
        verdict, is_behind = None, False
        if task.depends_on and (has_outcome or task.status in RUNNING):
            verdict, is_behind = self._by_upstream(task)
        code, files = None, {}
        is_checked = is_failure or (has_outcome and self._on_change != "keep")
        if is_checked and verdict is not Verdict.RERUN:
            digest = (task.stamp or {}).get("code", self._unstamped)
            code = digest if self._code and digest != self._code.digest else None
            files = self._changed_files(task)
        if files and task.depends_on:
            files = {
                p: state for p, state in files.items() if not self._is_filled_upstream(task, p)
            }
        if files and is_behind:
            # A file that an upstream result names is part of that result.
            given = {self._path(task, name) for name in stamps.names_of(task)}
            given |= self._made & files.keys()
            if files.keys() - given:
                verdict = verdict or Verdict.RECHECK
            files = {path: state for path, state in files.items() if path in given}
        if code or files:
            self._suspects[task.task_id] = _Suspect(is_failure, code, files, verdict)
        elif verdict:
            self._verdicts[task.task_id] = verdict
        return not (code or files or verdict)

    def stands_whole(self, chunk: Task) -> bool:
        """Whether all of a chunk's results stand, so that none need be considered by itself."""
        stands = chunk.status is TaskStatus.COMPLETED and self.consider(chunk)
        self._suspects.pop(chunk.task_id, None)
        self._verdicts.pop(chunk.task_id, None)
        return stands

    def verdicts(self, stored: int, inputs: Collection[str]) -> dict[str, Verdict]:
        """What must run again among `inputs`, which have `stored` results. Raises StaleResults."""
        own = self._own_files(inputs)
        stale: dict[str, _Suspect] = {}
        for task_id, suspect in self._suspects.items():
            files = {path: state for path, state in suspect.files.items() if not own(path, state)}
            if suspect.code or files:
                self._verdicts[task_id] = Verdict.RERUN
                if not suspect.is_failure:
                    stale[task_id] = suspect._replace(files=files)
            elif suspect.otherwise:
                self._verdicts[task_id] = suspect.otherwise
        if stale and self._on_change == "stop":
            changes = list(self._changes(stale.values()))
            raise StaleResults(self._job, changes, list(stale), stored, self._code is None)
        return self._verdicts

    def _by_upstream(self, task: Task) -> tuple[Verdict | None, bool]:
        """The verdict, and whether an upstream task has run, or will, since this one began."""
        found = self._upstream.outcomes(store_of(self._board), task)
        outcomes = list(filter(None, found.values()))
        if len(outcomes) < len(found):  # pruned, so there is nothing to compare
            return None, False
        is_due = any(each.digest is None for each in outcomes)
        began = task.started_at or task.finished_at or 0.0
        is_behind = is_due or any(each.finished_at > began for each in outcomes)
        took = (task.stamp or {}).get("took")
        if took is None or task.status in RUNNING:
            return Verdict.RERUN if is_behind else None, is_behind
        if is_due:
            return Verdict.RECHECK if task.status is TaskStatus.COMPLETED else Verdict.RERUN, True
        return None if took == joint_digest(outcomes, task) else Verdict.RERUN, is_behind

    def _is_filled_upstream(self, task: Task, path: str) -> bool:
        """Such a folder counts by the runs of the tasks that it took, as others may fill it too."""
        found = self._upstream.outcomes(store_of(self._board), task) if os.path.isdir(path) else {}
        return any(
            self._names[path] in {*each.effects["wrote"], *stamps.names_in(each.result)}
            for each in filter(None, found.values())
        )

    def _changed_files(self, task: Task) -> dict[str, str | None]:
        if (states := stamps.states_of(task)) is None:
            return {}
        written, changed = stamps.written_by(task), {}
        names = {*states, *file_states.likely(stamps.names_of(task), task.cwd)}
        names |= file_states.logs_of(states, task.cwd).keys()
        outputs = written - states.keys()
        for name in sorted(names | outputs if self._needs_outputs else names - outputs):
            given, state = file_states.path_of(name, task.cwd), states.get(name)
            if name not in written:
                differs = self._has_changed(given, state)
            elif state is None:  # an output
                differs, state = not os.path.exists(given), _ANY_STATE
            else:  # an input that it rewrote or removed, which may then go as an output may
                differs = os.path.exists(given) and self._has_changed(given, state)
            if differs:
                changed[path := self._path(task, name)] = state
                self._names[path] = name
                self._left.update([path] if name in written else ())
        for name, state in stamps.made_by(task).items():
            if self._has_changed(file_states.path_of(name, None), state):
                changed[path := self._path(task, name)] = state
                self._names[path] = name
                self._made.add(path)
        return changed

    def _own_files(self, inputs: Collection[str]) -> Callable[[str, str | None], bool]:
        """A test of whether the job's own tasks made a file differ from a state.

        An attempt that was killed left no stamp. It is taken for the writer only of a file that
        appeared or was appended to meanwhile, since people also edit inputs before they interrupt.
        """
        written, killed = set[str](), dict[str, list[tuple[float, float]]]()
        downstream = lru_cache(maxsize=1)(self._written_downstream)
        users, doubted = Counter[str](), self._left | self._made
        has_files = any(suspect.files for suspect in self._suspects.values())
        for task in self._board.iter_tasks(parent_id=self._job) if has_files else ():
            written.update(self._path(task, name) for name in stamps.written_by(task))
            for each in chunks.expanded([task]) if doubted else ():
                names = stamps.names_of(each) | stamps.names_in(each.result)
                paths = doubted & {self._path(each, name) for name in names}
                users.update(paths if each.task_id in inputs else paths - self._made)
                users.update(paths & downstream(task.task_id) if paths else ())
            cut = [a for a in task.attempts if a.outcome in _INTERRUPTED and not a.traceback]
            for name in stamps.names_of(task) if cut else ():
                spans = killed.setdefault(self._path(task, name), [])
                spans += ((attempt.started_at or 0.0, attempt.ended_at) for attempt in cut)

        @lru_cache(maxsize=1024)
        def is_own(path: str, state: str | None) -> bool:
            if path in doubted:  # unless it is shared, nobody in the pipeline wrote it since
                return users[path] > 1
            if path in written or path not in killed or not (status := file_states.status_of(path)):
                return path in written
            is_during = any(a - _CLOCK_SLACK <= status.st_mtime <= b for a, b in killed[path])
            return is_during and (not state or file_states.was_added_to(path, state))

        return is_own

    def _written_downstream(self, task_id: str) -> set[str]:
        """The files that the tasks which took this one's result have written."""

        def read(view: View) -> set[str]:
            later = filter(None, map(view.task_at, view.graph().waiting_for(task_id)))
            return {self._path(each, name) for each in later for name in stamps.written_by(each)}

        return store_of(self._board).read(read)

    def _path(self, task: Task, name: str) -> str:
        return os.path.normpath(os.path.join(self._folder, file_states.path_of(name, task.cwd)))

    def _changes(self, stale: Iterable[_Suspect]) -> Iterator[str]:
        versions, files = Counter[str](), dict[str, str | None]()
        for suspect in stale:
            versions.update([suspect.code] if suspect.code else [])
            files |= suspect.files
        if self._code and versions:
            now, differing = self._code.parts, dict[str, None]()
            for before in filter(None, map(self._versions.get, versions)):
                edited = [name for name in now if before.get(name, now[name]) != now[name]]
                differing |= dict.fromkeys(edited or sorted(now.keys() ^ before.keys()))
            if differing:
                yield f"the code of {_some(differing)} has changed"
            else:
                yield "other code made them, as when a worker has not been restarted"
        by_event: dict[tuple[str, str], list[str]] = {}
        for path, state in files.items():
            exists = file_states.status_of(path)
            event = "appeared" if not state else "changed" if exists else "gone"
            noun = "folder" if os.path.isdir(path) else "file"
            by_event.setdefault((noun, event), []).append(f"'{readable(self._names[path])}'")
        for (noun, event), names in by_event.items():
            plural, verb = ("", "has") if len(names) == 1 else ("s", "have")
            yield f"the {noun}{plural} {_some(names)} {verb} {event}"


def _some(names: Iterable[str]) -> str:
    every = list(names)
    more = f" and {len(every) - _NAMED:,} more" if len(every) > _NAMED else ""
    return ", ".join(every[:_NAMED]) + more
