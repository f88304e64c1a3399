"""Every way in which a board is written to. The crash, power and fault matrices run them all."""

import hashlib
import json
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from swarm import EventBus, Governance, SocialLayer, Task
from swarm._operations import jobs, partials
from swarm._operations.holding import Ticket
from swarm._storage import side_files
from swarm.agents import create_agent, delete_agent
from swarm.task_board import store_of
from tests.swarm.storage.safety.machine import NOW, Killed, Machine, read_image, write_image
from tests.swarm.storage.safety.oracle import assert_sound, open_board, state_of

FORMAT_1 = Path(__file__).parent / "format_1"
FORMAT_2 = Path(__file__).parents[3] / "released/format_2/board"
SIDE_FILE = b"side" * 400
GARBAGE = b"<<<<<<< HEAD\nsomething that a person wrote\n"


def task(task_id, task_type="work", **fields):
    return Task(task_id=task_id, task_type=task_type, created_at=NOW, **fields)


def seed(board):
    """A small board with a little of everything. Its last change is synced."""
    board.post_many(
        [
            task("done", "old", parent_id="job"),
            task("failed", "old"),
            task("running", "busy", max_retries=1, parent_id="batch"),
            task("waiting", parent_id="batch", priority=3),
            task("blocked", depends_on=["running"]),
            task("held", "parked"),
        ]
    )
    board.complete(board.claim("done", "ada"), {"answer": 42})
    board.fail(board.claim("failed", "ada"), "no luck")
    board.claim("running", "ada")
    board.update("waiting", priority=4)
    store_of(board).write(lambda txn: txn.put_record("things", "one", {"n": 1}))
    store_of(board).write(lambda txn: txn.publish(["news"], "old news"))
    store_of(board).write(lambda txn: txn.publish(["log"], "for ever", keep=True))
    board.hold("held", "a question")


@dataclass(frozen=True)
class Scenario:
    """`prepare` uses the seeded board, `spoil` then goes behind its back, and `act` is tested."""

    name: str
    act: Callable
    prepare: Callable = lambda board: None
    spoil: Callable | None = None
    atomic: bool = True  # one commit; otherwise it is safe to repeat
    synced: bool = True
    cold: bool = False  # opening the board is part of the test
    seeded: bool = True
    reboot: bool = False
    later: float = 0.0  # seconds that pass before `act`
    segment_bytes: int | None = None
    shows: Callable = lambda steps: True  # that the steps include what the name promises
    keeps: Callable = lambda board, state: True  # true wherever it is stopped


def _running(board):
    return board.get("running")


def _write(change):
    return lambda board: store_of(board).write(change)


def _has(name, ending):
    return lambda steps: any(s.name == name and s.path.endswith(ending) for s in steps)


def _spills(steps):
    return sum(s.name == "write" and s.path.endswith("index/tree") for s in steps) > 1


def _bloat_index(board):
    streams = [f"a-stream-with-a-name-{n}" for n in range(60)]
    store_of(board).write(lambda txn: [txn.publish(streams, n) for n in range(25)])


def _is_archived(board, state):
    files = board.storage_path.glob("archive/*.jsonl")
    archived = b"".join(file.read_bytes() for file in files)
    return all(name in state or f'"{name}"'.encode() in archived for name in ("done", "failed"))


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def _damage(path):
    (path / "waiting.json").write_bytes(GARBAGE)


def _keeps_garbage(board, state):
    return any(file.path.read_bytes() == GARBAGE for file in board.quarantined())


def _move_in(path):
    (path / "new.json").write_text(
        json.dumps({"task_id": "new", "task_type": "x", "created_at": 1})
    )


def _spoil_much(path):
    _damage(path)
    _move_in(path)
    edit(path / "held.json", description="edited")
    (path / "done.json").unlink()


def _flip_journal(path):
    (segment,) = path.glob(".board/journal/*")
    segment.write_bytes(segment.read_bytes().replace(b'"parked"', b'"PARKED"', 1))


def _quarantine_mended(path):
    (path / "quarantine").mkdir()
    (path / "quarantine/new.json").write_text(task("new").to_json())


