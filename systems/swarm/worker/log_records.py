"""Carrying log records from a worker's processes to the logging of the program that started it.

Swarm's own records travel under their logger's name. For a handler's records, each runner gets a
copy of the program's logging setup, with a stand-in for each logging handler.
"""

import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

Send = Callable[[logging.LogRecord], object]
_OUR_LOGGERS = ("swarm", "swarm.worker")
_HANDLER_NUMBER = "_swarm_handler"
_PLAIN = (str, int, float, bool, type(None))


def fields_of(record: logging.LogRecord) -> dict[str, Any]:
    """The record as plain values, for `logging.makeLogRecord`."""
    fields = vars(record) | {"msg": record.getMessage(), "args": None, "exc_info": None}
    if record.exc_info and not record.exc_text:
        fields["exc_text"] = logging.Formatter().formatException(record.exc_info)
    return {name: _plain(value) for name, value in fields.items()}


def deliver(record: logging.LogRecord, handlers: Sequence[logging.Handler]) -> None:
    """In the program: handle a record of swarm's own, or one that a stand-in has sent."""
    number = vars(record).pop(_HANDLER_NUMBER, None)
    if number is None:
        logging.getLogger(record.name).handle(record)
    elif number < 0:
        handlers[~number].handle(record)
    else:  # the stand-in has applied its filters
        with handlers[number].lock or nullcontext():
            handlers[number].emit(record)


def handlers_of(logger: logging.Logger | None) -> Iterator[logging.Handler]:
    """Every logging handler that receives the logger's records."""
    while logger:
        yield from logger.handlers
        logger = logger.parent if logger.propagate else None


def all_loggers() -> list[logging.Logger]:
    known = [logging.root, *logging.root.manager.loggerDict.values()]
    return [logger for logger in known if isinstance(logger, logging.Logger)]


def is_ours(logger: logging.Logger) -> bool:
    return logger.name.partition(".")[0] == "swarm"


def our_levels() -> dict[str, int]:
    return {name: logging.getLogger(name).getEffectiveLevel() for name in _OUR_LOGGERS}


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

    loggers = list(map(logging.getLogger, _OUR_LOGGERS))
    for logger in loggers:
        logger.filters = [divert, *logger.filters]
    try:
        yield
    finally:
        for logger in loggers:
            logger.filters = [each for each in logger.filters if each is not divert]


class _BlankFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ""


class _HandlerCopy(NamedTuple):
    number: int  # its place in `LoggingCopy.handlers`, or `~place` if it has lost its filters
    level: int
    filters: list[Any]
    formatter: logging.Formatter | None

    def picklable(self) -> "_HandlerCopy":
        """If the filters or the formatter cannot travel, the program applies them.

        They may hide secrets, so the task's log then does not get the record.
        """
        import cloudpickle

        try:
            cloudpickle.dumps((self.filters, self.formatter))
        except Exception:
            return _HandlerCopy(~self.number, self.level, [], _BlankFormatter())
        return self


class _LoggerCopy(NamedTuple):
    name: str
    level: int
    propagate: bool
    disabled: bool
    filters: list[Any]
    handlers: list[_HandlerCopy]


class LoggingCopy:
    """How this program has set up logging. `handlers` stay behind when it is pickled."""

    def __init__(self, *, is_empty: bool = False) -> None:
        self.handlers: list[logging.Handler] = []
        self._disabled_up_to = logging.root.manager.disable
        loggers = [] if is_empty else all_loggers()
        self._loggers = [self._copy(each) for each in loggers if not is_ours(each)]

    def __getstate__(self) -> dict[str, Any]:
        loggers = [
            logger._replace(handlers=[handler.picklable() for handler in logger.handlers])
            for logger in self._loggers
        ]
        return vars(self) | {"handlers": [], "_loggers": loggers}

    def install(self, send: Send) -> None:
        """In a runner, after it has imported the handlers. What the program left unset stays."""
        logging.disable(max(self._disabled_up_to, logging.root.manager.disable))
        for copy in self._loggers:
            logger = logging.getLogger(copy.name)
            unset = logging.WARNING if logger is logging.root else logging.NOTSET
            if copy.handlers or copy.level != unset:
                logger.setLevel(copy.level)
            logger.propagate &= copy.propagate
            logger.disabled |= copy.disabled
            logger.filters = copy.filters or logger.filters
            logger.handlers = [_StandIn(each, send) for each in copy.handlers] or logger.handlers

    def _copy(self, logger: logging.Logger) -> _LoggerCopy:
        copies = []
        for handler in logger.handlers:
            if not isinstance(handler, logging.NullHandler):
                settings = handler.level, list(handler.filters), handler.formatter
                copies.append(_HandlerCopy(len(self.handlers), *settings))
                self.handlers.append(handler)
        settings_of_logger = logger.level, logger.propagate, logger.disabled, list(logger.filters)
        return _LoggerCopy(logger.name, *settings_of_logger, copies)


class _StandIn(logging.Handler):
    """Filters a record as one of the program's handlers would, and sends it to that handler."""

    def __init__(self, copy: _HandlerCopy, send: Send) -> None:
        super().__init__(copy.level)
        self.filters, self.formatter = copy.filters, copy.formatter
        self._number, self._send = copy.number, send

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._send(logging.makeLogRecord(vars(record) | {_HANDLER_NUMBER: self._number}))
        except Exception:
            self.handleError(record)


def _plain(value: object) -> object:
    if type(value) in _PLAIN:
        return value
    try:
        return to_jsonable_python(value, fallback=str)
    except Exception:  # a cycle, say
        return repr(value)
