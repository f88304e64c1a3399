"""Real workers, against Huey's tasks and consumer.

Post the tasks, start the worker program with two processes, and stop the clock when the last result
is stored. Start-up is included. Both run the same function on the same payload, and log only
warnings. The programs are `python -m swarm.worker --processes 2 --drain` and
`huey_consumer -k process -w 2`.

swarm's worker claims and finishes quick tasks in batches, as it does by default. Huey on SQLite has
no batches, so it posts singly in both comparisons. It deletes a task as it hands it out, so a
worker that is killed loses the task.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from functools import partial
from statistics import median

from benchmarks.harness import boards, huey_app
from benchmarks.harness.boards import DURABILITIES, HEADINGS, Durability
from benchmarks.harness.checks import require_each_once
from benchmarks.harness.contenders import need
from benchmarks.harness.work import payload
from benchmarks.harness.workers import Program, program, swarm_worker
from benchmarks.measurement import Bar, Chart, Figure, Run, at_least, in_turns, timed
from swarm import TaskBoard

BATCH, SINGLY, HUEY = "swarm, one batch", "swarm, single posts", "Huey on SQLite"
HEADLINE = Chart(
    "headline",
    "Tasks a second, from first post to last result",
    "Two worker processes, start-up included",
)


@dataclass(frozen=True)
class Lap:
    """The seconds spent posting, from launch to the first task, and from there to the end."""

    post: float
    start: float
    drain: float

    @property
    def seconds(self) -> float:
        return self.post + self.start + self.drain


def _lap(
    who: str,
    tasks: int,
    post: Callable[[], object],
    workers: AbstractContextManager[Program],
    stored: Callable[[], int],
) -> Lap:
    posting = timed(post)
    launched = time.monotonic()
    with workers as running:
        running.wait_for_results(tasks, stored)
        ended = time.monotonic()
    entries = running.entries()
    require_each_once(who, (entry.number for entry in entries), tasks)
    first = min(entry.began for entry in entries)
    return Lap(posting, first - launched, ended - first)


def _swarm(run: Run, durability: Durability, tasks: int, *, batch: bool) -> Lap:
    with TaskBoard(run.directory(), durability=durability) as board:

        def post() -> None:
            if batch:
                board.post_many([boards.task(number) for number in range(tasks)])
            else:
                for number in range(tasks):
                    board.post(boards.task(number))

        flags = ("--processes", "2", "--drain", "--log-level", "warning")
        workers = swarm_worker(board.storage_path, run.directory(), durability, *flags)
        return _lap("swarm", tasks, post, workers, partial(boards.completed, board))


def _huey(run: Run, durability: Durability, tasks: int) -> Lap:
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
        return _lap("Huey", tasks, post, workers, huey.result_count)


def measure(run: Run) -> Iterator[Figure]:
    need("huey")
    for durability in DURABILITIES:
        tasks = run.size({"process": 5000, "power": 2500}[durability], quick=200)
        trials: dict[str, Callable[[], Lap]] = {
            BATCH: partial(_swarm, run, durability, tasks, batch=True),
            SINGLY: partial(_swarm, run, durability, tasks, batch=False),
            HUEY: partial(_huey, run, durability, tasks),
        }
        laps = in_turns(trials, run.size(3, quick=1))
        rates = {who: [tasks / lap.seconds for lap in laps[who]] for who in laps}
        for who, target in ((BATCH, at_least(2)), (SINGLY, None)):
            yield Figure.ratio(f'"{durability}": {who}, over Huey', rates[who], rates[HUEY], target)
        for who, own in laps.items():
            note = (
                f"{tasks:,} tasks: post {median(lap.post for lap in own):.2f} s, "
                f"start {median(lap.start for lap in own):.2f} s, "
                f"drain {median(lap.drain for lap in own):.2f} s"
            )
            bar = Bar(HEADLINE, f"{HEADINGS[durability]}\n{tasks:,} tasks", who)
            yield Figure.median(f'"{durability}": {who}', rates[who], "tasks/s", None, note, bar)
