"""What the board keeps on a map beside its tasks, and removing a job. See docs/format.md."""

from typing import Any

from swarm._operations import partials, steering
from swarm._queries.chunks import JOBS, count_inputs
from swarm._storage import Filter, Row, Store, Transaction, View, presence, retention
from swarm.errors import InvalidState
from swarm.task import ENDED, Task, TaskStatus

ATTENDED = "attended"  # a record for each unnamed map that a caller is waiting for

_VERSIONS_KEPT, _PATHS_KEPT = 8, 100


def take_up(
    txn: Transaction, job: str, function: str, code: tuple[str, Any] | None, run_id: str | None
) -> dict[str, Any]:
    """Note that a map is about to use the job's results, and return the job's record.

    `code` is a digest and its parts. The job is not pruned while the run `run_id` lasts.
    """
    record = dict(txn.record(JOBS, job) or {})
    if "taken_at" not in record and any(txn.counts(job).values()):
        record["unstamped"] = {"through": txn.seq, "code": {}}
    if code:
        digest, parts = code
        others = [each for each in record.get("code", {}).items() if each[0] != digest]
        record["code"] = dict([*others[1 - _VERSIONS_KEPT :], (digest, parts)])
        if old := record.get("unstamped"):  # what made those is unknown: count changes from here
            record["unstamped"] = old | {"code": {function: digest} | old["code"]}
    record["taken_at"] = txn.now
    record["runs"] = [*_live_runs(txn, record), *([run_id] if run_id else [])]
    txn.put_record(JOBS, job, record)
    return record


def keep_for(txn: Transaction, job: str, parent: Task) -> None:
    """Keep the job from pruning until this task has completed, or it would post the job again."""
    record = txn.record(JOBS, job) or {}
    parents = {*_unfinished_parents(txn, record), parent.sequence}
    txn.put_record(JOBS, job, record | {"parents": sorted(parents)})


def note_chunks(txn: Transaction, job: str, prefix: str) -> None:
    """Note that the job has chunks, and how the ids of their inputs begin."""
    txn.put_record(JOBS, job, (txn.record(JOBS, job) or {}) | {"chunks": prefix})


def is_known(view: View, job: str) -> bool:
    return view.record(JOBS, job) is not None


def drop(txn: Transaction, task: Task, cutoff: float) -> bool:
    """Delete what goes with a task that is to be pruned.

    False, and it must stay, if a map has taken up its job since `cutoff` or may still read it.
    """
    job = task.parent_id
    if job and (record := txn.indexed_record(JOBS, job)) is not None:
        if cutoff < record.get("taken_at", 0) <= txn.now or _live_runs(txn, record):
            return False
        if _unfinished_parents(txn, record):
            return False
        if sum(txn.counts(job).values()) == 1:
            txn.delete_record(JOBS, job)
    partials.forget(txn, task)
    return True


def note_file(txn: Transaction, job: str, member: str, path: str) -> None:
    """Note a file that one of the job's tasks "wrote", or saw "edited"."""
    if (record := txn.record(JOBS, job)) and path not in (paths := record.get(member, [])):
        txn.put_record(JOBS, job, record | {member: [*paths[1 - _PATHS_KEPT :], path]})


def attend(txn: Transaction, job: str, run_id: str | None) -> None:
    """Have an unnamed map cancelled if this run dies. With None, it no longer depends on one."""
    if run_id:
        txn.put_record(ATTENDED, job, {"runs": [run_id]})
    else:
        txn.delete_record(ATTENDED, job)


def is_attended(view: View, job: str) -> bool:
    return bool(_live_runs(view, view.record(ATTENDED, job) or {}))


def abandon(txn: Transaction, job: str) -> list[str]:
    """Cancel what is left of an unnamed map, and return the ids."""
    txn.delete_record(ATTENDED, job)
    return steering.cancel_many(txn, job, None, None)


def cancel_unattended(store: Store) -> None:
    """Cancel each unnamed map whose caller died while it waited."""

    def unattended(view: View) -> list[str]:
        records = view.records(ATTENDED) if view.has_records(ATTENDED) else {}
        return [job for job, record in records.items() if not _live_runs(view, record)]

    if store.read(unattended):
        store.write(lambda txn: [abandon(txn, job) for job in unattended(txn)])


def delete(store: Store, job: str) -> int:
    """Cancel and remove a job's tasks, with their logs and side files. Returns how many went."""

    def begin(txn: Transaction) -> None:
        graph = txn.graph()
        waiters = list(graph.waiting_for_children(job))
        for row in txn.rows(own):
            waiters += graph.waiting_for(row.task_id)
        for waiter in waiters:
            if waiter.status not in ENDED and not own.matches(waiter):
                needs = f"{waiter.task_id!r} still needs the results of {job!r}"
                raise InvalidState(f"{needs}; let it end, or cancel it")
        abandon(txn, job)
        if not any(txn.counts(job).values()):
            txn.delete_record(JOBS, job)

    def forget(txn: Transaction, rows: list[Row]) -> int:
        for task in filter(None, map(txn.task_at, rows)):
            partials.forget(txn, task)
        if sum(txn.counts(job).values()) == len(rows):
            txn.delete_record(JOBS, job)
        return count_inputs(txn, [row.task_id for row in rows])

    own = Filter(parent_id=job)
    store.write(begin)
    return retention.delete(store, own, forget)


def _unfinished_parents(view: View, record: dict[str, Any]) -> list[int]:
    rows = filter(None, map(view.row_at, record.get("parents", ())))
    return [row.sequence for row in rows if row.status is not TaskStatus.COMPLETED]


def _live_runs(view: View, record: dict[str, Any]) -> list[str]:
    return [run for run in record.get("runs", ()) if presence.is_alive(view.directory, run)]
