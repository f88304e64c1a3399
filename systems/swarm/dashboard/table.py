"""A job's table: a row for each input, and a column for each argument and for the result."""

import csv
import heapq
import json
import math
import re
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from functools import partial
from io import StringIO
from itertools import chain, islice
from tempfile import TemporaryFile
from typing import Any

from pydantic import BaseModel, Field

from swarm._frontend.truncation import Data, clip
from swarm._queries import job_rows, search
from swarm._queries.job_rows import JobRow
from swarm._queries.search import Words
from swarm._rules import causes, titles
from swarm._rules.titles import spell
from swarm._values.tagged import untagged
from swarm.dashboard.tasks import statuses_of, told_apart
from swarm.task import TaskStatus
from swarm.task_board import TaskBoard, store_of

PAGE = 25
_COLUMNS_SHOWN, _RESULT_COLUMNS = 16, 8
_CELL_WIDTH, _CELL_SENT = 30, 500  # characters
_SECONDS_A_CALL, _ROWS_A_STEP, _SCANS_KEPT = 0.25, 500, 16
_LAST = ("status", "seconds", "error")
_GIVEN = "arguments."
_CSV_PART = 2**20  # characters
_NUMBER = re.compile(r"-?(\d+(\.\d+)?(e[-+]?\d+)?|inf(inity)?)", re.IGNORECASE).fullmatch


class TableQuery(BaseModel, frozen=True):
    """`sort` is a column's name, after a minus sign for descending order.

    `scan` is any name. A request that repeats it goes on from where the last one stopped.
    """

    parent: str = Field(min_length=1)
    status: str | None = None
    q: str = Field(default="", max_length=1000)
    sort: str = ""
    skip: int = Field(default=0, ge=0, le=10**7)
    scan: str = ""


class Tables:
    """Answers in calls of bounded time. A sort or a search reads the whole job, in several."""

    def __init__(self, board: TaskBoard) -> None:
        self._board = board
        self._lock = threading.Lock()
        self._scans: dict[TableQuery, Iterator[Data]] = {}

    def page(self, query: TableQuery) -> Data:
        """The page as far as it is known. While `is_partial`, ask again with the same `scan`."""
        began = time.thread_time()
        with self._lock:
            scan = self._scans.pop(query, None) or _scan(self._board, query)
        if (page := next(scan))["is_partial"]:
            with self._lock:
                self._scans[query] = scan
                if len(self._scans) > _SCANS_KEPT:
                    del self._scans[next(iter(self._scans))]
        return page | {"cost": round(time.thread_time() - began, 4)}


def _scan(board: TaskBoard, query: TableQuery) -> Iterator[Data]:
    """One pass over a job. Now and then, and at the end, it yields the page as it stands."""
    store, words, wanted = store_of(board), Words(query.q), query.skip + PAGE
    seq = store.read(lambda view: view.seq)
    rows = islice(_rows(board, query), None if query.sort or query.q else wanted)
    first: list[JobRow] = []
    read, matches, is_partial = 0, 0, True
    while is_partial:
        until = time.monotonic() + _SECONDS_A_CALL
        while is_partial:
            step = list(islice(rows, _ROWS_A_STEP))
            found = [row for row in step if _has(words, row)]
            read, matches = read + len(step), matches + len(found)
            first = list(_ordered(first + found, query.sort, wanted))
            is_partial = len(step) == _ROWS_A_STEP
            if time.monotonic() > until:
                break
        counts = store.read(partial(job_rows.counts, parent_id=query.parent))
        in_tab = sum(counts[status] for status in statuses_of(query.status) or counts)
        yield _shown(board, first[query.skip :]) | {
            "counts": counts,
            "matches": matches if query.q else in_tab,
            "share_read": min(read / max(in_tab, 1), 1.0),
            "is_partial": is_partial,
            "page_size": PAGE,
            "seq": seq,
        }


def _shown(board: TaskBoard, rows: list[JobRow]) -> Data:
    values = list(map(_cells, rows))
    names = _columns(dict.fromkeys(chain.from_iterable(values)))
    tasks = [row.task for row in rows]
    states = store_of(board).read(partial(search.states, tasks=tasks))
    return {
        "columns": [_column(name, values) for name in names[:_COLUMNS_SHOWN]],
        "columns_left": max(len(names) - _COLUMNS_SHOWN, 0),
        "rows": [
            {
                "task_id": row.task.task_id,
                "place": row.place,
                "state": state if row.status is row.task.status else row.status,
                "seconds": row.seconds,
                "error": row.error and causes.summary_of(row.error),
            }
            for row, state in zip(rows, states, strict=True)
        ],
    }


