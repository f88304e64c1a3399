"""The queue of changes that wait to land, in which one task's trouble does not hold up the others.

Any process may work on it, one *round* at a time. A round stacks the waiting changes on main, in
order, and checks them together. If that fails, later rounds check the first half of the shortest
stack that is known to fail, and land what passes, until one change fails alone. That change is
charged only if main passes by itself. A round keeps nothing but the checks' verdicts, so after a
kill any process goes on from there.
"""

import json
import os
import select
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from math import inf
from typing import IO, Any, NamedTuple, cast

from swarm._operations import landing
from swarm._queries import git_work
from swarm._queries.finding import require
from swarm._util.validation import Duration, to_seconds
from swarm.errors import ClaimLost, InvalidState, SwarmError
from swarm.landing import changes, checks, gate, main_branch, main_checkout, worktrees
from swarm.landing.errors import CheckFailed, GitError, LandingRefused, LandingWaits, MergeConflict
from swarm.landing.git import Git, name_some
from swarm.landing.repository import (
    LOOK_SECONDS,
    Repository,
    digest,
    name_of,
    repository_of,
    try_lock,
)
from swarm.task import Task
from swarm.task_board import TaskBoard, store_of

_MOST_AT_ONCE, _VERDICTS_KEPT = 64, 200
_ERRORS_IN_A_ROW = 6  # after which an error is not taken for a passing one
_SHORTEST_REST, _LONGEST_REST, _LONGEST_REMOTE_REST = 0.05, 2.0, 30.0
_GATHERING_SECONDS = 10.0
_SILENT_SECONDS = 60.0  # after which nobody is taken to be working on the queue
_RECHECK_MAIN_SECONDS = 300.0  # its failure may lie in something else, such as a server
_CONFLICT = "the work conflicts with the newest"


def run_queue(
    board: TaskBoard,
    *,
    stopped: Callable[[], bool] | None = None,
    on_step: Callable[[str], object] | None = None,
) -> list[Task]:
    """Land all that can land now, and return the tasks that are left waiting in the queue.

    `stopped` and `on_step` are as for `land`.
    """
    queue = Queue(repository_of(board), stopped, on_step)
    while queue.tasks() and (has_moved := queue.work()) is not False:
        if has_moved is None:
            queue.rest()
    return queue.tasks()


def serve() -> None:
    """A worker's process for landing: work on the queue until stdin ends or has anything to read.

    Its arguments are the board's path and durability.
    """
    try:
        with (
            suppress(ClaimLost),
            TaskBoard(sys.argv[1], durability=cast(Any, sys.argv[2])) as board,
        ):
            queue = Queue(
                repository_of(board), lambda: bool(select.select([sys.stdin], [], [], 0)[0])
            )
            watcher = store_of(board).watch(b"")
            while True:
                if not queue.tasks():
                    while not watcher.wait(LOOK_SECONDS):
                        queue.pause()
                    queue.pause()
                elif not queue.work():
                    queue.rest()
    except SwarmError as error:
        sys.exit(f"swarm: cannot land: {error}")


def remarks(board: TaskBoard) -> list[str]:
    """What a person should know of landing, beside what the tasks themselves say."""
    try:
        repository = repository_of(board)
        main_branch.hold_dropped(repository, repository.main_commit())
        found = [main_branch.behind(repository), main_branch.dropped(repository)]
    except (InvalidState, GitError) as error:
        return [str(error)]
    if first := next((task.review for task in repository.store.read(git_work.queue)), None):
        turn = repository.state_dir / "turn.lock"
        last_sign = max(turn.stat().st_mtime if turn.exists() else 0.0, first.at or 0.0)
        if time.time() - last_sign > _SILENT_SECONDS:
            found.append("work waits to land, and no process is landing it; run `swarm land`")
    return list(filter(None, found))


def applied(repository: Repository, change: str, main: str) -> str:
    """The tree of `main` with the change. Raises MergeConflict."""
    tree, conflicts = changes.apply(repository.git, change, main)
    if conflicts:
        raise MergeConflict(f"{_CONFLICT} {repository.settings.branch} in {name_some(conflicts)}")
    return tree


