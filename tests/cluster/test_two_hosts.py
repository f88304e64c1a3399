"""A board on a real shared file system, GlusterFS or NFS, used through two clients at once."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from swarm import ClockSkew, EventBus, SocialLayer, StorageError, Task, TaskBoard, TaskStatus
from swarm._storage import side_files
from swarm._storage.files.os_calls import System
from swarm._storage.files.presence import runs
from swarm.task_board import store_of
from tests.cluster.support import PATIENCE, doctor_on_both, exit_code, until


@pytest.mark.timeout(600)
def test_nothing_is_lost_or_held_twice_while_workers_on_both_hosts_are_killed(
    hosts, spawn, tmp_path
):
    boards = [TaskBoard(path) for path in hosts]
    tasks = [
        Task(
            task_id=f"t{n}", task_type="step", payload={"traces": str(tmp_path)}, max_lost_claims=99
        )
        for n in range(80)
    ]
    boards[0].post_many(tasks[:40])
    boards[1].post_many(tasks[40:])
    places = [0, 1, 0, 1]
    workers = [spawn(hosts[host], "--drain", f"--agent-id=host{host}") for host in places]
    chance = random.Random(11)
    for done in range(6, 66, 6):
        until(lambda done=done: boards[done % 2].counts()[TaskStatus.COMPLETED] >= done)
        victim = chance.randrange(len(workers))
        workers[victim].kill()
        workers[victim] = spawn(
            hosts[places[victim]], "--drain", f"--agent-id=host{places[victim]}"
        )
    assert [exit_code(worker) for worker in workers] == [0] * 4

    assert not list(tmp_path.glob("*.twice"))
    for board in boards:
        finished = board.list_all()
        assert [task.task_id for task in finished] == [task.task_id for task in tasks]
        assert all(task.result == {"token": task.claim_token} for task in finished)
        assert {task.claimed_by for task in finished} == {"host0", "host1"}
        assert any(task.lost_claims for task in finished)
        assert board.check().ok
        assert board.quarantined() == []
    for task in tasks:
        assert [change.verb for change in boards[0].history(task.task_id)].count("complete") == 1


@pytest.mark.parametrize("durability", ["power", "process"])
def test_racing_hosts_claim_each_task_once_and_lose_no_note(hosts, durability):
    TaskBoard(hosts[0]).post_many(Task(task_id=f"t{n}", task_type="a") for n in range(30))

    def work(path):
        board, mine = TaskBoard(path, durability=durability), []
        while task := board.claim_next("racer"):
            board.add_note("t0", task.task_id)
            mine.append(task.task_id)
        return mine

    with ThreadPoolExecutor(4) as pool:
        claimed = [task_id for mine in pool.map(work, hosts * 2) for task_id in mine]
    assert len(claimed) == len(set(claimed)) == 30
    assert sorted(note.text for note in TaskBoard(hosts[1]).get("t0").notes) == sorted(claimed)


def test_cancellation_reaches_a_handler_on_the_other_host(hosts, spawn, tmp_path):
    board = TaskBoard(hosts[0])
    board.post(Task(task_id="a", task_type="linger", payload={"traces": str(tmp_path)}))
    worker = spawn(hosts[1], "--drain")
    until((tmp_path / "started").exists)
    assert board.cancel("a")
    assert exit_code(worker) == 0
    assert (tmp_path / "cancelled").exists()
    assert (board.get("a").status, board.get("a").result) == (TaskStatus.CANCELLED, None)


def test_a_death_on_the_other_host_frees_its_claim(hosts, spawn, tmp_path):
    board = TaskBoard(hosts[0])
    board.post(Task(task_id="a", task_type="linger", payload={"traces": str(tmp_path)}))
    worker = spawn(hosts[1], "--agent-id=far")
    until((tmp_path / "started").exists)
    assert [found.agent_id for found in board.workers()] == ["far"]
    assert board.claim_next("near") is None
    worker.kill()
    assert board.claim_next("near", wait=PATIENCE).attempts[0].outcome == "lost"
    assert board.workers() == []


def test_messages_cross_in_order(hosts):
    east, west = (TaskBoard(path) for path in hosts)
    numbers = [EventBus((east, west)[n % 2]).publish("news", n) for n in range(10)]
    for board in (east, west):
        assert [(r.seq, r.event) for r in EventBus(board).read(["news"])] == [
            (seq, n) for n, seq in enumerate(numbers)
        ]
    SocialLayer(west).post("bob", "here")
    SocialLayer(east).post("ada", "for you", to="bob")
    assert [post.content for post in SocialLayer(west).inbox("bob")] == ["for you"]


def test_a_limit_holds_across_hosts(hosts):
    east, west = (TaskBoard(path) for path in hosts)
    east.set_limit("gpu", concurrent=2)
    west.post_many(Task(task_type="a", resources=["gpu"]) for _ in range(3))
    first, second = east.claim_next("east"), west.claim_next("west")
    assert {first.slots["gpu"], second.slots["gpu"]} == {0, 1}
    assert east.claim_next("east") is west.claim_next("west") is None
    east.complete(first)
    assert west.claim_next("west").slots == first.slots


def test_a_schedule_posts_once_however_many_hosts_see_it_due(hosts):
    now = time.time()
    east, west = (TaskBoard(path, clock=lambda: now) for path in hosts)
    east.schedule("tick", Task(task_type="a"), every=2)
    while early := east.claim_next("east"):
        east.complete(early)
    now += 2
    assert west.claim_next("west")
    assert east.claim_next("east") is None


def test_a_file_moved_in_on_one_host_wakes_a_claim_on_the_other(hosts):
    east, west = (TaskBoard(path) for path in hosts)
    assert west.get("moved") is None  # which a client may remember
    with ThreadPoolExecutor(1) as pool:
        claim = pool.submit(west.claim_next, "west", wait=PATIENCE)
        (hosts[0] / "moved.new").write_text('{"task_id": "moved", "task_type": "a"}')
        (hosts[0] / "moved.new").rename(hosts[0] / "moved.json")
        assert claim.result().task_id == "moved"
    assert east.get("moved").claimed_by == "west"


def test_what_a_worker_announces_is_seen_at_once_on_the_other_host(hosts):
    east, west = (TaskBoard(path) for path in hosts)
    with east.presence("east") as presence:
        for using in ({"a": ["gpu"]}, {"b": ["cpu"]}):
            presence.announce(using=using)
            assert [run["using"] for run in runs(store_of(west).directory)] == [using]
    assert west.workers() == []


def test_a_reader_hides_no_commit_from_a_writer_on_its_host(hosts):
    """NFS keeps a file's cache, whatever others change, while it is open for writing here."""
    east, west = (TaskBoard(path) for path in hosts)
    east.post(Task(task_id="first", task_type="a"))

    def meanwhile(view):
        west.post(Task(task_id="second", task_type="a"))
        east.post(Task(task_id="third", task_type="a"))

    store_of(TaskBoard(hosts[0])).read(meanwhile)
    for board in (east, west):
        assert [board.history(name)[0].verb for name in ("second", "third")] == ["post"] * 2
        assert board.check().ok


