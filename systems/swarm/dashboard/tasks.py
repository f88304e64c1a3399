"""The list of tasks, a job's graph, and how a task is named wherever it is mentioned."""

import re
from collections.abc import Collection, Sequence
from functools import partial
from itertools import accumulate, islice, pairwise
from os.path import commonprefix

from pydantic import BaseModel, Field

from swarm._frontend.truncation import Data, clip, headline
from swarm._queries import dependencies, finding, search
from swarm._queries.search import Scan
from swarm._rules import causes, chunks
from swarm._rules.decisions import options
from swarm._rules.titles import spell, title
from swarm.task import RUNNING, Task, TaskStatus
from swarm.task_board import TaskBoard, store_of

PAGE = 25
_LABELS_SHOWN = 3
_NAME_WIDTH, _NODE_WIDTH, _TITLE_READ, _TITLE_SENT = 40, 22, 8000, 300  # characters
_HEAD, _BEFORE, _AFTER = 10, 12, 14  # characters kept at the start, and around each difference
_LEAST_GAP = 4
_WORD_START = re.compile(r"[^\s/,]*\Z").search


class Query(BaseModel, frozen=True):
    """The list's filters. `q` is words that must all occur, and `before` is a page's `next`."""

    status: str | None = None
    type: str | None = None
    parent: str | None = None
    label: str | None = None
    cause: str | None = None
    q: str = Field(default="", max_length=1000)
    before: int = Field(default=0, ge=0, lt=2**40)

    def scan(self, board: TaskBoard) -> Scan:
        return Scan(
            store_of(board),
            statuses=statuses_of(self.status),
            task_type=self.type,
            parent_id=self.parent,
            label=self.label,
            words=self.q,
            cause=self.cause,
            next=self.before,
        )


def statuses_of(tab: str | None) -> Collection[TaskStatus]:
    """Those that a tab of the page stands for. Empty means all. Raises InvalidInput."""
    if not tab:
        return ()
    return RUNNING if tab.upper() == "RUNNING" else [finding.status_of(tab)]


def page(board: TaskBoard, query: Query) -> Data:
    """Tasks, newest first. The work is bounded, so a page may be short and still have a `next`.

    `counts` are those of the board, or of the job. They come with the list so that the two agree.
    """
    counts, scan = board.counts(query.parent or None), query.scan(board)
    found = list(islice(scan.tasks(), PAGE + 1))
    return {
        "tasks": rows(board, found[:PAGE]),
        "next": found[PAGE - 1].sequence if len(found) > PAGE else scan.next,
        "counts": counts,
    }


def count(board: TaskBoard, query: Query) -> Data:
    """The matches from `before` as far as `next`. The caller adds up the parts."""
    scan = query.scan(board)
    return {"count": scan.count(), "next": scan.next}


class GraphQuery(BaseModel, frozen=True):
    parent: str = Field(min_length=1)


def graph(board: TaskBoard, query: GraphQuery) -> Data:
    """A job's dependency graph. An edge is a pair of indexes into `nodes`."""
    found = store_of(board).read(partial(dependencies.graph, parent_id=query.parent))
    vertices = [*(task.task_id for task in found.tasks), *found.groups]
    index = {vertex: place for place, vertex in enumerate(vertices)}
    named = mentions(board, found.tasks, _NODE_WIDTH)
    nodes = [
        mention | {"is_outside": task.parent_id != query.parent}
        for task, mention in zip(found.tasks, named, strict=True)
    ]
    blockers = mentions(board, [task for task, _ in found.blockers])
    return {
        "nodes": nodes + [group._asdict() | {"size": n} for group, n in found.groups.items()],
        "edges": [(index[before], index[after]) for before, after in found.edges],
        "blockers": [
            mention | {"holds_up": count, "is_exact": count < dependencies.MAX_HELD_UP}
            for (_, count), mention in zip(found.blockers, blockers, strict=True)
        ],
        "blockers_in_all": found.blockers_in_all,
        "children": found.children,
        "has_all_edges": found.has_all_edges,
    }


def mentions(board: TaskBoard, tasks: Sequence[Task], width: int = _NAME_WIDTH) -> list[Data]:
    """What a link to each task shows. The titles can be told apart within `width` characters."""
    states = store_of(board).read(partial(search.states, tasks=tasks))
    titles = told_apart([headline(title(task)[:_TITLE_READ], _TITLE_READ) for task in tasks], width)
    return [
        {"task_id": task.task_id, "title": clip(text, _TITLE_SENT), "state": state}
        for task, text, state in zip(tasks, titles, states, strict=True)
    ]


def rows(board: TaskBoard, tasks: Sequence[Task]) -> list[Data]:
    return [
        each | _row(task, each) for task, each in zip(tasks, mentions(board, tasks), strict=True)
    ]


def _row(task: Task, mention: Data) -> Data:
    has_died = mention["state"] == "DIED"
    has_result = task.status is TaskStatus.COMPLETED and task.result is not None
    has_result = has_result and not chunks.is_chunk(task)  # the job's table has those
    return {
        "revision": task.revision,
        "created_at": task.created_at,
        "task_type": task.task_type,
        "status": task.status,
        "labels": task.labels[:_LABELS_SHOWN],
        "agent": task.claimed_by,
        "progress": task.progress and task.progress.fraction,
        "trouble": clip(f"its worker {task.claimed_by} died" if has_died else _trouble(task), 400),
        "result": spell(task.result, 200) if has_result else None,
        "has_choices": bool(task.choices),
        "at": task.finished_at or task.claimed_at or task.created_at,
        "actions": options(task),
    }


def _trouble(task: Task) -> str:
    """A held task's question, how far a landing is, or the error of a failure or a retry."""
    text = task.hold_reason or causes.error_of(task)
    if task.status in RUNNING:
        text = task.progress.message if task.progress and task.review else ""
    elif task.review and task.hold_reason:
        text = text.partition(": ")[2] or text  # why it needs review, such as a protected file
    elif task.status is TaskStatus.PENDING and task.attempts:
        text = task.attempts[-1].error or ""
    return causes.summary_of(text) if text else ""


def told_apart(texts: Sequence[str], width: int) -> list[str]:
    """The texts, less what they share where that would push a difference beyond `width`.

    The page cuts off whatever is still too long at its end.
    """
    distinct = sorted(set(texts))
    shared = [len(commonprefix(pair)) for pair in pairwise(distinct)]  # noqa: RUF071
    short = {
        text: _around(text, _falling(shared[:at][::-1]) | _falling(shared[at:]), width)
        for at, text in enumerate(distinct)
        if len(text) > width
    }
    return [short.get(text, text) for text in texts]


def _falling(shared: list[int]) -> set[int]:
    """Where a text first differs from each of those on one side of it in sorted order."""
    return set(accumulate(shared, min))


def _around(text: str, differences: set[int], width: int) -> str:
    if max(differences, default=0) < width - _AFTER:
        return text
    kept, end = text[:_HEAD], _HEAD
    for at in sorted(differences):
        word = _WORD_START(text, max(at - _BEFORE, 0), at)
        start = word.start() if word else at
        if start - end > _LEAST_GAP:
            kept, end = kept + "…", start
        kept, end = kept + text[end : at + _AFTER], max(end, at + _AFTER)
    return kept + text[end:]