def _die_writing(path):
    """Leave a batch in the journal, and half of its first file."""
    machine = Machine()

    def hook(step):
        if step.name == "write" and step.path.endswith("/a.json"):
            machine.kill_at(0)
            return Killed(), step.size // 2
        return None

    board = open_board(path.parent, machine)
    machine.hook = hook
    with pytest.raises(Killed):
        board.complete(_running(board), "r", follow_ups=[task("a"), task("b")])


def _tear_files(path):
    (path / "waiting.json").write_bytes((path / "waiting.json").read_bytes()[:200])
    (path / "done.json").write_bytes(bytes(700))
    (path / "held.json").unlink()


def _subscribe(board):
    return EventBus(board).subscribe("builds", name="reader")


def _acknowledge(board):
    subscription = _subscribe(board)
    subscription.ack(subscription.get(timeout=0))


def _publish(board):
    return EventBus(board).publish("builds", {"ok": True})


def _write_to_ada(board):
    return SocialLayer(board).post("grace", "how is it going?", "question", to="ada")


def _register(board):
    return Governance(board).register("bob", "supervised")


def _offer_guarded_task(board):
    _register(board)
    board.post(task("guarded", "guarded", action="create"))


def _claim_guarded_task(board):
    return board.claim("guarded", "bob")


def _await_approval(board):
    _offer_guarded_task(board)
    _claim_guarded_task(board)


def _create_agent(board):
    model = {"name": "local", "endpoint": "http://localhost:8080/v1", "model_name": "local"}
    return create_agent(board, {"name": "eve", "role": "assistant", "model": model})


def _post_large(board, notes=0):
    board.post(task("large", "large", description="x" * 17_000))
    for n in range(notes):
        board.add_note("large", str(n))


def _patch_across_segments(board):
    _post_large(board)
    board.prune(10**6)  # begins a new segment, and removes nothing
    board.add_note("large", "rests on the segment before")


def _finish_a_job(board):
    board.prune(10**6)  # begins a new segment, and removes nothing
    board.post(task("input", "mapped", parent_id="map"))
    store_of(board).write(lambda txn: txn.put_record("things", "two", {"n": 2}))
    board.complete(board.claim("input", "ada"), 1)


def _schedule(board):
    return board.schedule("often", task("template", "tick"), every=60)


def _ask(board):
    board.hold("running", "may I?")


def _post_reduce(board):
    board.post(task("reduce", depends_on=["running"], wait_for="ended"))


def _offer_limited_tasks(board, **caps):
    board.set_limit("gpu", **caps)
    board.post_many(task(name, "gpu", resources=["gpu"]) for name in "abc")


def _fill_the_slots(board):
    """The third task is parked behind the other two."""
    _offer_limited_tasks(board, concurrent=2)
    board.claim_many("ada", 3, "gpu")
    board.add_note("held", "syncs the claims")


def _use_up_the_rate(board):
    _offer_limited_tasks(board, rate="2/min")
    board.claim_many("ada", 3, "gpu")


def _claim_limited_tasks(board):
    return board.claim_many("bob", 3, "gpu")


def _side_file(board):
    return side_files.add(store_of(board), SIDE_FILE, "bin")


def _complete_with_a_side_file(board):
    return board.complete(_running(board), [_side_file(board)])


def _is_side_file_archived(board, state):
    file = board.storage_path / f"archive/files/{hashlib.sha256(SIDE_FILE).hexdigest()}.bin"
    return "large" in state or (file.exists() and file.read_bytes() == SIDE_FILE)


def _save_partial(board, task_id="running"):
    ticket, data = Ticket.of(board.get(task_id)), _side_file(board)
    return store_of(board).write(lambda txn: partials.save(txn, ticket, "step", data))


def _finish_with_a_partial(board):
    board.post(task("large"))
    claimed = board.claim("large", "ada")
    _save_partial(board, "large")
    board.complete(claimed, _side_file(board))


def _upgrade(name, frozen, task_id):
    return Scenario(
        name,
        lambda b: b.add_note(task_id, "upgrades"),
        spoil=lambda path: shutil.copytree(frozen, path),
        seeded=False,
        cold=True,
        later=200,
        shows=_has("sync", ".board/format"),
    )


