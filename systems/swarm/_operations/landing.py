"""The board's side of landing. Nothing here runs git.

Work that is handed in stays on its task, as `review`, and the task is IN_PROGRESS until the queue
has decided. An operation that is given a queued task does nothing if that submission has since been
withdrawn or replaced.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from swarm._operations import governing, holding, posting, steering
from swarm._operations.governing import Approver
from swarm._operations.holding import Failure, Ticket
from swarm._queries import git_work
from swarm._rules import transitions
from swarm._rules.titles import title
from swarm._storage import Filter, Store, Transaction, View
from swarm._util.validation import check_size, storable
from swarm.errors import ClaimLost, InvalidState, SwarmError
from swarm.task import RUNNING, WAITING, Progress, Review, Task, TaskStatus, dump, evolve, new_id

REFUSED = "did not land: "  # begins the note on work that the queue gave back
UNCHANGED = "it changed nothing"  # begins the question of a task that is held for that
_SENT_BACK = "sent back: "  # begins a reviewer's note; such work comes back for review
_QUEUED = Progress(message="waiting for its turn to land")
_ROOM_FOR_NOTES = 1 << 16
_TITLE_LENGTH = 400


class Landed(NamedTuple):
    """A task's change is on main: as `commit`, or with None because main had it already."""

    task_id: str
    branch: str
    commit: str | None
    summary: str
    kept_worktree: str | None
    result: Any = None  # as it is to be stored, if version 0.2.0 began this landing


def claimed(view: View, ticket: Ticket) -> Task:
    """The task, if the ticket is its claim. Raises ClaimLost."""
    if task := holding.held(view, ticket):
        return task
    raise ClaimLost(
        f"the claim on {ticket.task_id!r} has ended; its work is kept for the next holder"
    )


def place(txn: Transaction, ticket: Ticket, branch: str | None, worktree: str | None) -> Task:
    return txn.put(evolve(claimed(txn, ticket), branch=branch, worktree=worktree), "update")


def hand_in(txn: Transaction, ticket: Ticket, review: Review, keeps_claim: bool) -> Task:
    """Queue the work. Handing in the same commit again keeps its place in the queue."""
    task = claimed(txn, ticket)
    earlier = task.review
    at = earlier.at if earlier and earlier.commit == review.commit else txn.now
    review = review.model_copy(update={"at": at, "run_id": (earlier or task).run_id})
    review.is_asked_for |= any(note.text.startswith(_SENT_BACK) for note in task.notes)
    task = evolve(transitions.hand_in(task, review, keeps_claim), progress=_QUEUED)
    # Once main has moved the task must complete, so a result too large is refused now.
    check_size(dump(task) + bytes(_ROOM_FOR_NOTES), "the task with its result")
    return txn.put(task, "submit")


def end_unchanged(
    txn: Transaction, ticket: Ticket, result: Any, question: str | None, kept: str | None
) -> Task:
    """Hold a task that changed nothing with a question, or with None complete it."""
    task = evolve(claimed(txn, ticket), branch=None, worktree=kept, review=None)
    task = _noting_kept(task, txn, kept)
    if question is not None:
        held = transitions.hold(task, txn.now, storable(question, transitions.MAX_ERROR_LENGTH))
        assert held
        return txn.put(held, "hold")
    governing.record_task_outcome(txn, task, True)
    return txn.put(transitions.complete(task, txn.now, result), "complete")


def ask_worker(txn: Transaction, ticket: Ticket, result: Any, no_change: bool) -> Task:
    """For a worker's program that may not write to git: have the worker hand in when it ends."""
    task = claimed(txn, ticket)
    txn.put_record(*_request(ticket), {"result": result, "no_change": no_change})
    return task


def let_go(store: Store, ticket: Ticket) -> dict[str, Any]:
    """For a worker whose program has ended. Returns what `ask_worker` has stored, if anything.

    Work that the program's own `done` has left in the queue no longer comes back to this claim.
    """

    def change(txn: Transaction) -> dict[str, Any]:
        if (task := holding.held(txn, ticket)) and task.review:
            txn.put(transitions.hand_in(task, task.review, keeps_claim=False), "submit")
        request = txn.record(*_request(ticket))
        txn.delete_record(*_request(ticket))
        return request or {}

    return store.write(change)


def show(txn: Transaction, tasks: Sequence[Task], step: str, is_stuck: bool = False) -> None:
    """Say how far these landings are. A drain does not wait for one that `is_stuck`."""
    progress = Progress(message=storable(step, transitions.MAX_ERROR_LENGTH))
    for task in tasks:
        if not ((now := _queued(txn, task)) and now.review):
            continue
        if (now.progress, now.review.is_stuck) != (progress, is_stuck):
            review = now.review.model_copy(update={"is_stuck": is_stuck})
            txn.put(evolve(now, progress=progress, review=review), "heartbeat")


