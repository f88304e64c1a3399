"""A busy board to look at: two hours of invented work, played through the real verbs."""

import heapq
import random
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from subprocess import PIPE, Popen

from swarm import Task, TaskBoard
from swarm.agents import Usage, budgets, set_budget
from swarm.governance import Governance
from swarm.messaging import SocialLayer
from swarm.task_board import store_of
from swarm.testing import FakeClock
from tests.swarm.dashboard.rig import land_after_a_run, replying, repository, submit_for_review

AGENTS = ["ada", "bo", "cyd", "dee", "eli", "fen"]
MODULES = ["billing", "auth", "search", "exports", "webhooks", "invoices", "sessions", "reports"]
JOBS = {
    "Port the test suite to pytest": ("port", "Port the {} tests", 0, 150),
    "Type the public API": ("types", "Add type hints to {}", 1500, 130),
    "Review for release 4.2": ("review", "Review the changes to {}", 3900, 190),
}
POSTS = [
    ("cyd", "insight", None, "The flaky invoice tests all share one frozen clock fixture."),
    ("bo", "question", "release", "Does 4.2 still have to support Postgres 13?"),
    ("ada", "status", None, "The port is finished, apart from one failure in webhooks."),
]
REPLY = (
    "The retry loop in exports swallows the last error, so a full disk reads as an empty "
    "report. Raise after the final attempt, and"
)


EXPORT = """def export(report, attempts=3):
    for attempt in range(attempts):
        try:
            return write(report)
        except OSError:
{}
"""
EXPORT_BEFORE = EXPORT.format("            time.sleep(2**attempt)\n    return None")
EXPORT_AFTER = EXPORT.format(
    "            if attempt == attempts - 1:\n"
    "                raise\n"
    "            time.sleep(2**attempt)"
)
RELEASE = "Release 4.2"
MIGRATION = {"argv": ["alembic", "upgrade", "head"], "env": {"DB": "pg://app:secret@staging/shop"}}
SURVEY = "Sensor survey"
STAGES = ["Build", "Test", "Package", "Stage"]


@contextmanager
def busy_board(folder):
    path = repository(folder, {"exports.py": EXPORT_BEFORE})
    clock = FakeClock(time.time() - 7100)
    with TaskBoard(path, durability="process", clock=clock) as past:
        past.set_limit("ci", concurrent=8)
        _work(past, clock, until=time.time() - 700)
        _trouble(past, clock)
        _work_on(past, clock)
    with TaskBoard(path, durability="process") as board, ExitStack() as stack:
        _rules(board)
        _release(board)
        _survey(board)
        summary = "Invoices now round half to even, with a test for 0.125."
        files, usage = {"rounding.py": "HALF_EVEN = True\n"}, {"cost": 0.42, "tokens": 61_000}
        land_after_a_run(board, "rounding", files, summary, "Fix the rounding of invoices", **usage)
        description = "Raise the last error of an export"
        submit_for_review(
            board,
            "fix-export",
            {"exports.py": EXPORT_AFTER},
            task_type="fix",
            description=description,
        )
        for place, agent in enumerate(AGENTS[:-1]):
            run_id = stack.enter_context(_alive(path, agent))
            task = board.claim_next(agent, "review", run_id=run_id)
            board.start(task)
            board.heartbeat(task, progress=0.85 - 0.17 * place, message="Reading the diff")
        stack.enter_context(replying(board, "reviewer", REPLY))
        set_budget(board, cost=25)
        for _ in range(40):
            usage = Usage(prompt_tokens=41_000, completion_tokens=5200)
            store_of(board).write(
                partial(
                    budgets.charge, agent_id="reviewer", usage=usage, cost=0.37, estimated=False
                )
            )
        yield board


@contextmanager
def _alive(path, agent):
    """A process that holds a presence lock until its input closes."""
    code = (
        "import sys, swarm; run = swarm.TaskBoard(sys.argv[1]).presence(sys.argv[2]); "
        "print(run.run_id, flush=True); sys.stdin.read()"
    )
    with Popen([sys.executable, "-c", code, path, agent], stdin=PIPE, stdout=PIPE) as process:
        yield process.stdout.readline().decode().strip()


