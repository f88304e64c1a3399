"""Every verb of a real board against the model. MODEL_EXAMPLES=1000 searches harder."""

import copy
import os
import random
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import swarm
from swarm import Task, TaskBoard
from swarm.testing import FakeClock
from tests.swarm.operations.kit import claim_and_prune
from tests.swarm.operations.model import ENDED, RESOURCES, RUNNING, WINDOW, Model, Refused

EXAMPLES = int(os.environ.get("MODEL_EXAMPLES", 12))
START = 1_800_000_000.0
TIMEOUTS = (10.0, 30.0)
IDS = [f"t{number}" for number in range(24)]
AGENTS = ["ann", "bob"]
TYPES = ["build", "test", "a type with a long name, ünïcode and spaces"]
LABELS = ["red", "big"]
KEYS = ["key", "a key that is too long for the index to keep"]
LIMITED = ["gpu:*", "gpu:0", "src/c.py"]
PARENTS = ["job", "t0", "t1"]
# Jittered or worded by the board, or of no meaning once a claim has ended.
UNCOMPARED = {"notes", "attempts", "not_before", "claim_token", "result"}

agents = st.sampled_from(AGENTS)
picks = st.integers(0, 30)
some_types = st.none() | st.lists(st.sampled_from(TYPES), max_size=3, unique=True)
some_labels = st.sampled_from([[], [], [], ["red"], ["big"], LABELS])


@st.composite
def specs(draw):
    """A task's fields. Numbers stand for ids, and are resolved against what is on the board."""

    def maybe(values, one_in):
        return draw(values) if draw(st.integers(1, one_in)) == one_in else None

    spec = {
        "task_type": draw(st.sampled_from(TYPES)),
        "priority": maybe(st.sampled_from([0, 7, 999]), 3),
        "parent_id": maybe(st.sampled_from(PARENTS), 3),
        "depends_on": maybe(st.lists(picks, min_size=1, max_size=2), 4),
        "after_children_of": maybe(st.sampled_from(PARENTS), 10),
        "wait_for": maybe(st.just("ended"), 2),
        "unique": maybe(st.sampled_from(KEYS), 5),
        "run_at": maybe(st.sampled_from([START - 1, START + 10, START + 50]), 6),
        "resources": maybe(st.lists(st.sampled_from(list(RESOURCES)), min_size=1, max_size=2), 2),
        "assignee": maybe(agents, 5),
        "labels": maybe(some_labels, 2),
        "max_retries": maybe(st.integers(1, 2), 2),
        "max_lost_claims": maybe(st.integers(1, 2), 3),
    }
    return {name: value for name, value in spec.items() if value is not None}


def ids(tasks):
    return [task.task_id for task in tasks]