def unstick(txn: Transaction) -> None:
    """The cause may be gone, so stuck landings count as under way until they are tried again."""
    show(txn, git_work.stuck(txn), _QUEUED.message)


def refuse(txn: Transaction, task: Task, refusal: SwarmError) -> None:
    """Give the work back: to its holder if that waits, and otherwise to the backlog."""
    if not ((now := _queued(txn, task)) and now.review):
        return
    if now.claim_token:
        txn.put(_noted(transitions.give_back(now, txn.now), txn, f"{REFUSED}{refusal}"), "release")
    elif now.review.reverts:
        cancelled = transitions.cancel(now, txn.now)
        assert cancelled
        txn.put(_noted(cancelled, txn, f"{REFUSED}{refusal}"), "cancel")
    elif now.review.approved_by:  # it passed once, so it is not charged
        txn.put(_noted(transitions.unclaim(now), txn, f"{REFUSED}{refusal}"), "resume")
    else:
        holding.end_failed(txn, evolve(now, review=None, progress=None), Failure.of(refusal))


def ask_review(txn: Transaction, task: Task, why: str | None, note: str | None) -> None:
    if (now := _queued(txn, task)) and now.review:
        reason = "its change has passed the checks and waits for review"
        if why:
            reason = storable(f"its change waits for review: {why}", transitions.MAX_ERROR_LENGTH)
        held = transitions.ask_review(now, txn.now, now.review, reason)
        txn.put(_noted(held, txn, note) if note else held, "hold")


def approve(
    txn: Transaction,
    task_id: str,
    revision: int | None,
    by: Approver,
    reason: str | None,
    upgraded: str | None,
) -> Task | str:
    """Queue reviewed work again. Returns the reason instead if they may not approve it.

    `upgraded` is the change of a review that version 0.2.0 stored, as one commit.
    """
    task, review = _under_review(txn, task_id, revision)
    if git_work.is_inside_claim_on(task):
        by = by._replace(agent=review.agent_id)
    if why := by.refusal(txn, "approve", task_id, review.agent_id, agents_may=True):
        return why
    _audit(txn, "approved", task_id, review, by, reason)
    facts: dict[str, object] = {"approved_by": by.name, "at": txn.now}
    if upgraded:
        facts |= {"commit": upgraded, "tip": review.commit}
    task = transitions.approve_review(task, txn.now, review.model_copy(update=facts))
    if reason:
        task = _noted(task, txn, f"approved: {reason}", by.name)
    return txn.put(evolve(task, progress=_QUEUED), "submit")


def send_back(
    txn: Transaction, task_id: str, revision: int | None, by: Approver, note: str
) -> Task:
    task, review = _under_review(txn, task_id, revision)
    _audit(txn, "rejected", task_id, review, by, note)
    resumed = transitions.resume(task)
    assert resumed
    return txn.put(_noted(resumed, txn, f"{_SENT_BACK}{note}", by.name), "resume")


def begin_flight(txn: Transaction, tasks: Sequence[Task], record: dict[str, Any]) -> bool:
    """Record that main is about to move, if these submissions are all still in the queue."""
    if are_queued := git_work.are_queued(txn, tasks):
        txn.put_record(git_work.COLLECTION, git_work.IN_FLIGHT, record)
    return are_queued


def end_flight(txn: Transaction, outcomes: Sequence[Landed]) -> None:
    txn.delete_record(git_work.COLLECTION, git_work.IN_FLIGHT)
    for landed in outcomes:
        _complete(txn, landed)
    if outcomes:
        unstick(txn)


def _complete(txn: Transaction, landed: Landed) -> None:
    """Whatever became of the task meanwhile, its change is on main."""
    task = txn.task(landed.task_id)
    if task is None or task.status is TaskStatus.COMPLETED:
        return
    review, commit = task.review, landed.commit
    result = review.result if review else None
    stored = git_work.with_commit(result, commit, landed.summary) if commit else result
    if landed.result is not None:
        stored = landed.result
    task = evolve(
        transitions.land(task, txn.now, stored),
        branch=landed.branch if commit else None,
        worktree=landed.kept_worktree,
        review=review and review.model_copy(update={"result": None}),
    )
    if not commit:
        task = _noted(task, txn, "the main branch had its change already")
    task = txn.put(_noting_kept(task, txn, landed.kept_worktree), "complete")
    governing.record_task_outcome(txn, task, True)
    undone = txn.task(review.reverts) if review and review.reverts else None
    if commit:
        totals = landed.summary.rpartition("\n")[2]
        facts = {
            "task_id": task.task_id,
            "commit": commit,
            "title": storable(title(task), _TITLE_LENGTH),
            "agent_id": review.agent_id if review else task.claimed_by,
            "reverts": review and review.reverts,
            **{f"{kind}s": _count(kind, totals) for kind in ("file", "insertion", "deletion")},
        }
        jobs = None, (undone or task).parent_id
        streams = [git_work.landed_stream(job) for job in jobs]
        if undone:
            streams += map(git_work.reverted_stream, jobs)
        txn.publish(streams, facts)
    if review and undone:
        why = f"it was reverted by {review.approved_by}" + (f": {result}" if result else "")
        _hold_undone(txn, undone.task_id, why, review.approved_by)


