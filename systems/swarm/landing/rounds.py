"""One round of work on the queue, in which one task's trouble does not hold up the others.

A round stacks the waiting changes on main, in order, and checks them together. If that fails, later
rounds check the first half of the shortest stack that is known to fail, and land what passes, until
one change fails alone. That change is charged only if main passes by itself. A round keeps nothing
but the checks' verdicts, so after a kill any process goes on from there.
"""

import time
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

from swarm._operations import landing
from swarm._queries import git_work
from swarm.landing import changes, checks, gate, main_branch, main_checkout, worktrees
from swarm.landing.checks import Failure, Verdicts
from swarm.landing.errors import CheckFailed, LandingRefused, MergeConflict
from swarm.landing.git import name_some
from swarm.landing.lease import name_of
from swarm.landing.repository import Repository
from swarm.task import Task
from swarm.task_board import store_of

if TYPE_CHECKING:
    from swarm.landing.queue import Queue

_MOST_AT_ONCE = 64
_RECHECK_MAIN_SECONDS = 300.0  # its failure may lie in something else, such as a server


@dataclass(frozen=True)
class Change:
    """A task in the queue, and what it must pass. `tree` is main's with this change alone."""

    task: Task
    commit: str
    tree: str
    commands: list[str]
    edited_tests: list[str]
    review_reason: str | None  # None if it needs no review; it may be empty


class Stack(NamedTuple):
    """Changes on top of main, and the tree after each."""

    changes: list[Change]
    trees: list[str]

    def first(self, count: int) -> "Stack":
        return Stack(self.changes[:count], self.trees[:count])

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
        return self.trees[-1], self.commands, tests, git_work.submission(self.changes[-1].task)


class Round:
    """Each method that returns a bool says whether it got anywhere."""

    def __init__(self, queue: "Queue", repository: Repository) -> None:
        self._queue, self._repository, self._git = queue, repository, repository.git
        self._store, self._verdicts = store_of(queue.board), Verdicts(repository)
        self._branch, self._verify = repository.settings.branch, repository.settings.verify
        self._main = repository.main_commit()
        self._main_tree = self._git.tree_of(self._main)
        self._protection = cache(partial(gate.Protection, repository, self._main))
        self._obstacle = cache(partial(main_checkout.Obstacles, repository))

    def run(self) -> bool:
        # What will wait for review must not help the others to pass, so it is stacked apart.
        groups: dict[bool, list[Change]] = {}
        known, self._queue.examined = self._queue.examined, {}
        for task in self._queue.tasks():
            key = self._main, self._repository.gate_digest, task.task_id, git_work.submission(task)
            if (change := known.get(key) or self._examine(task)) is None:
                return True
            self._queue.examined[key] = change
            lands = change.review_reason is None
            if lands and (why := self._obstacle().to(self._main, change.tree)):
                self._queue.show_waiting([task], why)
            elif len(group := groups.setdefault(lands, [])) < _MOST_AT_ONCE:
                group.append(change)
        return any(self._work_on(group) for group in groups.values())

    def _examine(self, task: Task) -> Change | None:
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
            return Change(task, review.commit, tree, commands, [], None)
        reason, tests = self._protection().examine(tree)
        if paths := changes.brought_back(repository, name_of(task), self._main_tree, tree):
            doubt = f"it may bring back what {self._branch} has dropped, in {name_some(paths)}"
            reason = f"{doubt}; {reason}" if reason else doubt
        if reason or review.is_asked_for or repository.settings.review:
            return Change(task, review.commit, tree, commands, [], reason)
        return Change(task, review.commit, tree, commands, tests, None)

    def _work_on(self, group: list[Change]) -> bool:
        stack = Stack([group[0]], [group[0].tree])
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

    def _judge(self, group: list[Change], whole: Stack) -> bool:
        """The first change fails alone. Decide whether that is its own fault or main's."""
        alone = [Stack([change], [change.tree]) for change in group]
        for stack in alone:
            if (verdict := self._verdicts.get(stack.question(True))) and verdict.failure:
                tests = f"{self._branch}'s copies of {name_some(stack.edited_tests)}"
                self._ask_review(stack.tasks[0], f"it fails with {tests}", verdict.failure)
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

    def _has_failed(self, stack: Stack) -> bool:
        return any(self._verdicts.get(stack.question(old_tests)) for old_tests in (False, True))

    def _try(self, stack: Stack) -> None:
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
            for change in stack.changes:
                self._ask_review(change.task, change.review_reason)

    def _commits(self, stack: Stack) -> list[str]:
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

    def _ask_review(self, task: Task, why: str | None, failure: Failure | None = None) -> None:
        note = f"{why}: {failure.describe()}" if failure else None
        self._store.write(lambda txn: landing.ask_review(txn, task, why, note))