def refusal_of(task: Task) -> LandingRefused:
    """Why the queue has just given this task back, in whichever process."""
    notes = (note.text for note in reversed(task.notes) if note.text.startswith(landing.REFUSED))
    text = next(notes, "").removeprefix(landing.REFUSED)
    return (MergeConflict if text.startswith(_CONFLICT) else CheckFailed)(text)


class _Withdrawn(Exception):
    """A change that is being checked has left the queue."""


class Queue:
    """One process's work on the queue.

    Processes take turns by the lock `turn`, whose holder touches it as a sign of life. That only
    saves work, since main is safe without it, so a silent holder is overtaken.
    """

    def __init__(
        self,
        repository: Repository,
        stopped: Callable[[], bool] | None = None,
        on_step: Callable[[str], object] | None = None,
    ) -> None:
        self.repository, self._stopped, self._on_step = repository, stopped, on_step
        self._has_read_settings = True  # for the first round; each later one reads them anew
        self.began = time.time()
        self.examined: dict[object, _Change] = {}  # by the last round, and good until main moves
        self._rest, self._next_look, self._last_step, self._errors = _SHORTEST_REST, 0.0, "", 0
        self._sign_of_life, self._sign_seen_at = 0, 0.0

    def tasks(self) -> list[Task]:
        return self.repository.store.read(git_work.queue)

    def follow(self, task: Task, wait: Duration | None) -> Task:
        """Work until this submission has left the queue, and return its task as it is then."""
        patience, deadline = inf if wait is None else to_seconds(wait, "wait"), inf
        has_moved: bool | None = True
        while True:
            now = self.repository.store.read(partial(require, task_id=task.task_id))
            if not git_work.is_same_landing(now, task):
                return now
            reason = git_work.waiting_reason(now)
            deadline = min(deadline, time.monotonic() + patience) if reason else inf
            if time.monotonic() >= deadline:
                raise LandingWaits(str(reason))
            if not has_moved:
                self._tell(now.progress.message if now.progress else "")
                self.rest(deadline - time.monotonic())
            has_moved = self.work()

    def work(self) -> bool | None:
        """Do one round. Returns whether it got anywhere, or None if another process is at work."""
        self.pause()
        with self.repository.open_lock("turn") as turn:
            has_moved = self._round() if self._takes(turn) else None
        self._has_read_settings = False
        longest = _LONGEST_REMOTE_REST if self.repository.value("swarm.remote") else _LONGEST_REST
        self._rest = min(2 * self._rest, longest) if has_moved is False else _SHORTEST_REST
        return has_moved

    def rest(self, most: float = inf) -> None:
        """Sleep, longer after each round that got nowhere, but only until the queue changes."""

        def submissions() -> list[object]:
            return list(map(git_work.submission, self.tasks()))

        until, before = time.monotonic() + min(self._rest, most), submissions()
        while time.monotonic() < until and submissions() == before:
            self.pause()
            time.sleep(min(self._rest, LOOK_SECONDS))

    def pause(self, checked: Sequence[Task] = ()) -> None:
        if self._stopped and self._stopped():
            raise ClaimLost("this was stopped before the work landed; it stays in the queue")
        if checked and time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + LOOK_SECONDS
            (self.repository.state_dir / "turn.lock").touch()
            if not self.repository.store.read(lambda view: git_work.are_queued(view, checked)):
                raise _Withdrawn

    def show(self, tasks: Sequence[Task], step: str, is_stuck: bool = False) -> None:
        """Put what the landing is doing into the tasks' progress."""
        self.repository.store.write(lambda txn: landing.show(txn, tasks, step, is_stuck))
        self._tell(step)

    def _takes(self, turn: IO[bytes]) -> bool:
        if (sign := os.fstat(turn.fileno()).st_mtime_ns) != self._sign_of_life:
            self._sign_of_life, self._sign_seen_at = sign, time.monotonic()
        if is_ours := try_lock(turn) or time.monotonic() - self._sign_seen_at > _SILENT_SECONDS:
            (self.repository.state_dir / "turn.lock").touch()
        return is_ours

    def _round(self) -> bool:
        try:
            if not (self._has_read_settings and self.repository.is_confirmed()):
                self.repository = repository_of(self.repository.board)
            if not (repository := self.repository).is_confirmed():
                raise InvalidState(
                    "the landing's settings were changed without `swarm init`; read `git config "
                    "--get-regexp ^swarm`, and confirm them with `swarm init`"
                )
            # Work that is being handed in at this moment would otherwise need a check of its own.
            deadline = time.monotonic() + _GATHERING_SECONDS
            with repository.open_lock("arrivals") as arrivals:
                while not try_lock(arrivals) and time.monotonic() < deadline:
                    self.pause()
                    time.sleep(_SHORTEST_REST)
            repository.fetch()
            with repository.locked(self.pause):
                main_branch.settle(repository)
            has_moved, self._errors = _Round(self).run(), 0
            return has_moved
        except _Withdrawn:
            return True
        except LandingWaits as obstacle:
            self.show(self.tasks(), f"{git_work.WAITS} {obstacle}")
        except (GitError, InvalidState, OSError) as error:
            self._errors += 1
            why = f"{git_work.WAITS} because of an error: {error}"
            self.show(self.tasks(), why, is_stuck=self._errors >= _ERRORS_IN_A_ROW)
        return False

    def _tell(self, step: str) -> None:
        if self._on_step and step != self._last_step:
            self._on_step(step)
        self._last_step = step


