"""The queue of changes that wait to land. One task's trouble does not hold up the others.

Any process may work on it, one *round* at a time. A round stacks the waiting changes on main, in
order, and checks them together. If that fails, later rounds check the first half of the shortest
stack that is known to fail, and land what passes, until one change fails alone. That change is
charged only if main passes by itself. A round keeps nothing but the checks' verdicts, so after a
kill any process goes on from there.
"""

import select
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from math import inf
from typing import Any, NamedTuple, cast

from swarm._operations import landing
from swarm._queries import git_work
from swarm._queries.finding import require
from swarm._util.validation import Duration, to_seconds
from swarm.errors import ClaimLost, InvalidState, SwarmError
from swarm.landing import changes, checks, gate, main_branch, main_checkout, worktrees
from swarm.landing.checks import Failure, Verdicts
from swarm.landing.configuring import require_unaltered
from swarm.landing.errors import CheckFailed, GitError, LandingRefused, LandingWaits, MergeConflict
from swarm.landing.git import name_some
from swarm.landing.lease import LOOK_SECONDS, name_of
from swarm.landing.locks import Turn
from swarm.landing.repository import Repository, repository_of
from swarm.task import Task
from swarm.task_board import TaskBoard, store_of

_MOST_AT_ONCE = 64
_ERRORS_IN_A_ROW = 6  # after which an error is not taken for a passing one
_POLL_SECONDS = 0.05
_LONGEST_REST, _LONGEST_REMOTE_REST = 2.0, 30.0
_RECHECK_MAIN_SECONDS = 300.0  # its failure may lie in something else, such as a server


class _Withdrawn(Exception):
    """A change that is being checked has left the queue."""


def run_queue(
    board: TaskBoard,
    *,
    stopped: Callable[[], bool] | None = None,
    on_step: Callable[[str], object] | None = None,
) -> list[Task]:
    """Land all that can land now, and return the tasks that are left waiting in the queue.

    `stopped` and `on_step` are as for `land`.
    """
    queue = Queue(board, stopped, on_step)
    while tasks := queue.tasks():
        has_moved = queue.work()
        if has_moved is None:
            queue.rest()
        elif not has_moved:
            return queue.tasks()
    return tasks


def remarks(board: TaskBoard) -> list[str]:
    """What a person should know of landing, beside what the tasks themselves say."""
    try:
        repository = repository_of(board)
        found = [main_branch.behind(repository)]
    except (InvalidState, GitError) as error:
        return [str(error)]
    first = next((task.review for task in store_of(board).read(git_work.queue)), None)
    if first and Turn(repository.state_dir).is_neglected(since=first.at or 0.0):
        found.append("work waits to land, and no process is landing it; run `swarm land`")
    return list(filter(None, found))


def serve() -> None:
    """A worker's process for landing: work on the queue until stdin ends or has anything to read.

    Its arguments are the board's path and durability.
    """

    def stopped() -> bool:
        return bool(select.select([sys.stdin], [], [], 0)[0])

    try:
        with TaskBoard(sys.argv[1], durability=cast(Any, sys.argv[2])) as board:
            queue, watcher = Queue(board, stopped), store_of(board).watch(b"")
            while True:
                if not queue.tasks():
                    while not watcher.wait(LOOK_SECONDS):
                        queue.pause()
                    queue.pause()
                elif not queue.work():
                    queue.rest()
    except ClaimLost:
        pass
    except SwarmError as error:
        sys.exit(f"swarm: cannot land: {error}")


def refusal_of(task: Task) -> LandingRefused:
    """Why the queue has just given this task back, in whichever process."""
    notes = (note.text for note in reversed(task.notes) if note.text.startswith(landing.REFUSED))
    text = next(notes, "").removeprefix(landing.REFUSED)
    return (MergeConflict if text.startswith(landing.CONFLICT) else CheckFailed)(text)