def _work(board, clock, until, agents=AGENTS, jobs=JOBS):
    chance, began = random.Random(4), clock()
    arrivals = sorted(
        (began + start + number // 10 * 10 * 19, job, number)
        for job, (_, _, start, count) in jobs.items()
        for number in range(count)
    )
    turns = [(began + place, agent, None) for place, agent in enumerate(agents)]
    while turns:
        at, agent, task = heapq.heappop(turns)
        while arrivals and arrivals[0][0] <= at:
            posted, job, number = arrivals.pop(0)
            board.post(_task(job, number, posted, chance))
        clock.advance(max(0, at - clock()))
        if task and chance.random() < 0.04:
            board.fail(task, "TimeoutError: the test run took over 300 s")
        elif task:
            board.complete(task, {"files_changed": chance.randint(1, 9), "tests": "passed"})
        if at < until:
            task = board.claim_next(agent, ["port", "types", "review"])
            heapq.heappush(turns, (at + (chance.uniform(25, 135) if task else 9), agent, task))
    board.post_many(_task(job, number, clock(), chance) for _, job, number in arrivals)


def _task(job, number, posted, chance):
    kind, title, _, _ = JOBS[job]
    module = chance.choice(MODULES)
    return Task(
        task_id=f"{kind}-{number:03}",
        task_type=kind,
        description=title.format(module),
        parent_id=job,
        payload={"module": f"src/{module}", "branch": "release/4.2"},
        labels=[module],
        resources=["ci"] if number >= 170 else [],
        max_retries=3,
        created_at=posted,
    )


def _trouble(board, clock):
    def post(task_id, description, **fields):
        fields = {"task_type": "ops", "created_at": clock(), **fields}
        board.post(Task(task_id=task_id, description=description, **fields))

    post("port-webhooks", "Port the webhook signature tests", parent_id=next(iter(JOBS)))
    failed = board.claim("port-webhooks", "ada")
    board.add_note("port-webhooks", "The fixture signs with the old key.", "ada")
    board.fail(failed, "AssertionError: expected 200, got 401")
    post("drop-column", "Drop the legacy plan column", depends_on=["port-webhooks", "port-001"])
    board.hold("drop-column", "is the March backup verified?", author="dee")
    Governance(board).register("migrator", "supervised")
    post("migrate-staging", "Migrate the staging database", action="update", **MIGRATION)
    board.claim_next("migrator", "ops")
    for number in range(30):
        post(f"sync-{number}", f"Sync customer {4100 + number}")
        error = f"HTTP 503 from the billing service for customer {4100 + number}"
        board.fail(
            board.claim(f"sync-{number}", "bo"), error if number % 4 else "KeyError: 'vat_id'"
        )
    post("reindex", "Rebuild the search index")
    board.claim("reindex", "fen")
    for sender, kind, channel, content in POSTS:
        SocialLayer(board).post(sender, content, kind, channel=channel)


def _rules(board):
    board.set_limit("billing-api", rate="5/s")
    board.schedule("nightly-backup", Task(task_type="backup"), cron="0 3 * * *")


def _release(board):
    """A job with dependencies, held up by one failure and one question."""
    tasks = [Task(task_id="freeze", task_type="release", description="Freeze the branch")]
    for place, module in enumerate(MODULES):
        for stage, before in zip(STAGES, [None, *STAGES], strict=False):
            needs = [f"{before}-{module}".lower() if before else "freeze"]
            if stage == "Package" and place % 2:
                needs.append(f"test-{MODULES[place - 1]}")
            task_id, description = f"{stage.lower()}-{module}", f"{stage} {module}"
            tasks.append(
                Task(
                    task_id=task_id, task_type="release", description=description, depends_on=needs
                )
            )
    board.post_many(task.model_copy(update={"parent_id": RELEASE}) for task in tasks)
    board.hold("package-reports", "which signing key?", author="cyd")
    for task in tasks[:-8] + tasks[-8:-7] + tasks[-4:-2]:
        if claimed := board.claim(task.task_id, "ada"):
            if task.task_id == "test-search":
                board.fail(claimed, "\x1b[31mFAILED\x1b[0m test_ranking: expected 3 hits, got 0")
            else:
                board.complete(claimed)


def _survey(board):
    """A map over long paths."""
    chance, folder = random.Random(6), "/data/projects/survey/2031/raw/sensors/north-field"
    for number in range(12):
        payload = {"path": f"{folder}/station-{number:02}/readings.csv", "window": 5 + number % 3}
        task_id = board.post(Task(task_type="measure", parent_id=SURVEY, payload=payload))
        task = board.claim(task_id, "ada")
        if number == 7:
            board.fail(task, "ValueError: row 212 has no timestamp")
        else:
            peak = round(chance.uniform(10, 40), 2)
            board.complete(task, {"rows": chance.randint(900, 9000), "peak": peak})


def _work_on(board, clock):
    """Until a moment ago, without the agent that has fallen silent."""
    _work(board, clock, time.time() - 135, AGENTS[:-1], {})
    chance = random.Random(5)
    board.post_many(_task([*JOBS][-1], n, clock(), chance) for n in range(190, 260))