class _Change(NamedTuple):
    """A task in the queue, and what it must pass."""

    task: Task
    commit: str
    tree: str  # main's with this change, and in a stack also with those before it
    commands: list[str]
    edited_tests: list[str]
    review_reason: str | None  # None if it needs no review; it may be empty


class _Round:
    """One round. Each method that returns a bool says whether it got anywhere."""

    def __init__(self, queue: Queue) -> None:
        self._queue, self._repository = queue, (repository := queue.repository)
        self._git, self._settings = repository.git, repository.settings
        self._main, self._verdicts = repository.main_commit(), _Verdicts(repository)
        self._main_tree = self._git.read_commit(self._main).tree

    def run(self) -> bool:
        main_branch.hold_dropped(self._repository, self._main)
        # What will wait for review must not help the others to pass, so it is stacked apart.
        groups: dict[bool, list[_Change]] = {}
        known, self._queue.examined = self._queue.examined, {}
        for task in (tasks := self._queue.tasks()):
            key = self._main, self._repository.gate_digest, task.task_id, git_work.submission(task)
            if (change := known.get(key) or self._examine(task)) is None:
                return True
            self._queue.examined[key] = change
            lands = change.review_reason is None
            # One that is alone holds up no other, and `advance` finds its obstacle.
            may_hold_up = len(tasks) > 1 or git_work.waiting_reason(task)
            if lands and may_hold_up and (why := self._obstacle_to(change)):
                self._queue.show([task], f"{git_work.WAITS} {why}")
            else:
                groups.setdefault(lands, []).append(change)
        return any(self._work_on(group[:_MOST_AT_ONCE]) for group in groups.values())

    @cached_property
    def _protection(self) -> gate.Protection:
        return gate.Protection(self._repository, self._main)

    @cached_property
    def _uncommitted(self) -> dict[Git, list[str]]:
        """With a remote no checkout is in the way: one that cannot follow stays behind."""
        checkouts = [] if self._settings.remote else main_checkout.find(self._repository)
        return {git: git.uncommitted_paths() for git in checkouts}

    def _obstacle_to(self, change: _Change) -> str | None:
        changed = self._git.differences(self._main, change.tree)
        for git, paths in self._uncommitted.items():
            if why := main_checkout.obstacle(git, changed, paths):
                return why
        return None

    def _examine(self, task: Task) -> _Change | None:
        """The task's change on today's main. None if that has settled the task without a check."""
        repository, settings, review = self._repository, self._settings, task.review
        assert review
        try:
            if not self._git.find_commit(review.commit):
                raise CheckFailed(f"its commit {review.commit} is gone; hand it in again")
            tree = applied(repository, review.commit, self._main)
        except LandingRefused as refusal:
            self._refuse(task, refusal)
            return None
        if tree == self._main_tree:
            main_branch.acknowledge(repository, task, self._queue.pause)
            return None
        worktree, commands = worktrees.current(repository, name_of(task)), [settings.verify]
        if worktree and worktree.assignment.run_commands:
            commands += gate.plan_commands(task.description)
        if review.approved_by:
            return _Change(task, review.commit, tree, commands, [], None)
        reason, tests = self._protection.examine(tree)
        if paths := changes.brought_back(repository, name_of(task), self._main_tree, tree):
            doubt = f"it may bring back what {settings.branch} has dropped, in {name_some(paths)}"
            reason = f"{doubt}; {reason}" if reason else doubt
        if reason or review.is_asked_for or settings.review:
            return _Change(task, review.commit, tree, commands, [], reason)
        return _Change(task, review.commit, tree, commands, tests, None)

    def _work_on(self, group: list[_Change]) -> bool:
        stack = group[:1]
        for change in group[1:]:
            tree, conflicts = changes.apply(self._git, change.commit, stack[-1].tree)
            if not conflicts and tree != stack[-1].tree:  # else it waits to see what lands
                stack.append(change._replace(tree=tree))
        sizes = range(1, len(stack) + 1)
        failing = next((size for size in sizes if self._has_failed(stack[:size])), None)
        if failing == 1:
            return self._judge(group, stack)
        self._try(stack[: failing // 2] if failing else stack)
        return True

    def _judge(self, group: list[_Change], stack: list[_Change]) -> bool:
        """The first change fails alone. Decide whether that is its own fault or main's."""
        branch, verify, verdicts = self._settings.branch, [self._settings.verify], self._verdicts
        for change in group:
            if verdict := verdicts.get(_failure_key([change], has_old_tests=True)):
                why = f"it fails with {branch}'s copies of {name_some(change.edited_tests)}"
                self._ask_review(change.task, why, f"{why}: {verdict.failure}")
                return True
        own = verdicts.get(_failure_key(group[:1], has_old_tests=False))
        assert own
        main = verdicts.get(key := (self._main_tree, self._settings.setup, verify))
        oldest_failure = max(self._queue.began, time.time() - _RECHECK_MAIN_SECONDS)
        if main is None or main.at < (oldest_failure if main.failure else own.at):
            failure = self._check(self._main, verify, group[:1], f" ({branch} by itself)")
            if main and main.failure and not failure:
                verdicts.forget_failures()  # they say nothing of the changes
            verdicts.put(key, failure)
        elif main.failure is None:
            why = f"with this change on the newest {branch}, {own.failure}"
            self._refuse(group[0].task, CheckFailed(why))
            verdicts.forget_failures()
        elif untried := [s for s in (*([c] for c in group), stack) if not self._has_failed(s)]:
            self._try(untried[0])  # it may be what mends main
        else:
            why = f"for {branch} to be mended, since it fails the check by itself: {main.failure}"
            self._queue.show(
                [each.task for each in group], f"{git_work.WAITS} {why}", is_stuck=True
            )
            return False
        return True

    def _has_failed(self, stack: list[_Change]) -> bool:
        return any(self._verdicts.get(_failure_key(stack, old)) for old in (False, True))

    def _try(self, stack: list[_Change]) -> None:
        """Check a stack. If it passes, land it or hold it for review."""
        git, commits = self._git, self._commits(stack)
        trials = {False: (stack[-1].tree, _commands(stack))}
        if tests := _edited_tests(stack):
            old_tests = changes.restored(git, stack[-1].tree, self._main, tests)
            trials[True] = old_tests, [self._settings.verify]
        for has_old_tests, (tree, commands) in trials.items():
            known = self._verdicts.get(key := (tree, self._settings.setup, commands))
            if known and not known.failure:
                continue
            commit = git.commit(tree, commits[-1:], "Old tests") if has_old_tests else commits[-1]
            remark = " (with the tests as they were)" if has_old_tests else ""
            if failure := self._check(commit, commands, stack, remark):
                self._verdicts.put(_failure_key(stack, has_old_tests), failure)
                return
            self._verdicts.put(key, None)
        if stack[0].review_reason is None:
            landed = [(change.task, commit) for change, commit in zip(stack, commits, strict=True)]
            main_branch.advance(self._repository, self._main, landed, self._queue.pause)
        else:
            for change in stack:
                self._ask_review(change.task, change.review_reason, None)

    def _commits(self, stack: list[_Change]) -> list[str]:
        """One commit for each change, as it would be on main."""
        git, commits = self._git, [self._main]
        signs = stack[0].review_reason is None and self._repository.is_on("commit.gpgsign")
        for change in stack:
            approver = change.task.review.approved_by if change.task.review else None
            handed_in, parents = git.read_commit(change.commit), commits[-1:]
            if handed_in.parents == parents and not (approver or signs):
                commits.append(handed_in.id)
            else:
                message = gate.with_trailers(git, handed_in.message, Approved_By=approver)
                commits.append(
                    git.commit(change.tree, parents, message, *(["-S"] if signs else []))
                )
        return commits[1:]

    def _check(
        self, commit: str, commands: list[str], stack: list[_Change], remark: str
    ) -> str | None:
        def report(step: str) -> None:
            together = f" ({len(tasks)} changes together)" if len(tasks) > 1 else ""
            self._queue.show(tasks, f"{step}{together}{remark}")

        tasks = [change.task for change in stack]
        pause = partial(self._queue.pause, tasks)
        return checks.check(self._repository, commit, commands, pause, report)

    def _refuse(self, task: Task, refusal: LandingRefused) -> None:
        self._repository.store.write(lambda txn: landing.refuse(txn, task, refusal))

    def _ask_review(self, task: Task, why: str | None, note: str | None) -> None:
        self._repository.store.write(lambda txn: landing.ask_review(txn, task, why, note))


def _commands(stack: list[_Change]) -> list[str]:
    return list(dict.fromkeys(command for change in stack for command in change.commands))


def _edited_tests(stack: list[_Change]) -> list[str]:
    return sorted({path for change in stack for path in change.edited_tests})


def _failure_key(stack: list[_Change], has_old_tests: bool) -> object:
    """What a stack's failure is remembered by. Work that is handed in again is checked again."""
    tests = _edited_tests(stack) if has_old_tests else None
    return stack[-1].tree, _commands(stack), tests, git_work.submission(stack[-1].task)


class _Verdict(NamedTuple):
    at: float
    failure: str | None


class _Verdicts:
    """What the latest checks have shown. They outlast a kill, and all processes share them."""

    def __init__(self, repository: Repository) -> None:
        self._path = repository.state_dir / "verdicts.json"
        self._all: dict[str, _Verdict] = {}
        with suppress(FileNotFoundError, ValueError):  # they only save work
            self._all = {k: _Verdict(*v) for k, v in json.loads(self._path.read_bytes()).items()}

    def get(self, key: object) -> _Verdict | None:
        return self._all.get(digest(key))

    def put(self, key: object, failure: str | None) -> None:
        self._all.pop(digest(key), None)
        self._all[digest(key)] = _Verdict(time.time(), failure)
        self._path.write_text(json.dumps(dict(list(self._all.items())[-_VERDICTS_KEPT:])))

    def forget_failures(self) -> None:
        self._all = {key: verdict for key, verdict in self._all.items() if not verdict.failure}
        self._path.write_text(json.dumps(self._all))
