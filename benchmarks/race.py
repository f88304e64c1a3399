"""Real workers, against Huey and DBOS.

Post the tasks, start two worker processes, and stop the clock when the last result is stored.
Start-up is included, and all run the same function. Huey has no batches, and deletes a task as it
hands it out, so a killed worker loses it. DBOS, like swarm, keeps claims, results and history; it
posts in one transaction, and has one round with a fifth of the tasks, because it takes so long.

The programs are `python -m swarm.worker --processes 2 --drain`, `huey_consumer -k process -w 2` and
harness/dbos_app.py, and log only warnings. swarm's worker claims and finishes quick tasks in
batches, as it does by default. Synced, Huey syncs each task three times (post, hand-out and
result), while swarm syncs once for a batch of posts or of results, and not for claims.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from functools import partial
from statistics import median

from benchmarks.harness import client, dbos_app, huey_app, swarm_app
from benchmarks.harness.boards import DURABILITIES, HEADINGS, Durability
from benchmarks.harness.checks import require_each_once
from benchmarks.harness.contenders import need
from benchmarks.harness.versions import TODAY, Version, released
from benchmarks.harness.work import payload
from benchmarks.harness.workers import Program, program
from benchmarks.measurement import Bar, Chart, Figure, Run, at_least, at_most, in_turns, timed

BATCH, MAPPED, SINGLY = "swarm, one batch", "swarm, a mapped function", "swarm, single posts"
RELEASED, HUEY, DBOS = "released swarm, one batch", "Huey on SQLite", "DBOS on SQLite"
TASKS = {"process": 20_000, "power": 10_000}
OVER_HUEY = {"process": at_least(0.6), "power": at_least(3)}
HEADLINE = Chart(
    "headline",
    "Tasks a second, from first post to last result",
    "Two worker processes, start-up included",
)


@dataclass(frozen=True)
class Lap:
    """The seconds spent posting, from launch to the first task, and from there to the end."""

    tasks: int
    post: float
    start: float
    drain: float

    @property
    def rate(self) -> float:
        return self.tasks / (self.post + self.start + self.drain)


def _lap(
    who: str,
    tasks: int,
    posting: float,
    workers: AbstractContextManager[Program],
    stored: Callable[[], int],
) -> Lap:
    launched = time.monotonic()
    with workers as running:
        running.wait_for_results(tasks, stored)
        ended = time.monotonic()
    entries = running.entries()
    require_each_once(who, (entry.number for entry in entries), tasks)
    first = min(entry.began for entry in entries)
    return Lap(tasks, posting, first - launched, ended - first)


def _swarm(
    run: Run, durability: Durability, tasks: int, version: Version, post: Callable[..., float]
) -> Lap:
    board = run.directory()
    flags = ["--processes", "2", "--drain", "--log-level", "warning"]
    if post is client.post_map:
        flags += ["--app", f"{swarm_app.__name__}:app"]
    with version.client(board, durability) as poster:
        workers = version.worker(board, run.directory(), durability, *flags)
        stored = partial(poster.call, client.completed)
        return _lap("swarm", tasks, poster.call(post, tasks), workers, stored)


def huey_lap(run: Run, durability: Durability, tasks: int) -> Lap:
    folder = run.directory()
    database, synced = str(folder / "huey.db"), durability == "power"
    huey, enqueue = huey_app.application(database, synced)

    def post() -> None:
        for number in range(tasks):
            enqueue(payload(number))

    workers = program(
        ["huey.bin.huey_consumer", f"{huey_app.__name__}.huey", "-k", "process", "-w", "2", "-q"],
        folder,
        {huey_app.DATABASE_VARIABLE: database, huey_app.SYNCED_VARIABLE: str(synced)},
    )
    with closing(huey.storage):
        return _lap("Huey", tasks, timed(post), workers, huey.result_count)


def _dbos(run: Run, durability: Durability, tasks: int) -> Lap:
    folder = run.directory()
    database, synced = str(folder / "dbos.db"), durability == "power"
    dbos_app.create(database)
    poster, engine = dbos_app.poster(database, synced)
    posting = timed(lambda: dbos_app.post_batch(poster, engine, tasks))
    poster.destroy()
    workers = program([dbos_app.__name__, database, str(synced)], folder)
    return _lap("DBOS", tasks, posting, workers, partial(dbos_app.completed, database))


def measure(run: Run) -> Iterator[Figure]:
    need("huey", "dbos")
    for durability in DURABILITIES:
        tasks = run.size(TASKS[durability], quick=200)
        swarm = partial(_swarm, run, durability, tasks)
        trials: dict[str, Callable[[], Lap]] = {
            BATCH: partial(swarm, TODAY, client.post_batch),
            MAPPED: partial(swarm, TODAY, client.post_map),
            SINGLY: partial(swarm, TODAY, client.post_singly),
            RELEASED: partial(swarm, released(run), client.post_batch),
            HUEY: partial(huey_lap, run, durability, tasks),
        }
        laps = in_turns(trials, run.size(5, quick=1))
        laps[DBOS] = [_dbos(run, durability, tasks // 5)]
        rates = {who: [lap.rate for lap in laps[who]] for who in laps}
        name = f'"{durability}": {BATCH}, over Huey'
        yield Figure.ratio(name, rates[BATCH], rates[HUEY], OVER_HUEY[durability])
        name = f'"{durability}": time of a mapped function over a handler'
        yield Figure.ratio(name, rates[BATCH], rates[MAPPED], at_most(1.25))
        for who, own in laps.items():
            note = (
                f"{own[0].tasks:,} tasks: post {median(lap.post for lap in own):.2f} s, "
                f"start {median(lap.start for lap in own):.2f} s, "
                f"drain {median(lap.drain for lap in own):.2f} s"
            )
            bar = Bar(HEADLINE, f"{HEADINGS[durability]}\n{tasks:,} tasks", who)
            yield Figure.median(f'"{durability}": {who}', rates[who], "tasks/s", None, note, bar)