def hold_dropped(txn: Transaction, commits: dict[str, str]) -> list[str]:
    """Hold each task that is still complete by its commit, which main no longer has."""
    tasks = filter(None, map(txn.task, commits))
    ids = [t.task_id for t in tasks if git_work.landed_commit(t) == commits[t.task_id]]
    for task_id in ids:
        _hold_undone(txn, task_id, f"its commit {commits[task_id]} was taken off main", "swarm")
    return ids


def _hold_undone(txn: Transaction, task_id: str, why: str, by: str | None) -> None:
    if steering.reopen(txn, task_id, steering.Remark(why, "swarm")):
        steering.hold(txn, task_id, f"{why}. Resume it to have it done again, or cancel it", by)


def begin_revert(txn: Transaction, wanted: Task, by: str) -> Task:
    """Post the task that undoes a landing, or take up an earlier one. It is claimed or queued."""
    git_work.refuse_inside_claim(txn, "revert a task")
    task = txn.task(wanted.task_id)
    if task is None:
        posting.post(txn, posting.prepare([wanted]))
        task = txn.task(wanted.task_id)
        assert task
    elif transitions.is_landing(task):
        return task
    elif task.status in RUNNING:
        task = transitions.unclaim(task)
    task = transitions.retry(task) or transitions.resume(task) or transitions.reopen(task) or task
    task = evolve(task, not_before=None, assignee=by)  # no agent is to take it over
    timeout = transitions.DEFAULT_CLAIM_TIMEOUT
    mine = transitions.claim(task, txn.now, by, new_id(), timeout, None, {})
    assert mine
    return txn.put(mine, "claim")


def set_aside(txn: Transaction, task_id: str, by: str, revision: int | None) -> Task:
    """Let a waiting task complete without its unlanded work, which stays on its branch."""
    git_work.refuse_inside_claim(txn, "mark a task done")
    task = steering.as_seen(txn, task_id, revision)
    if git_work.has_unlanded_work(txn, task) and task.status in WAITING:
        task = _noted(task, txn, f"its work on the branch {task.branch} was not landed", by)
        return txn.put(evolve(task, branch=None, review=None), "note")
    return task


def turn_on(txn: Transaction, record: dict[str, Any]) -> None:
    """Tasks from before the board landed get the retries that later ones have."""
    if (former := git_work.enabled(txn)) != record:
        txn.put_record(git_work.COLLECTION, git_work.ENABLED, record)
    if former is None:
        waiting = filter(None, map(txn.task_at, list(txn.rows(Filter(WAITING)))))
        for task in filter(git_work.lacks_retries, waiting):
            txn.put(evolve(task, max_retries=git_work.DEFAULT_RETRIES), "update")


def turn_off(txn: Transaction) -> None:
    for task in git_work.queue(txn):
        steering.hold(txn, task.task_id, f"landing was turned off; its work is on {task.branch}")
    txn.delete_record(git_work.COLLECTION, git_work.ENABLED)


def _request(ticket: Ticket) -> tuple[str, str]:
    return git_work.COLLECTION, f"done-{git_work.claim_digest(ticket.token)}"


def _queued(view: View, task: Task) -> Task | None:
    now = view.task(task.task_id)
    return now if now and git_work.is_same_landing(now, task) else None


def _under_review(view: View, task_id: str, revision: int | None) -> tuple[Task, Review]:
    task = steering.as_seen(view, task_id, revision)
    if task.review is None or not transitions.awaits_review(task):
        raise InvalidState(f"{task_id!r} is {task.status} and waits for no review")
    return task, task.review


def _audit(
    txn: Transaction, event: str, task_id: str, review: Review, by: Approver, reason: str | None
) -> None:
    facts = {"action": "land", "task_id": task_id, "commit": review.commit, **by.signature()}
    reason = reason and storable(reason, transitions.MAX_ERROR_LENGTH)
    governing.audit(txn, event, review.agent_id, **facts, reason=reason)


def _noted(task: Task, view: View, text: str, author: str | None = "swarm") -> Task:
    text = storable(text, transitions.MAX_ERROR_LENGTH)
    return transitions.add_note(task, view.now, text, author)


def _noting_kept(task: Task, view: View, kept: str | None) -> Task:
    note = f"{kept} was kept, because it holds files that did not land"
    return _noted(task, view, note) if kept else task


def _count(kind: str, totals: str) -> int:
    """A number from the last line of `git diff --stat`, which git does not translate."""
    found = re.search(rf"(\d+) {kind}", totals)
    return int(found[1]) if found else 0
