"""Keeping open pages up to date, with each answer worked out once for all of them.

After a panel is read, it rests in proportion to the CPU time that the reading took. So a large or
busy board slows the dashboard's updates, and leaves the CPU to the workers. A rest lasts 1.5 s at
most, unless the panel would then use over 3% of a core.
"""

import asyncio
import logging
import os
import threading
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from pydantic_core import to_json
from starlette.websockets import WebSocket, WebSocketDisconnect

from swarm._frontend import landings
from swarm._frontend.errors import NoBoard
from swarm._frontend.truncation import Data, visible
from swarm._queries.activity import Activity
from swarm._queries.attention import RecentFailures
from swarm._queries.jobs import JobRanking
from swarm.agents.live_replies import LiveReplies
from swarm.dashboard import panels
from swarm.errors import SwarmError
from swarm.task_board import TaskBoard, store_of

Panels = dict[str, bytes]  # JSON, by name

# So that the dashboard does not slow the workers, a panel rests after each read for long enough to
# use only this share of one core.
_SHARE = 0.005
_JOURNAL_SHARE, _JOURNAL_SHARE_AT_REST = 0.03, 0.5
# It rests for at most the first of these, in seconds, unless it would then use over the largest
# share. It never rests for more than the last.
_USUAL_LONGEST_REST, _LARGEST_SHARE, _LONGEST_REST = 1.5, 0.03, 30.0
_WITHOUT_A_COMMIT = 2.0  # seconds between refreshes, since a worker's death makes no commit
_FRAME_SECONDS = 0.2  # the least time between frames
_EMPTY_FRAME_SECONDS = 0.8  # the least time before one that holds no panel
_ANSWERS_KEPT, _ANSWER_SHARE = 32, 0.01
# For how many seconds an answer may be reused, if the board is unchanged and if it has changed.
_REUSE_UNCHANGED, _REUSE_CHANGED = 1.0, 0.5
_log = logging.getLogger("swarm.dashboard")


@dataclass
class _Source:
    read: Callable[[], object]
    every: float
    due: float = 0.0
    read_at: float = 0.0
    cost: float = 0.0  # CPU seconds
    version: bytes | None = None
    problem: str | None = None


class Monitor:
    """Keeps the panels up to date. Thread-safe."""

    def __init__(self, board: TaskBoard, read_only: bool) -> None:
        self._board, self._store = board, store_of(board)
        self._lock = threading.Lock()
        self.failures = RecentFailures(self._store)
        self.ranking = JobRanking(self._store)
        self._activity = Activity(self._store)
        self._journal = _Source(self._activity.advance, 0.0)
        self._sources = {
            "summary": _Source(partial(panels.summary, board), 0.4),
            "attention": _Source(partial(panels.attention, board, self.failures), 0.4),
            "jobs": _Source(partial(panels.jobs, self.ranking, panels.JobsQuery()), 0.4),
            "workers": _Source(partial(panels.workers, board), 1.5),
            "queue": _Source(partial(panels.queue, board), 0.4),
            "landed": _Source(partial(landings.landed, board, None), 5.0),  # it runs git
            "pauses": _Source(partial(panels.pauses, board), 0.4),
            "limits": _Source(partial(panels.limits, board), 0.4),
            "schedules": _Source(partial(panels.schedules, board), 1.0),
            "spending": _Source(partial(panels.spending, board), 1.0),
            "feed": _Source(partial(panels.feed, board, panels.FeedQuery()), 0.4),
            "replies": _Source(LiveReplies(self._store).latest, 0.0),
            "activity": _Source(self._activity.charts, 1.0),
        }
        self._version = b""  # as of the last refresh
        about = {"path": visible(str(board.storage_path)), "read_only": read_only}
        self._panels: Panels = {"board": to_json(about)}

    def refresh(self) -> Panels:
        """Read the panels that are due, and return all. One that fails keeps its last content."""
        with self._lock:
            try:
                require_board(self._board)
                self._store.sweep_now_and_then()  # for files that another program has added
                version = self._store.version()
            except SwarmError as error:
                return self._panels | {"problem": to_json(_message_of(error))}
            self._follow_journal(version)
            for name, source in self._sources.items():
                now = time.monotonic()
                is_old = version != source.version or now - source.read_at > _WITHOUT_A_COMMIT
                if is_old and now >= source.due and (panel := _read(source, version, _SHARE)):
                    self._panels[name] = panel
            self._version = version
            problems = (source.problem for source in (self._journal, *self._sources.values()))
            self._panels["problem"] = to_json(next(filter(None, problems), None))
            return dict(self._panels)

    async def wait_for_change(self) -> None:
        """Return once `refresh` may have something new: after a commit, or as time passes."""
        sources = (self._journal, *self._sources.values())
        if all(s.version == self._version for s in sources) and not self._activity.is_behind:
            with suppress(SwarmError):  # `refresh` reports it
                await self._store.watch(self._version).wait_async(_WITHOUT_A_COMMIT / 2)

    def hurry(self) -> None:
        """Make the next `refresh` read everything, as after a person's action."""
        with self._lock:
            for source in (self._journal, *self._sources.values()):
                source.due, source.version = 0.0, None

    def frame(self, some: Panels) -> bytes:
        """One JSON object of these panels and the time."""
        fields = some | {"now": to_json(self._store.system.time())}
        return b"{%b}" % b",".join(b'"%b":%b' % (k.encode(), v) for k, v in fields.items())

    def _follow_journal(self, version: bytes) -> None:
        journal = self._journal
        is_at_rest = version == journal.version
        is_done = is_at_rest and not self._activity.is_behind and not journal.problem
        if not is_done and time.monotonic() >= journal.due:
            _read(journal, version, _JOURNAL_SHARE_AT_REST if is_at_rest else _JOURNAL_SHARE)
            self._sources["activity"].version = None