class Queue:
    """One process's work on the queue."""

    def __init__(
        self,
        board: TaskBoard,
        stopped: Callable[[], bool] | None = None,
        on_step: Callable[[str], object] | None = None,
    ) -> None:
        self.board, self._store, self._stopped = board, store_of(board), stopped
        self.on_step: Callable[[str], object] = on_step or (lambda step: None)
        self.began = time.time()
        self._repository = repository_of(board)
        self._turn = Turn(self._repository.state_dir)
        self._rest, self._next_look, self._last_step = _POLL_SECONDS, 0.0, ""
        self._errors = 0
        self.examined: dict[object, _Change] = {}  # by the last round, and good until main moves

    def tasks(self) -> list[Task]:
        return self._store.read(git_work.queue)

    def follow(self, task: Task, wait: Duration | None) -> Task:
        """Work until this submission has left the queue, and return its task as it is then."""
        patience, deadline = inf if wait is None else to_seconds(wait, "wait"), inf
        has_moved: bool | None = True
        while True:
            now = self._store.read(partial(require, task_id=task.task_id))
            if not git_work.is_same_landing(now, task):
                return now
            if reason := git_work.waiting_reason(now):
                deadline = min(deadline, time.monotonic() + patience)
                if time.monotonic() >= deadline:
                    raise LandingWaits(reason)
            else:
                deadline = inf
            if not has_moved:
                self._tell(now.progress.message if now.progress else "")
                self.rest(deadline - time.monotonic())
            has_moved = self.work()

    def work(self) -> bool | None:
        """Do one round. Returns whether it got anywhere, or None if another process is at work."""
        self.pause()
        with self._turn.taken() as is_ours:
            if not is_ours:
                self._rest = _POLL_SECONDS
                return None
            try:
                self._repository = repository = repository_of(self.board)
                require_unaltered(self.board, repository)
                repository.fetch()
                with repository.locked(self.pause):
                    main_branch.settle(self.board, repository)
                has_moved = _Round(self, repository).run()
                self._errors = 0
            except _Withdrawn:
                has_moved = True
            except LandingWaits as obstacle:
                has_moved = self.show_waiting(self.tasks(), str(obstacle))
            except (GitError, InvalidState, OSError) as error:
                self._errors += 1
                why, is_stuck = f"because of an error: {error}", self._errors >= _ERRORS_IN_A_ROW
                has_moved = self.show_waiting(self.tasks(), why, is_stuck)
        is_remote = self._repository.value("swarm.remote")
        longest = _LONGEST_REMOTE_REST if is_remote else _LONGEST_REST
        self._rest = _POLL_SECONDS if has_moved else min(2 * self._rest, longest)
        return has_moved

    def rest(self, most: float = inf) -> None:
        """Sleep, longer after each round that got nowhere, but only until the queue changes."""
        until, before = time.monotonic() + min(self._rest, most), self._submissions()
        while time.monotonic() < until and self._submissions() == before:
            self.pause()
            time.sleep(min(self._rest, LOOK_SECONDS))

    def pause(self, checked: Sequence[Task] = ()) -> None:
        if self._stopped and self._stopped():
            raise ClaimLost("this was stopped before the work landed; it stays in the queue")
        if checked and time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + LOOK_SECONDS
            self._turn.show_life()
            if not self._store.read(lambda view: git_work.are_queued(view, checked)):
                raise _Withdrawn

    def show(self, tasks: Sequence[Task], step: str, is_stuck: bool = False) -> None:
        """Put what the landing is doing into the tasks' progress."""
        self._store.write(lambda txn: landing.show(txn, tasks, step, is_stuck))
        self._tell(step)

    def show_waiting(self, tasks: Sequence[Task], why: str, is_stuck: bool = False) -> bool:
        self.show(tasks, f"{git_work.WAITS} {why}", is_stuck)
        return False

    def _tell(self, step: str) -> None:
        if step != self._last_step:
            self._last_step = step
            self.on_step(step)

    def _submissions(self) -> list[object]:
        return list(map(_submission, self.tasks()))


def _submission(task: Task) -> object:
    return task.review and (task.review.commit, task.review.at)


@dataclass(frozen=True)
class _Change:
    """A task in the queue, and what it must pass. `tree` is main's with this change alone."""

    task: Task
    commit: str
    tree: str
    commands: list[str]
    edited_tests: list[str]
    review_reason: str | None  # None if it needs no review; it may be empty


