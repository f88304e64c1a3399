"""Moving inputs out of a chunk. Each move is one commit, so an input never has two carriers."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from swarm._operations import holding, posting, steering
from swarm._operations.holding import Ticket
from swarm._queries.chunks import size_of
from swarm._rules import chunks, transitions
from swarm._storage import Transaction
from swarm.task import ENDED, RUNNING, Task, evolve, new_id


def pieces(
    chunk: Task, places: Sequence[int], size: int, changes: dict[str, Any] | None = None
) -> list[Task]:
    """New carriers for the inputs at these places, `size` to each. `changes` are new options."""
    template = evolve(chunks.template_of(chunk), **changes or {})
    ids, calls = chunks.ids_of(chunk), chunks.calls_of(chunk)
    inputs = [(ids[place], calls[place] or {}) for place in places]
    return [
        chunks.carrier(template, inputs[at : at + size], new_id())
        for at in range(0, len(inputs), size)
    ]


def split(txn: Transaction, chunk: Task, carriers: Sequence[Task]) -> list[Task]:
    """Post what `pieces` made, and take their inputs out of the chunk. Returns those it added."""
    gone = {i for c in carriers for i in (chunks.ids_of(c) if chunks.is_chunk(c) else [c.task_id])}
    txn.put(chunks.without(chunk, gone, [each.task_id for each in carriers]), "update")
    posted = posting.post(txn, posting.prepare(carriers), skip_existing=True)
    return [task for each in posted if each.new and (task := txn.task(each.task_id))]


def move_out(
    txn: Transaction,
    start: str,
    task_ids: Collection[str],
    size: int,
    changes: dict[str, Any] | None = None,
    *,
    only_unfinished: bool = False,
) -> list[Task]:
    """Give inputs that were posted in the chunk `start` new, pending carriers, and return those."""
    added = []
    for chunk in _family(txn, start):
        places = [place for each, place in chunks.places_of(chunk).items() if each in task_ids]
        if places and not (only_unfinished and chunk.status in ENDED):
            if chunk.status in RUNNING:  # or its holder would run them all the same
                released = transitions.release(chunk, txn.now, 0, "some of its inputs were taken")
                chunk = txn.put(released, "release")
            added += split(txn, chunk, pieces(chunk, places, size, changes))
    return added


def wait_apart(txn: Transaction, ticket: Ticket, waits: dict[str, list[str]]) -> None:
    """Release a chunk without these inputs, each of which must first wait for some tasks.

    Those that wait for the same tasks share a new carrier.
    """
    if chunk := holding.held(txn, ticket):
        groups, places = defaultdict(list), chunks.places_of(chunk)
        for task_id, awaited in waits.items():
            groups[tuple(dict.fromkeys(chunk.depends_on + awaited))].append(places[task_id])
        carriers = [
            piece
            for awaited, some in groups.items()
            for piece in pieces(chunk, some, len(some), {"depends_on": list(awaited)})
        ]
        released = transitions.release(chunk, txn.now, 0, "some of its inputs must wait")
        split(txn, txn.put(released, "release"), carriers)


def cancel(txn: Transaction, start: str, task_ids: Collection[str]) -> bool:
    """Cancel the unfinished among these inputs, and none of their neighbours."""
    carriers = move_out(txn, start, task_ids, len(task_ids), only_unfinished=True)
    for each in carriers:
        steering.cancel(txn, each.task_id)
    return bool(carriers)


def _family(txn: Transaction, start: str) -> Iterator[Task]:
    """The chunk, and the chunks to which its inputs had moved before it was yielded."""
    queue = [start]
    while queue:
        row = txn.row(queue.pop())
        if row and size_of(row) is not None and (chunk := txn.task_at(row)):
            queue += chunks.moved_to(chunk)
            yield chunk