def _recovery(name, spoil, **options):
    return Scenario(name, lambda board: None, spoil=spoil, cold=True, **options)


def _remove(part):
    return lambda path: shutil.rmtree(path / part)


SCENARIOS = [
    Scenario("create", lambda b: b.post(task("a")), cold=True, seeded=False),
    Scenario("post", lambda b: b.post(task("a"))),
    Scenario("post_many", lambda b: b.post_many([task("a", depends_on=["b"]), task("b")])),
    Scenario(
        "post_spilling_the_index",
        lambda b: b.post_many(task(f"t{n}", labels=[*map(str, range(60))]) for n in range(3)),
        prepare=lambda b: b.post(task("wide", labels=[f"label-{n}" for n in range(100)])),
        shows=_spills,
    ),
    Scenario(
        "post_rotating_the_journal",
        lambda b: b.post(task("a")),
        segment_bytes=1000,
        shows=_has("create", ".jsonl"),
    ),
    Scenario("claim", lambda b: b.claim("waiting", "bob"), synced=False),
    Scenario("claim_next", lambda b: b.claim_next("bob"), synced=False),
    Scenario(
        "claim_many",
        lambda b: b.claim_many("bob", 2),
        prepare=lambda b: b.post(task("a")),
        synced=False,
    ),
    Scenario("take_over", lambda b: b.claim_next("bob", "busy"), later=1000, synced=False),
    Scenario("start", lambda b: b.start(_running(b)), synced=False),
    Scenario("heartbeat", lambda b: b.heartbeat(_running(b), progress=0.5), later=1, synced=False),
    Scenario("complete", lambda b: b.complete(_running(b), "x" * 1500)),
    Scenario("follow_ups", lambda b: b.complete(_running(b), 1, follow_ups=[task("a")])),
    Scenario(
        "complete_many",
        lambda b: b.complete_many([(_running(b), 1), (b.get("waiting"), 2)]),
        prepare=lambda b: (b.claim("waiting", "ada"), b.add_note("held", "syncs the claim")),
    ),
    Scenario("fail", lambda b: b.fail(_running(b), "again")),
    Scenario("fail_finally", lambda b: b.fail(_running(b), "never", final=True)),
    Scenario("release", lambda b: b.release(_running(b), 5)),
    Scenario("hold", lambda b: b.hold("running", "stop")),
    Scenario("resume", lambda b: b.resume("held", "an answer")),
    Scenario("cancel", lambda b: b.cancel("running")),
    Scenario("cancel_many", lambda b: b.cancel_many(parent_id="batch")),
    Scenario("retry", lambda b: b.retry("failed")),
    Scenario(
        "retry_many", lambda b: b.retry_many(), lambda b: b.fail(b.claim("waiting", "a"), "x")
    ),
    Scenario("reopen", lambda b: b.reopen("done", "once more")),
    Scenario("mark_done", lambda b: b.mark_done("held", 1)),
    Scenario("answer_the_asker", lambda b: b.resume("running", "yes", author="pat"), _ask),
    Scenario("fail_before_a_reduce", lambda b: b.fail(_running(b), "x", final=True), _post_reduce),
    Scenario("post_unique", lambda b: b.post_many([task(name, unique="key") for name in "ab"])),
    Scenario("schedule", _schedule),
    Scenario("unschedule", lambda b: b.unschedule("often"), _schedule),
    Scenario("fire_a_schedule", lambda b: b.claim_next("bob", "tick"), _schedule, later=60),
    Scenario("set_retention", lambda b: b.set_retention(10)),
    Scenario(
        "take_the_turn_to_prune", lambda b: b.claim_next("bob"), lambda b: b.set_retention(10)
    ),
    Scenario("raise_a_limit", lambda b: b.set_limit("gpu", concurrent=3), _fill_the_slots),
    Scenario("remove_limit", lambda b: b.remove_limit("gpu"), _fill_the_slots),
    Scenario("free_a_slot", lambda b: b.complete(b.get("a")), _fill_the_slots),
    Scenario(
        "rest_a_resource", lambda b: b.release(b.get("a"), 5, resource="gpu"), _fill_the_slots
    ),
    Scenario(
        "claim_slots",
        _claim_limited_tasks,
        lambda b: _offer_limited_tasks(b, concurrent=2),
        synced=False,
    ),
    Scenario(
        "claim_at_a_rate", _claim_limited_tasks, lambda b: _offer_limited_tasks(b, rate="2/s")
    ),
    Scenario("claim_in_the_next_window", _claim_limited_tasks, _use_up_the_rate, later=200),
    Scenario("pause_a_type", lambda b: b.pause(types="work")),
    Scenario("unpause_a_type", lambda b: b.unpause(types="work"), lambda b: b.pause(types="work")),
    Scenario("add_note", lambda b: b.add_note("done", "well done")),
    Scenario("update", lambda b: b.update("waiting", priority=7)),
    Scenario("patch_a_large_task", lambda b: b.add_note("large", "new"), _post_large),
    Scenario("merge_patches", lambda b: b.add_note("large", "32nd"), lambda b: _post_large(b, 30)),
    _upgrade("upgrade", FORMAT_1, "pending"),
    _upgrade("upgrade_format_2", FORMAT_2, "running"),
    Scenario("post_a_side_file", lambda b: b.post(task("a", payload=_side_file(b)))),
    Scenario("complete_with_a_side_file", _complete_with_a_side_file),
    Scenario("reuse_a_side_file", _complete_with_a_side_file, _side_file),
    Scenario("save_a_partial", _save_partial),
    Scenario("reopen_with_a_partial", lambda b: b.reopen("large"), _finish_with_a_partial),
    Scenario(
        "prune_a_side_file",
        lambda b: b.prune(10, archive=True),
        _finish_with_a_partial,
        later=100,
        atomic=False,
        shows=_has("unlink", ".bin"),
        keeps=_is_side_file_archived,
    ),
    Scenario("put_record", _write(lambda txn: txn.put_record("others", "Two", {"n": 2}))),
    Scenario("delete_record", _write(lambda txn: txn.delete_record("things", "one"))),
    Scenario("bus_publish", _publish),
    Scenario("bus_subscribe", _subscribe),
    Scenario("bus_ack", _acknowledge, lambda b: (_subscribe(b), _publish(b))),
    Scenario("bus_unsubscribe", lambda b: EventBus(b).unsubscribe("reader"), _subscribe),
    Scenario("social_post", _write_to_ada),
    Scenario("social_join", lambda b: SocialLayer(b).join("grace")),
    Scenario("social_mark_read", lambda b: SocialLayer(b).mark_read("ada"), _write_to_ada),
    Scenario("register", _register),
    Scenario("unregister", lambda b: Governance(b).unregister("bob", by="grace"), _register),
    Scenario("record_outcome", lambda b: Governance(b).record_outcome("bob", False), _register),
    Scenario(
        "set_maturity", lambda b: Governance(b).set_maturity("bob", "intern", by="grace"), _register
    ),
    Scenario("pause", lambda b: Governance(b).pause("bob", by="grace"), _register),
    Scenario("define_action", lambda b: Governance(b).define_action("sing", "intern", by="grace")),
    Scenario("ask_approval", _claim_guarded_task, _offer_guarded_task),
    Scenario("approve", lambda b: Governance(b).approve("guarded", "grace"), _await_approval),
    Scenario("reject", lambda b: Governance(b).reject("guarded", "grace"), _await_approval),
    Scenario("create_agent", _create_agent),
    Scenario("delete_agent", lambda b: delete_agent(b, "eve"), _create_agent),
    Scenario(
        "prune",
        lambda b: b.prune(10, archive=True),
        later=100,
        atomic=False,
        shows=_has("unlink", ".jsonl"),
        keeps=_is_archived,
    ),
    Scenario(
        "prune_the_base_of_a_patch",
        lambda b: b.prune(10),
        prepare=_patch_across_segments,
        later=100,
        atomic=False,
        shows=_has("unlink", ".jsonl"),
    ),
    Scenario(
        "delete_a_job",
        lambda b: jobs.delete(store_of(b), "map"),
        prepare=_finish_a_job,
        atomic=False,
        shows=_has("unlink", "0000000002.jsonl"),
    ),
    Scenario(
        "prune_compacting_the_index",
        lambda b: b.prune(10),
        prepare=_bloat_index,
        later=100,
        atomic=False,
        shows=_has("truncate", "index/tree"),
    ),
    Scenario(
        "take_in_an_edit",
        lambda b: b.add_note("held", "seen"),
        spoil=lambda path: edit(path / "held.json", description="edited"),
    ),
    Scenario("adopt", lambda b: b.list_all(), spoil=_move_in, synced=False),
    Scenario(
        "quarantine", lambda b: b.add_note("waiting", "seen"), spoil=_damage, keeps=_keeps_garbage
    ),
    Scenario("restore", lambda b: b.restore("new.json"), spoil=_quarantine_mended),
    Scenario(
        "repair_files",
        lambda b: b.check(repair=True),
        spoil=_spoil_much,
        atomic=False,
        keeps=_keeps_garbage,
    ),
    Scenario(
        "repair_journal",
        lambda b: b.check(repair=True),
        spoil=_flip_journal,
        atomic=False,
        synced=False,
    ),
    _recovery("recover_from_a_crash", _die_writing),
    _recovery("recover_from_a_reboot", _tear_files, reboot=True),
    _recovery("recover_the_index", _remove(".board/index")),
    _recovery("recover_from_files_alone", _remove(".board")),
]

