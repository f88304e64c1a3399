"""Carrying log records from a worker's processes to the logging of the program that started it.

Swarm's own records travel under their logger's name. For a handler's records, each runner gets a
copy of the program's logging setup, with a stand-in for each logging handler.
"""

import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from pydantic_core import to_jsonable_python

from swarm._util.own_code import PLAIN

Send = Callable[[logging.LogRecord], object]
OUR_LOGGERS = ("swarm", "swarm.worker")


def all_loggers() -> list[logging.Logger]:
    known = [logging.root, *logging.root.manager.loggerDict.values()]
    return [logger for logger in known if isinstance(logger, logging.Logger)]


def is_ours(logger: logging.Logger) -> bool:
    return logger.name.partition(".")[0] == "swarm"


def handlers_of(logger: logging.Logger | None) -> Iterator[logging.Handler]:
    """Every logging handler that receives the logger's records."""
    while logger:
        yield from logger.handlers
        logger = logger.parent if logger.propagate else None


def set_levels(levels: dict[str, int]) -> None:
    for name, level in levels.items():
        logging.getLogger(name).setLevel(level)


@contextmanager
def diverting(send: Send, *, all_threads: bool = False) -> Iterator[None]:
    """Give `send` the records that swarm logs in this thread, in place of their handlers."""
    pid, thread = os.getpid(), threading.get_ident()

    def divert(record: logging.LogRecord) -> bool:
        is_diverted = os.getpid() == pid and (all_threads or threading.get_ident() == thread)
        if is_diverted:
            send(record)
        return not is_diverted

    loggers = list(map(logging.getLogger, OUR_LOGGERS))
    for logger in loggers:
        logger.filters = [divert, *logger.filters]
    try:
        yield
    finally:
        for logger in loggers:
            logger.filters = [each for each in logger.filters if each is not divert]


def fields_of(record: logging.LogRecord) -> dict[str, Any]:
    """The record as plain values, for `logging.makeLogRecord`."""
    fields = vars(record) | {"msg": record.getMessage(), "args": None, "exc_info": None}
    if record.exc_info and not record.exc_text:
        fields["exc_text"] = logging.Formatter().formatException(record.exc_info)
    for name, value in fields.items():
        try:
            if type(value) not in PLAIN:
                fields[name] = to_jsonable_python(value, fallback=str)
        except Exception:  # a cycle, say
            fields[name] = repr(value)
    return fields


def deliver(record: logging.LogRecord, handlers: Sequence[logging.Handler]) -> None:
    """In the program: handle a record of swarm's own, or one that a stand-in has sent."""
    number, is_filtered = vars(record).pop("_swarm_handler", (None, False))
    if is_filtered:
        with handlers[number].lock or nullcontext():
            handlers[number].emit(record)
    else:
        (logging.getLogger(record.name) if number is None else handlers[number]).handle(record)


class LoggingCopy:
    """How the program has set up these loggers. `handlers` stay behind when it is pickled."""

    def __init__(self, loggers: list[logging.Logger]) -> None:
        self.handlers: list[logging.Handler] = []
        self._disabled_up_to = logging.root.manager.disable
        self._loggers = {
            each.name: (each.level, each.propagate, each.disabled, each.filters, self._copies(each))
            for each in loggers
            if not is_ours(each)
        }

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"handlers": []}

    def install(self, send: Send) -> None:
        """In a runner, after it has imported the handlers. What the program left unset stays."""
        StandIn.send = staticmethod(send)
        logging.disable(max(self._disabled_up_to, logging.root.manager.disable))
        for name, (level, propagate, disabled, filters, stand_ins) in self._loggers.items():
            logger = logging.getLogger(name)
            if stand_ins or level != (logging.NOTSET if logger.parent else logging.WARNING):
                logger.setLevel(level)
            logger.propagate &= propagate
            logger.disabled |= disabled
            logger.filters = filters or logger.filters
            logger.handlers = stand_ins or logger.handlers

    def _copies(self, logger: logging.Logger) -> list[logging.Handler]:
        copies: list[logging.Handler] = []
        for each in logger.handlers:
            if not isinstance(each, logging.NullHandler):
                copies.append(StandIn(len(self.handlers), each.level, each.filters, each.formatter))
                self.handlers.append(each)
        return copies


class StandIn(logging.Handler):
    """Filters a record as one of the program's handlers would, and sends it to that handler.

    Without `filters`, the program applies them: they or the formatter could not be pickled.
    """

    send: Send

    def __init__(
        self, number: int, level: int, filters: list[Any] | None = None, formatter: Any = None
    ) -> None:
        super().__init__(level)
        self._number, self.is_faithful = number, filters is not None
        self.filters, self.formatter = filters or [], formatter

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        try:
            cloudpickle.dumps((self.filters, self.formatter))
        except Exception:
            return StandIn, (self._number, self.level)
        return StandIn, (self._number, self.level, self.filters, self.formatter)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            address = {"_swarm_handler": (self._number, self.is_faithful)}
            self.send(logging.makeLogRecord(vars(record) | address))
        except Exception:
            self.handleError(record)