def test_a_host_can_prune_just_after_either_has_deleted_the_index(hosts):
    east, west = map(TaskBoard, hosts)
    for path in hosts * 2:
        west.post(Task(task_type="a"))
        east.complete(east.claim_next("ada"))
        (path / ".board/index/tree").unlink(missing_ok=True)  # on NFS it is missed within a second
        assert east.prune(0).tasks == 1


def test_pruning_and_a_lost_index_are_followed_by_the_other_host(hosts):
    east, west = (TaskBoard(path) for path in hosts)
    east.post_many(Task(task_id=name, task_type="a") for name in "ab")
    west.complete(west.claim_next("w"))
    assert east.prune(0).tasks == 1
    (hosts[0] / ".board/index/tree").unlink()
    assert west.claim_next("w").task_id == "b"
    assert [(task.task_id, task.claimed_by) for task in east.list_all()] == [("b", "w")]


@pytest.mark.parametrize("offset", [1000, -1000])
def test_a_host_whose_clock_jumps_stops_before_it_takes_a_live_claim(hosts, offset):
    east, drift = TaskBoard(hosts[0]), [0]
    west = TaskBoard(hosts[1], clock=lambda: time.time() + drift[0])
    west.post(Task(task_id="a", task_type="a"))
    held = east.claim_next("east")
    drift[0] = offset
    with pytest.raises(ClockSkew, match="NTP"):
        west.claim_next("west")
    drift[0] = 2
    assert west.claim_next("west") is None
    assert east.complete(held, "mine")


def test_a_host_that_has_restarted_disturbs_nobody(hosts):
    class Restarted(System):
        def boot_id(self):
            return "another-boot"

    east = TaskBoard(hosts[0])
    east.post_many(Task(task_id=name, task_type="a") for name in "ab")
    held = east.claim_next("east")
    before = (hosts[0] / ".board/index/tree").read_bytes()
    west = TaskBoard(hosts[1], _system=Restarted())
    assert (hosts[0] / ".board/index/tree").read_bytes() == before
    assert west.claim_next("west").task_id == "b"
    assert east.complete(held, "mine")


def test_the_doctor_passes_coherent_mounts(coherent_mounts):
    for found in doctor_on_both(coherent_mounts):
        assert all(found.values())
        assert found["exclusion"] and found["freshness"] and found["clocks"]


def test_side_files_pass_between_hosts_and_are_pruned_by_either(hosts):
    here, there = (TaskBoard(path) for path in hosts)
    data = random.Random(0).randbytes(2**20 + 7)
    for _ in range(2):  # the second time, each host remembers that the name was deleted
        reference = side_files.add(store_of(here), data, "bin")
        assert there.prune(0).files == 0  # no commit has named it yet
        here.post(Task(task_id="a", task_type="t", payload=reference))
        task = there.claim("a", "bob")
        assert side_files.path(store_of(there), task.payload).read_bytes() == data
        assert there.complete(task, side_files.add(store_of(there), b"result", "bin"))
        assert side_files.path(store_of(here), here.get("a").result).read_bytes() == b"result"
        assert here.check().ok and there.check().ok
        assert there.prune(0, archive=True).files == 2
        with pytest.raises(StorageError, match="missing"):
            side_files.path(store_of(there), reference)