# `make test` runs these: a task's life, and each mechanism of the storage engine.
_MAIN = {
    *("create", "post_many", "claim_next", "complete", "bus_publish", "patch_a_large_task"),
    *("post_rotating_the_journal", "post_spilling_the_index", "prune", "quarantine", "upgrade"),
    *("recover_from_a_crash", "recover_from_a_reboot", "save_a_partial"),
}
assert _MAIN.issubset(scenario.name for scenario in SCENARIOS)

every_scenario = pytest.mark.parametrize(
    "scenario",
    [
        pytest.param(each, id=each.name, marks=() if each.name in _MAIN else pytest.mark.slow)
        for each in SCENARIOS
    ],
)


class Stage:
    """A scenario made ready in `root`, with its states and steps from a run that nothing stops."""

    def __init__(self, scenario, root, monkeypatch, durability="power", machine=None):
        self.scenario, self.root, self.durability = scenario, root, durability
        if scenario.seeded:
            with self.open(machine or Machine()) as board:
                seed(board)
                scenario.prepare(board)
        if scenario.spoil:
            scenario.spoil(root / "board")
        if scenario.segment_bytes:
            monkeypatch.setattr(
                "swarm._storage.commit.committer.SEGMENT_BYTES", scenario.segment_bytes
            )
        self.image = read_image(root)
        with self.open() as board:
            self.before = state_of(board)
        machine, act = self.ready()
        steps = machine.record()
        act()
        self.steps = steps.copy()
        with self.open() as board:
            self.after = state_of(board)
        assert scenario.shows(self.steps)
        assert self.before != self.after or scenario.spoil

    def machine(self):
        return Machine(boot=int(self.scenario.reboot), now=NOW + self.scenario.later)

    def open(self, machine=None):
        return open_board(self.root, machine or self.machine(), self.durability)

    def ready(self, machine=None):
        """Put the board back as it was. Returns a machine, and the act to run on it."""
        write_image(self.root, self.image)
        return self.ready_here(machine or self.machine())

    def ready_here(self, machine):
        self.board = None if self.scenario.cold else self.open(machine)

        def act():
            self.board = self.board or self.open(machine)
            return self.scenario.act(self.board)

        return machine, act

    def inspect(self, board, holes=False):
        """The state of a board that must be sound, once it has met what `spoil` did."""
        if self.scenario.spoil and not self.scenario.cold:
            assert board.check(repair=True).problems == []
            state = state_of(board)
        else:
            state = assert_sound(board, holes)
        assert self.scenario.keeps(board, state)
        return state

    def assert_no_good_file_quarantined(self, board):
        """Half a write over a file that a person wrote may end up there: it is not a good one."""
        for file in board.quarantined():
            if file.reason != "its reason is missing":  # as for the one that awaits `restore`
                assert self.scenario.spoil, file
                with suppress(ValueError):  # a cut inside a field's name leaves valid JSON
                    assert Task.from_json(file.path.read_bytes()).model_extra, file
