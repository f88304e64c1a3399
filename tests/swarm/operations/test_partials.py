"""What a running task keeps on its way."""

from swarm._operations import partials
from swarm._operations.holding import Ticket
from swarm._storage import side_files
from swarm.task_board import store_of
from tests.swarm.operations.kit import claimed, job
from tests.swarm.storage.safety.machine import Machine
from tests.swarm.storage.safety.oracle import open_board


def save(board, task, key, data=None):
    return store_of(board).write(lambda txn: partials.save(txn, Ticket.of(task), key, data))


def kept(board, task):
    return [(p.key, p.data) for p in store_of(board).read(lambda view: partials.of(view, task))]


def test_they_outlive_every_claim_and_only_the_holder_adds_one(board):
    board.post(job("t", max_retries=1, retry_delay=0))
    first, other = board.claim("t", "ada"), claimed(board, "other")
    assert save(board, first, "z", 1) and save(board, first, "a/é", 2) and save(board, other, "z")
    board.fail(first, "again")
    second = board.claim("t", "bob")
    assert not save(board, first, "z", "displaced") and save(board, second, "m", [3])
    board.complete(second)
    assert not save(board, second, "late")
    assert kept(board, second) == [("z", 1), ("a/é", 2), ("m", [3])]
    assert store_of(board).read(lambda view: partials.get(view, second, "z")).data == 1
    assert store_of(board).read(lambda view: partials.get(view, other, "m")) is None


def test_they_can_be_replaced_and_forgotten_and_reopening_clears_them(board):
    task = claimed(board)
    for key, data in ("a1", "b2", "c3", "a4"):
        save(board, task, key, data)
    store_of(board).write(lambda txn: partials.forget(txn, task, ["b", "unknown"]))
    assert not board.reopen("t")
    assert kept(board, task) == [("c", "3"), ("a", "4")]
    board.complete(task)
    board.reopen("t")
    assert kept(board, task) == []


def test_they_and_their_side_files_go_with_the_task(board):
    task = claimed(board)
    save(board, task, "large", side_files.add(store_of(board), b"data", "bin"))
    assert board.prune(0).files == 0
    board.complete(task)
    assert board.prune(0).files == 1
    assert not list(board.storage_path.glob("records/partials/*")) and board.check().ok


def test_the_last_of_many_cost_what_the_first_did(tmp_path):
    def cost_of_saving(numbers):
        steps = machine.record()
        for number in numbers:
            save(board, task, str(number))
        return len(steps), sum(step.size for step in steps)

    with open_board(tmp_path, machine := Machine(), "process") as board:
        task = claimed(board)
        first, _, last = map(cost_of_saving, (range(200), range(200, 800), range(800, 1000)))
        assert last[0] < 1.2 * first[0] and last[1] < 200 * 2 * 4096  # under two pages each