class BoardAgainstModel(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.path = Path(tempfile.mkdtemp(prefix="swarm-model-"))
        self.clock = FakeClock(START)
        self.model = Model(self.clock)
        self.boards = [self.open(timeout) for timeout in TIMEOUTS]
        self.claims = []
        self.posted = []

    def open(self, timeout):
        return TaskBoard(self.path, claim_timeout=timeout, durability="process", clock=self.clock)

    def teardown(self):
        for board in self.boards:
            board.close()
        shutil.rmtree(self.path)

    @property
    def board(self):
        """The two objects take turns, so that neither can rely on what it remembers."""
        self.boards.reverse()
        return self.boards[0]

    def pick(self, number, among=None):
        known = among or list(self.model.jobs)
        return known[number % len(known)] if known and number < 29 else "unknown"

    def resolve(self, batch):
        free = [task_id for task_id in IDS if task_id not in self.model.jobs]
        batch = [{**spec, "task_id": task_id} for spec, task_id in zip(batch, free, strict=False)]
        known = [*self.model.jobs, *(spec["task_id"] for spec in batch)]
        for spec in batch:
            others = [task_id for task_id in known if task_id != spec["task_id"]]
            spec["depends_on"] = [self.pick(n, others) for n in spec.get("depends_on", [])]
        return batch

    def agree(self, in_model, on_board):
        """Both refuse with the same error, or both return. Returns the two answers."""
        before = copy.deepcopy((self.model.jobs, self.model.as_posted))
        try:
            expected = in_model()
        except Refused as refusal:
            self.model.jobs, self.model.as_posted = before
            with pytest.raises(getattr(swarm, str(refusal))):
                on_board()
            return None, None
        return expected, on_board()

    def both(self, verb, *args):
        expected, actual = self.agree(
            lambda: getattr(self.model, verb)(*args), lambda: getattr(self.board, verb)(*args)
        )
        assert actual == expected

    def post(self, batch):
        self.posted += batch
        expected, actual = self.agree(
            lambda: self.model.post(batch),
            lambda: self.board.post_many(Task(**spec) for spec in batch),
        )
        assert actual == expected

    def won(self, jobs, tasks):
        assert ids(tasks) == ids(jobs)
        for job, task in zip(jobs, tasks, strict=True):
            assert task.claim_token not in [earlier.claim_token for earlier in self.claims]
            job.claim_token = task.claim_token
            self.claims.append(task)

    def some_claim(self, number):
        """Mostly a claim that is still good, and sometimes any that there ever was."""
        good = [task for task in self.claims if self.model.held(task.task_id, task.claim_token)]
        among = good if good and number < 22 else self.claims
        task = among[number % len(among)]
        return task, self.model.held(task.task_id, task.claim_token)

    @initialize(batch=st.lists(specs(), min_size=6, max_size=12))
    def begin(self, batch):
        for spec in batch:
            self.post(self.resolve([spec]))

    @rule(batch=st.lists(specs(), min_size=1, max_size=4))
    def post_many(self, batch):
        self.post(self.resolve(batch))

    @rule(number=picks, changed=st.booleans())
    def post_again(self, number, changed):
        spec = self.posted[number % len(self.posted)]
        self.post([spec | {"description": "other"} if changed else spec])

    @rule(agent=agents, limit=st.integers(1, 4), types=some_types, labels=some_labels)
    def claim_many(self, agent, limit, types, labels):
        board, jobs = self.board, []
        while len(jobs) < limit and (
            job := self.model.claim_next(agent, board.claim_timeout, types, labels)
        ):
            jobs.append(job)
        self.won(jobs, board.claim_many(agent, limit, types, labels=labels))

    @rule(agent=agents)
    def claim_next(self, agent):
        board = self.board
        job = self.model.claim_next(agent, board.claim_timeout, None, ())
        task = board.claim_next(agent)
        self.won([job] if job else [], [task] if task else [])

    @rule(number=picks, agent=agents)
    def claim(self, number, agent):
        board, task_id = self.board, self.pick(number)
        job = self.model.claim(task_id, agent, board.claim_timeout)
        task = board.claim(task_id, agent)
        self.won([job] if job else [], [task] if task else [])

    @precondition(lambda self: self.claims)
    @rule(number=picks, verb=st.sampled_from(["start", "heartbeat"]))
    def renew(self, number, verb):
        task, job = self.some_claim(number)
        assert getattr(self.board, verb)(task.task_id, token=task.claim_token) == bool(job)
        if job:
            getattr(self.model, verb)(job)

    @precondition(lambda self: self.claims)
    @rule(number=picks, follow_ups=st.lists(specs(), max_size=1))
    def complete(self, number, follow_ups):
        (task, job), new = self.some_claim(number), self.resolve(follow_ups)
        _, accepted = self.agree(
            lambda: job and self.model.complete(job, number, new),
            lambda: self.board.complete(task, number, follow_ups=[Task(**spec) for spec in new]),
        )
        assert accepted in (None, bool(job))

    @precondition(lambda self: self.claims)
    @rule(numbers=st.lists(picks, min_size=1, max_size=3))
    def complete_many(self, numbers):
        pairs, expected = [], []
        for number in numbers:
            task, job = self.some_claim(number)
            pairs.append((task, {"n": number}))
            expected.append(bool(job))
            if job:
                self.model.complete(job, {"n": number}, [])
        assert self.board.complete_many(pairs) == expected

    @precondition(lambda self: self.claims)
    @rule(number=picks, final=st.booleans())
    def fail(self, number, final):
        task, job = self.some_claim(number)
        assert self.board.fail(task, "broke", final=final) == bool(job)
        if job:
            self.model.fail(job, "broke", final)
            if job.status == "PENDING":
                job.not_before = self.board.get(job.task_id).not_before
                longest = 2 ** (job.failures - 1)
                assert longest / 2 <= job.not_before - self.clock() <= longest

    @precondition(lambda self: self.claims)
    @rule(number=picks, delay=st.sampled_from([0, 10]), rest=st.sampled_from([None, *LIMITED]))
    def release(self, number, delay, rest):
        task, job = self.some_claim(number)
        assert self.board.release(task, delay, resource=rest) == bool(job)
        if job:
            self.model.release(job, delay, rest)

    @rule(name=st.sampled_from(LIMITED), concurrent=st.integers(0, 3))
    def limit(self, name, concurrent):
        if concurrent:
            self.board.set_limit(name, concurrent=concurrent)
            self.model.limits[name] = concurrent, self.model.limits.get(name, (None, None))[1]
        else:
            self.both("remove_limit", name)

    @rule(starts=st.integers(1, 3), concurrent=st.sampled_from([None, 2]))
    def limit_rate(self, starts, concurrent):
        self.board.set_limit("api", concurrent=concurrent, rate=f"{starts}/{WINDOW}s")
        self.model.limits["api"] = concurrent or self.model.limits.get("api", [None])[0], starts

    @rule(agent=st.none() | agents, task_type=st.none() | st.sampled_from(TYPES))
    def pause(self, agent, task_type):
        """Only one at a time, or little would ever be claimed."""
        for old_agent, old_type in self.model.pauses:
            assert self.board.unpause(agent_id=old_agent, types=old_type)
        self.model.pauses = {(agent, task_type)}
        assert self.board.pause(agent_id=agent, types=task_type)

    @precondition(lambda self: self.model.pauses)
    @rule()
    def unpause(self):
        agent, task_type = self.model.pauses.pop()
        assert self.board.unpause(agent_id=agent, types=task_type)

    @rule(seconds=st.sampled_from([0.5, 2, 10, 30]))
    def time_passes(self, seconds):
        self.clock.advance(seconds)

    @rule(number=picks, verb=st.sampled_from(["hold", "resume", "add_note"]))
    def say(self, number, verb):
        self.both(verb, self.pick(number), f"words {number}")

    @rule(number=picks, verb=st.sampled_from(["cancel", "retry", "reopen"]))
    def steer(self, number, verb):
        self.both(verb, self.pick(number))

    @rule(number=picks)
    def mark_done(self, number):
        self.both("mark_done", self.pick(number), number)

    @rule(parent_id=st.none() | st.sampled_from(PARENTS), types=some_types)
    def retry_many(self, parent_id, types):
        expected = self.model.failed(parent_id, types)
        groups = self.board.failures(parent_id=parent_id, types=types)
        assert sorted(name for group in groups for name in group.task_ids) == sorted(expected)
        assert self.board.retry_many(parent_id=parent_id, types=types) == expected
        assert all(map(self.model.retry, expected))

    @rule(
        name=st.sampled_from(["early", "late"]),
        spec=specs(),
        every=st.sampled_from([None, 2, 2, 10]),
        overlap=st.booleans(),
    )
    def schedule(self, name, spec, every, overlap):
        if every is None:
            self.both("unschedule", name)
            return
        spec = {
            k: v for k, v in spec.items() if k not in ("run_at", "depends_on", "after_children_of")
        }
        self.model.schedule(name, spec, every, overlap)
        self.board.schedule(name, Task(**spec), every=every, overlap=overlap)

    @rule(number=picks)
    def mend(self, number):
        statuses = ("HELD", "FAILED", "CANCELLED")
        broken = [job for job in self.model.jobs.values() if job.status in statuses]
        for job in broken[number % 2 :: 2]:
            self.both("resume", job.task_id, "go on")
            self.both("retry", job.task_id)

    @rule(who=st.sampled_from(AGENTS + PARENTS))
    def cancel_many(self, who):
        if who in AGENTS:
            expected, actual = self.model.cancel_held_by(who), self.board.cancel_many(agent_id=who)
        else:
            expected, actual = self.model.cancel_below(who), self.board.cancel_many(parent_id=who)
        assert sorted(actual) == sorted(expected)

    @rule(
        number=picks,
        changes=st.sampled_from([{"description": "new"}, {"unique": None}, {}]) | specs(),
        depends_on=st.none() | st.lists(picks, max_size=2),
    )
    def update(self, number, changes, depends_on):
        task_id = self.pick(number)
        changes = {name: value for name, value in changes.items() if name != "depends_on"}
        if depends_on is not None:
            changes = changes | {"depends_on": list(map(self.pick, depends_on))}
        self.agree(
            lambda: self.model.update(task_id, changes),
            lambda: self.board.update(task_id, **changes),
        )

    @rule(older_than=st.sampled_from([0, 10]))
    def prune(self, older_than):
        pruned = self.board.prune(older_than)
        assert pruned.tasks == self.follow_pruning(older_than)

    @rule(keep=st.sampled_from([0, 10]))
    def prune_by_retention(self, keep):
        self.board.set_retention(keep)
        self.model.fire()
        claim_and_prune(self.board)
        self.follow_pruning(keep)
        self.board.set_retention(None)

    def follow_pruning(self, older_than):
        must, may = self.model.prunable(older_than)
        gone = set(self.model.jobs) - set(ids(self.board.list_all()))
        assert must <= gone <= may
        for task_id in gone:
            del self.model.jobs[task_id]
        return len(gone)

    @rule(reopen=st.booleans(), lose_index=st.booleans())
    def disturb(self, reopen, lose_index):
        if lose_index:
            shutil.rmtree(self.path / ".board" / "index")
        if reopen:
            self.boards[0].close()
            self.boards[0] = self.open(self.boards[0].claim_timeout)

    @rule(agent=agents, types=some_types, labels=some_labels, status=picks)
    def ask(self, agent, types, labels, status):
        model, board = self.model, self.board
        assert board.is_drained(agent, types, labels=labels) == model.is_drained(
            agent, types, labels
        )
        ready = filter(model.is_ready, model.in_line(types, labels))
        assert ids(board.get_pending(types, labels=labels)) == ids(ready)
        wanted = [ENDED, RUNNING, *({name} for name in swarm.TaskStatus)][status % 9]
        found = board.iter_tasks(status=wanted, types=types, labels=labels, newest_first=True)
        assert ids(found)[::-1] == ids(
            j for j in model.matching(types, labels) if j.status in wanted
        )
        reserved = [job for job in model.jobs.values() if job.assignee == agent]
        assert ids(board.iter_tasks(assignee=agent)) == ids(reserved)
        assert ids(board.get_by_type(TYPES[0])) == ids(model.matching(TYPES[:1]))
        for parent_id in PARENTS:
            children = model.children(parent_id)
            assert +Counter(board.counts(parent_id)) == Counter(job.status for job in children)
            results = [job.result for job in children if job.status == "COMPLETED"]
            assert board.get_results_by_parent(parent_id) == results
        for job in model.jobs.values():
            self.check_outlook(board, job)

    def check_outlook(self, board, job):
        model, task_id = self.model, job.task_id
        if model.is_settled(job):
            assert ids(board.wait([task_id], timeout=0)) == [task_id]
        else:
            with pytest.raises(swarm.WaitTimeout):
                board.wait([task_id], timeout=0)
        if job.status == "PENDING":
            why = board.why(task_id)
            assert ("ready to be claimed" in why) == (model.is_ready(job) and not job.assignee)
            assert ("stuck" in why) == model.is_stuck(job)
        done = {o.task_id: o.result for o in model.awaited(job) if o.status == "COMPLETED"}
        assert board.dependency_results(board.get(task_id)) == done
        broken = {o.task_id for o in model.awaited(job) if o.status in ("FAILED", "CANCELLED")}
        assert board.dependency_failures(board.get(task_id)).keys() == broken
        assert board.history(task_id)[-1].task == board.get(task_id)

    @invariant()
    def the_board_is_the_model(self):
        board, model = self.board, self.model
        tasks = board.list_all()
        assert ids(tasks) == list(model.jobs)
        for task, job in zip(tasks, model.jobs.values(), strict=True):
            expected = {name: v for name, v in vars(job).items() if name not in UNCOMPARED}
            assert {name: getattr(task, name) for name in expected} == expected
            assert [(n.text, n.question, n.asked_by) for n in task.notes] == job.notes
            assert [(a.agent_id, a.outcome) for a in task.attempts] == job.attempts
            if job.status == "FAILED" and job.attempts[-1][1] == "lost":
                assert "lost its claim" in task.result["error"]
            else:
                assert task.result == job.result
            assert Task.from_json((self.path / f"{task.task_id}.json").read_bytes()) == task
        assert sorted(path.stem for path in self.path.glob("*.json")) == sorted(model.jobs)
        assert +Counter(board.counts()) == Counter(job.status for job in model.jobs.values())
        assert ids(board.get_pending()) == ids(filter(model.is_ready, model.in_line()))
        assert board.quarantined() == []
        ticks = {name: (each.next_at, each.last_id) for name, each in model.schedules.items()}
        assert {s.name: (s.next_at, s.last_task_id) for s in board.schedules()} == ticks

    @invariant()
    def no_displaced_holder_is_heard(self):
        for task in self.claims:
            job = self.model.jobs.get(task.task_id)
            if job and job.status in RUNNING and job.claim_token != task.claim_token:
                assert not self.board.heartbeat(task)


@settings(max_examples=EXAMPLES // 3 + 1)
@given(st.integers())
def test_a_crowd_that_fights_over_resources(seed):
    """The machine's many verbs seldom build long queues for a resource; this does little else."""
    chance, machine = random.Random(seed), BoardAgainstModel()
    try:
        for _ in range(3):
            crowd = [
                {
                    "task_type": chance.choice(TYPES),
                    "priority": chance.choice([4, 5, 5]),
                    "max_lost_claims": chance.randint(1, 3),
                    "resources": chance.sample(list(RESOURCES), chance.randint(1, 2)),
                }
                for _ in range(8)
            ]
            machine.post_many(crowd)
            for _ in range(30):
                if chance.random() < 0.15:
                    machine.limit(chance.choice(LIMITED), chance.randrange(4))
                    machine.limit_rate(chance.randint(1, 3), chance.choice([None, 2]))
                if chance.random() < 0.1:
                    machine.pause(chance.choice([None, *AGENTS]), chance.choice(TYPES))
                types = chance.choice([None, TYPES[:1], TYPES[1:]])
                machine.claim_many(chance.choice(AGENTS), chance.choice([1, 1, 3]), types, [])
                machine.time_passes(chance.choice([0, 0, 0, 10]))
                if machine.claims and chance.random() < 0.7:
                    rest = chance.choice([None, None, None, *LIMITED])
                    machine.release(chance.randrange(20), chance.choice([0, 0, 10]), rest)
            machine.mend(chance.randrange(2))
            machine.the_board_is_the_model()
            machine.no_displaced_holder_is_heard()
    finally:
        machine.teardown()


TestBoardAgainstModel = BoardAgainstModel.TestCase
TestBoardAgainstModel.settings = settings(max_examples=EXAMPLES, stateful_step_count=50)