class _Stack(NamedTuple):
    """Changes on top of main, and the tree after each."""

    changes: list[_Change]
    trees: list[str]

    def first(self, count: int) -> "_Stack":
        return _Stack(self.changes[:count], self.trees[:count])

    @property
    def tasks(self) -> list[Task]:
        return [change.task for change in self.changes]

    @property
    def commands(self) -> list[str]:
        return list(dict.fromkeys(each for change in self.changes for each in change.commands))

    @property
    def edited_tests(self) -> list[str]:
        return sorted({path for change in self.changes for path in change.edited_tests})

    def question(self, with_old_tests: bool) -> object:
        """What its failure is remembered by. Work that is handed in again is checked again."""
        tests = self.edited_tests if with_old_tests else None
        return self.trees[-1], self.commands, tests, _submission(self.changes[-1].task)


class _Round:
    """Each method that returns a bool says whether it got anywhere."""

    def __init__(self, queue: Queue, repository: Repository) -> None:
        self._queue, self._repository, self._git = queue, repository, repository.git
        self._store, self._verdicts = store_of(queue.board), Verdicts(repository)
        self._branch, self._verify = repository.settings.branch, repository.settings.verify
        self._main = repository.main_commit()
        self._main_tree = self._git.tree_of(self._main)
        self._protection = cache(partial(gate.Protection, repository, self._main))
        self._obstacle = cache(partial(main_checkout.Obstacles, repository))

    def run(self) -> bool:
        # What will wait for review must not help the others to pass, so it is stacked apart.
        groups: dict[bool, list[_Change]] = {}
        known, self._queue.examined = self._queue.examined, {}
        for task in self._queue.tasks():
            key = self._main, self._repository.gate_digest, task.task_id, _submission(task)
            if (change := known.get(key) or self._examine(task)) is None:
                return True
            self._queue.examined[key] = change
            lands = change.review_reason is None
            if lands and (why := self._obstacle().to(self._main, change.tree)):
                self._queue.show_waiting([task], why)
            elif len(group := groups.setdefault(lands, [])) < _MOST_AT_ONCE:
                group.append(change)
        return any(self._work_on(group) for group in groups.values())

    def _examine(self, task: Task) -> _Change | None:
        """The task's change on today's main. None if that has settled the task without a check."""
        git, repository, review = self._git, self._repository, task.review
        assert review
        if not git.resolve(f"{review.commit}^{{commit}}"):
            self._refuse(task, CheckFailed(f"its commit {review.commit} is gone; hand it in again"))
            return None
        tree, conflicts = changes.apply(git, review.commit, self._main_tree)
        if conflicts:
            text = f"{landing.CONFLICT} {self._branch} in {name_some(conflicts)}"
            self._refuse(task, MergeConflict(text))
            return None
        if tree == self._main_tree:
            main_branch.acknowledge(self._queue.board, repository, task, self._queue.pause)
            return None
        worktree = worktrees.current(repository, name_of(task))
        commands = [self._verify]
        if worktree and worktree.assignment.run_commands:
            commands += gate.plan_commands(task.description)
        if review.approved_by:
            return _Change(task, review.commit, tree, commands, [], None)
        reason, tests = self._protection().examine(tree)
        if not (reason or review.is_asked_for or repository.settings.review):
            return _Change(task, review.commit, tree, commands, tests, None)
        return _Change(task, review.commit, tree, commands, [], reason)

    def _work_on(self, group: list[_Change]) -> bool:
        stack = _Stack([group[0]], [group[0].tree])
        for change in group[1:]:
            tree, conflicts = changes.apply(self._git, change.commit, stack.trees[-1])
            if not conflicts and tree != stack.trees[-1]:  # else it waits to see what lands
                stack.changes.append(change)
                stack.trees.append(tree)
        sizes = range(1, len(stack.changes) + 1)
        failing = next((size for size in sizes if self._has_failed(stack.first(size))), None)
        if failing == 1:
            return self._judge(group, stack)
        self._try(stack.first(failing // 2) if failing else stack)
        return True

    def _judge(self, group: list[_Change], whole: _Stack) -> bool:
        """The first change fails alone. Decide whether that is its own fault or main's."""
        alone = [_Stack([change], [change.tree]) for change in group]
        for stack in alone:
            if (verdict := self._verdicts.get(stack.question(True))) and verdict.failure:
                tests = f"{self._branch}'s copies of {name_some(stack.edited_tests)}"
                self._ask_review(stack.changes, f"it fails with {tests}", verdict.failure)
                return True
        own = self._verdicts.get(alone[0].question(False))
        assert own and own.failure
        question = self._passed_question(self._main_tree, [self._verify])
        main = self._verdicts.get(question)
        oldest_failure = max(self._queue.began, time.time() - _RECHECK_MAIN_SECONDS)
        if main is None or main.at < (oldest_failure if main.failure else own.at):
            remark = f" ({self._branch} by itself)"
            failure = self._check(self._main, [self._verify], alone[0].tasks, remark)
            if main and main.failure and not failure:
                self._verdicts.forget_failures()  # they say nothing of the changes
            self._verdicts.put(question, failure)
            return True
        if main.failure is None:
            where = f" on this change together with the newest {self._branch}"
            self._refuse(group[0].task, CheckFailed(own.failure.describe(where)))
            self._verdicts.forget_failures()
            return True
        if untried := next((each for each in (*alone, whole) if not self._has_failed(each)), None):
            self._try(untried)  # it may be what mends main
            return True
        why = f"for {self._branch} to be mended, since it fails the check by itself: "
        tasks = [change.task for change in group]
        return self._queue.show_waiting(tasks, why + main.failure.describe(), is_stuck=True)

    def _has_failed(self, stack: _Stack) -> bool:
        return any(self._verdicts.get(stack.question(old_tests)) for old_tests in (False, True))

    def _try(self, stack: _Stack) -> None:
        """Check a stack. If it passes, land it or hold it for review."""
        git, commits = self._git, self._commits(stack)
        trials = {False: (stack.trees[-1], stack.commands)}
        if tests := stack.edited_tests:
            old_tests = changes.restored(git, stack.trees[-1], self._main, tests)
            trials[True] = old_tests, [self._verify]
        for has_old_tests, (tree, commands) in trials.items():
            question = self._passed_question(tree, commands)
            if (known := self._verdicts.get(question)) and not known.failure:
                continue
            commit = git.commit(tree, commits[-1:], "Old tests") if has_old_tests else commits[-1]
            remark = " (with the tests as they were)" if has_old_tests else ""
            if failure := self._check(commit, commands, stack.tasks, remark):
                self._verdicts.put(stack.question(has_old_tests), failure)
                return
            self._verdicts.put(question, None)
        if stack.changes[0].review_reason is None:
            landed = list(zip(stack.tasks, commits, strict=True))
            board, pause = self._queue.board, self._queue.pause
            main_branch.advance(board, self._repository, self._main, landed, pause)
        else:
            self._ask_review(stack.changes)

    def _commits(self, stack: _Stack) -> list[str]:
        """One commit for each change, as it would be on main."""
        git, commits = self._git, [self._main]
        options = gate.signing(git) if stack.changes[0].review_reason is None else []
        for change, tree in zip(stack.changes, stack.trees, strict=True):
            approver = change.task.review.approved_by if change.task.review else None
            message = gate.with_trailers(git, git.message_of(change.commit), Approved_By=approver)
            commits.append(git.commit(tree, commits[-1:], message, *options))
        return commits[1:]

    def _passed_question(self, tree: str, commands: list[str]) -> object:
        return tree, self._repository.settings.setup, commands

    def _check(
        self, commit: str, commands: list[str], tasks: list[Task], remark: str
    ) -> Failure | None:
        def report(step: str) -> None:
            together = f" ({len(tasks)} changes together)" if len(tasks) > 1 else ""
            self._queue.show(tasks, f"{step}{together}{remark}")

        pause = partial(self._queue.pause, tasks)
        return checks.check(self._repository, commit, commands, pause, report)

    def _refuse(self, task: Task, refusal: LandingRefused) -> None:
        self._store.write(lambda txn: landing.refuse(txn, task, refusal))

    def _ask_review(
        self, group: list[_Change], reason: str | None = None, failure: Failure | None = None
    ) -> None:
        for change in group:
            why = reason or change.review_reason
            note = f"{why}: {failure.describe()}" if failure else None
            self._store.write(partial(landing.ask_review, task=change.task, why=why, note=note))