def require_board(board: TaskBoard) -> None:
    """Raise NoBoard if the board's folder is gone. Reading it would create an empty board."""
    if not os.path.isdir(board.storage_path):
        raise NoBoard(f"{board.storage_path} is gone; put it back, or run `swarm init`")


def _read(source: _Source, version: bytes, share: float) -> bytes | None:
    began = time.thread_time()
    try:
        panel, source.problem = to_json(source.read()), None
    except Exception as error:  # whatever one panel meets on the board, the others go on
        if source.problem is None:
            is_a_bug = not isinstance(error, SwarmError)
            _log.warning("cannot read the board: %s", error, exc_info=is_a_bug)
        panel, source.problem = None, _message_of(error)
    # Use the cheaper of the last two reads, or one slow import or cold cache would freeze a panel.
    before, source.cost = source.cost, time.thread_time() - began
    cost = min(before, source.cost)
    cap = min(max(_USUAL_LONGEST_REST, cost / _LARGEST_SHARE), _LONGEST_REST)
    rest = min(cost / share, cap)
    source.read_at, source.version = time.monotonic(), version
    source.due = source.read_at + max(source.every, rest)
    return panel


def _message_of(error: Exception) -> str:
    """An error's message, made safe for JSON: it may name a path that is not valid Unicode."""
    return visible(f"{error!s:.1000}" or repr(error))


class Broadcast:
    """Sends each page the whole panels that differ from the ones it has.

    So nothing is queued: a stalled page skips ahead when it wakes, and one that reconnects is up to
    date after one frame. A frame is sent about once a second even if nothing has changed, so that a
    page can tell a quiet board from a server that hangs.
    """

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._panels: Panels = {}
        self._pages: set[asyncio.Event] = set()  # one for each page, set by every refresh
        self._watched = asyncio.Event()

    async def run(self) -> None:
        """Refresh the panels for as long as a page is open. Otherwise the board is not read."""
        while await self._watched.wait():
            self._panels = await asyncio.to_thread(self._monitor.refresh)
            for refreshed in self._pages:
                refreshed.set()
            await asyncio.sleep(_FRAME_SECONDS)
            await self._monitor.wait_for_change()

    async def serve(self, socket: WebSocket) -> None:
        await socket.accept()
        refreshed = asyncio.Event()
        if self._pages and self._panels:  # they are current, so do not wait for the next refresh
            refreshed.set()
        self._pages.add(refreshed)
        self._watched.set()
        try:
            async with asyncio.TaskGroup() as group:
                sending = group.create_task(self._send(socket, refreshed))
                while (await socket.receive())["type"] != "websocket.disconnect":
                    pass
                sending.cancel()
        finally:
            self._pages.remove(refreshed)
            if not self._pages:
                self._watched.clear()

    async def _send(self, socket: WebSocket, refreshed: asyncio.Event) -> None:
        sent: Panels = {}
        sent_at = time.monotonic()
        with suppress(WebSocketDisconnect):
            while await refreshed.wait():
                refreshed.clear()
                changed = {k: panel for k, panel in self._panels.items() if panel != sent.get(k)}
                if changed or time.monotonic() - sent_at >= _EMPTY_FRAME_SECONDS:
                    sent, sent_at = self._panels, time.monotonic()
                    await socket.send_text(self._monitor.frame(changed).decode())


class SharedAnswers:
    """A short-lived cache of answers. It computes one at a time, so it takes at most one core."""

    def __init__(self, board: TaskBoard) -> None:
        self._store = store_of(board)
        self._lock = threading.Lock()
        self._answers: dict[Hashable, tuple[bytes, bytes, float, float]] = {}

    def get(self, key: Hashable, compute: Callable[[], Data]) -> bytes:
        """JSON, with two more fields by which a page paces itself.

        `seq` is the newest change that the answer has seen, and `cost` its CPU time in seconds.
        """
        with self._lock:
            version = self._store.version()
            if key in self._answers:
                body, seen, at, cost = self._answers[key]
                stale_life = min(cost / _ANSWER_SHARE, _REUSE_CHANGED)
                if time.monotonic() < at + (_REUSE_UNCHANGED if seen == version else stale_life):
                    return body
            began, seq = time.thread_time(), self._store.read(lambda view: view.seq)
            data = compute()
            cost = time.thread_time() - began
            body = to_json(data | {"seq": seq, "cost": round(cost, 4)})
            if len(self._answers) >= _ANSWERS_KEPT:
                self._answers.clear()
            self._answers[key] = body, version, time.monotonic(), cost
            return body

    def forget(self) -> None:
        with self._lock:
            self._answers.clear()