def as_csv(board: TaskBoard, query: TableQuery) -> Iterator[str]:
    """All the matching rows, uncut, in the table's order. The board is read before this returns."""
    from swarm.plans.exporter import spreadsheet_cell

    words, names = Words(query.q), dict[str, None]()
    rows: Iterable[JobRow] = (row for row in _rows(board, query) if _has(words, row))
    waiting = TemporaryFile("w+", encoding="ascii")  # noqa: SIM115 - the header needs every row
    for row in _ordered(rows, query.sort, None):
        cells = _cells(job_rows.whole(store_of(board), row))
        names.update(dict.fromkeys(cells))
        cells |= {name: getattr(row, name) for name in _LAST} | {"id": row.task.task_id}
        texts = {name: spreadsheet_cell(untagged(value)) for name, value in cells.items()}
        print(json.dumps(texts), file=waiting)
    columns = [*_columns(names), *_LAST, "id"]
    # An argument goes by its own name, unless another column has that.
    bare = {name: name.removeprefix(_GIVEN) for name in columns}
    headings = [name if short in columns else short for name, short in bare.items()]

    def parts() -> Iterator[str]:
        with waiting:
            # Excel reads a file as UTF-8 only after a byte order mark.
            yield "\ufeff" + _csv_text([map(spreadsheet_cell, headings)])
            waiting.seek(0)
            while lines := list(map(json.loads, waiting.readlines(_CSV_PART))):
                yield _csv_text([line.get(name, "") for name in columns] for line in lines)

    return parts()


def _csv_text(records: Iterable[Iterable[str]]) -> str:
    csv.writer(buffer := StringIO()).writerows(records)
    return buffer.getvalue()


def _rows(board: TaskBoard, query: TableQuery) -> Iterator[JobRow]:
    return job_rows.rows(store_of(board), query.parent, statuses_of(query.status) or None)


def _cells(row: JobRow) -> dict[str, Any]:
    """A row's stored values, by column. A small object of results has a column for each key."""
    task, result = row.task, row.result
    cells = {_GIVEN + name: value for name, value in titles.arguments(row.arguments).items()}
    if task.description.strip() and row.place is None:
        cells["task"] = task.description
    elif not cells:
        cells["task"] = titles.command_of(task) or task.task_id
    is_object = isinstance(result, dict) and titles.TAG not in result and "$file" not in result
    if is_object and 0 < len(result) <= _RESULT_COLUMNS:
        cells |= {f"result.{key}": value for key, value in result.items()}
    elif row.status is TaskStatus.COMPLETED:
        cells["result"] = result
    return cells


def _columns(names: Iterable[str]) -> list[str]:
    """The task, then its arguments, and then its result."""
    return sorted(names, key=lambda name: (name != "task", name.startswith("result")))


def _column(name: str, rows: list[dict[str, Any]]) -> Data:
    write = (lambda text: text[:4000]) if name == "task" else spell
    texts = [write(row[name]) if name in row else "" for row in rows]
    return {
        "name": name,
        "heading": clip(name.removeprefix(_GIVEN), 100),
        "is_numeric": all(_is_number(row[name]) for row in rows if name in row),
        "texts": [text[:_CELL_SENT] for text in told_apart(texts, _CELL_WIDTH)],
        "whole": [clip(text, _CELL_SENT) for text in texts],
    }


def _has(words: Words, row: JobRow) -> bool:
    if not words:
        return True
    texts = [row.error, titles.command_of(row.task), f"status={row.status}"]
    for name, value in _cells(row).items():
        if name != "task":
            text, key = spell(value, sys.maxsize), name.removeprefix("result.")
            texts.append(f"{name.removeprefix(_GIVEN)}={text}")
            if key != name and key not in row.arguments:
                texts.append(f"{key}={text}")
    if row.place is not None:  # an input in a chunk has no id or description to search
        return words.are_in(texts, ())
    return words.are_in([*texts, row.task.description], [row.task.task_id])


def _ordered(rows: Iterable[JobRow], sort: str, limit: int | None) -> Iterable[JobRow]:
    """Stable. Numbers come before text, and empty cells come last, in either direction."""
    if not sort:
        return islice(rows, limit)
    column, is_descending = sort.removeprefix("-"), sort.startswith("-")

    def key(row: JobRow) -> tuple[int, Any]:
        value = getattr(row, column) if column in _LAST else _sortable(_cells(row).get(column))
        if value is None or value == "":
            kind, value = 2, 0
        else:
            kind, value = (0, value) if _is_number(value) else (1, str(value).casefold())
        return -kind if is_descending else kind, value

    if limit is None:
        return sorted(rows, key=key, reverse=is_descending)
    return (heapq.nlargest if is_descending else heapq.nsmallest)(limit, rows, key=key)


def _sortable(data: Any) -> Any:
    """A number of any type as a number, an array by its size, and any other value in words."""
    match data:
        case {"@python": "Decimal" | "float", "value": str(text)} if _NUMBER(text):
            return float(text)
        case {"@python": _, "value": int() | float() as number}:
            return number
        case {"@python": _, "shape": list(shape)} if all(map(_is_number, shape)):
            return math.prod(shape)
        case dict() | list():
            return spell(data)
    return data


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)
