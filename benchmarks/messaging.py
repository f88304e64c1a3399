"""Messages.

Delivery runs from the call of `publish`, synced, to the moment a subscriber in another process has
the record. Events come at uneven intervals, after the subscriber has slowed to its idle rate of
polling. The two boards compared hold 1,000 and 100,000 posts: each is public and mentions one
member, who has read none. "No slower" is taken as within a quarter, the noise of such short calls.
"""

import multiprocessing
import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median

from benchmarks.measurement import (
    Figure,
    Run,
    at_most,
    in_turns,
    milliseconds,
    require,
    timed,
    under,
)
from swarm import EventBus, SocialLayer, TaskBoard
from swarm._storage.views.transaction import Transaction
from swarm.messaging.social import Post, PostType, send
from swarm.task_board import store_of

SMALL, BATCH, PAGE, ROUNDS = 1000, 500, 50, 15
PATIENCE = 60


@contextmanager
def prepare(run: Run) -> Iterator[dict[int, SocialLayer]]:
    def fill(txn: Transaction) -> None:
        post = Post(
            sender="writer", content="@reader, the build is green", post_type=PostType.STATUS
        )
        for _ in range(BATCH):
            send(txn, post)

    with ExitStack() as stack:
        layers = {}
        for size in (SMALL, run.size(100_000, quick=2000)):
            board = stack.enter_context(TaskBoard(run.directory(), durability="process"))
            layers[size] = SocialLayer(board)
            layers[size].join("reader")
            for _ in range(size // BATCH):
                store_of(board).write(fill)
        yield layers


def _listen(folder: Path, count: int, pipe: Connection) -> None:
    with TaskBoard(folder) as board, EventBus(board).subscribe("ping", timeout=PATIENCE) as pings:
        pipe.send(None)
        for _ in range(count):
            sent = next(pings).event
            pipe.send(time.monotonic() - sent)


def _deliveries(folder: Path, count: int) -> Iterator[float]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    listener = context.Process(target=_listen, args=(folder, count, theirs), daemon=True)
    chance = random.Random(0)
    with TaskBoard(folder) as board:
        listener.start()
        try:
            require(ours.poll(PATIENCE), "the subscriber did not start")
            ours.recv()
            for _ in range(count):
                time.sleep(chance.uniform(0.035, 0.075))
                EventBus(board).publish("ping", time.monotonic())
                require(ours.poll(PATIENCE), "an event was not delivered")
                yield ours.recv()
        finally:
            listener.kill()
            listener.join()


def _seconds(call: Callable[[SocialLayer], object], social: SocialLayer) -> float:
    return median(timed(partial(call, social)) for _ in range(20))


def measure(run: Run, layers: dict[int, SocialLayer]) -> Iterator[Figure]:
    waits = milliseconds(_deliveries(run.directory(), run.size(80, quick=5)))
    yield Figure.median("Delivery between processes", waits, "ms", under(20))

    for size, social in layers.items():
        require(social.unread_count("reader") == size, "the unread count is wrong")
        require(len(social.feed(limit=PAGE)) == PAGE, "the newest page is short")
    large = max(layers)
    calls: dict[str, Callable[[SocialLayer], object]] = {
        f"Newest page of {PAGE}": lambda social: social.feed(limit=PAGE),
        "Unread count": lambda social: social.unread_count("reader"),
    }
    for name, call in calls.items():
        times = in_turns({n: partial(_seconds, call, layers[n]) for n in layers}, ROUNDS)
        title = f"{name}, {large:,} posts"
        yield Figure.median(title, milliseconds(times[large]), "ms")
        yield Figure.ratio(f"{title} against {SMALL:,}", times[large], times[SMALL], at_most(1.25))
