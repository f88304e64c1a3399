"""Reading a task's log, and the two formats of the worker's own."""

import json
import logging
import time

from swarm._storage import logs
from swarm.errors import InvalidInput
from swarm.task_board import TaskBoard, store_of

_FACTS = ("event", "task_ids", "run_id", "stream", "retry_at", "types", "commit", "lines")


def read_log(board: TaskBoard, task_id: str, limit_bytes: int = 64 * 1024) -> str:
    """The end of what the task's handlers and programs wrote, over all its attempts, if anything.

    The text is as they wrote it, and may hold escape codes.
    """
    if limit_bytes < 0:
        raise InvalidInput(f"limit_bytes must be 0 or more, not {limit_bytes!r}")
    store = store_of(board)
    task = board.get(task_id)
    if task is None or not (task.attempts or task.claim_token):
        return ""  # any file is that of a pruned task with the same id
    with store.faults():
        data = logs.tail(store.directory, task_id, limit_bytes)
    if not data and task.argv and isinstance(task.result, dict):  # a quick command has no file
        data = str(task.result.get("output", "")).encode()[-limit_bytes:][:limit_bytes]
    return data.decode(errors="replace")


def log_to_stderr(style: str, level: str) -> None:
    """Send swarm's log to stderr. The root logger is left for the task handlers to configure."""
    handler = _StderrHandler()
    handler.setFormatter(_JsonFormatter() if style == "json" else _TextFormatter())
    logger = logging.getLogger("swarm")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(level.upper())
    logging.getLogger("swarm.worker.output").setLevel(logging.INFO)  # prints are never hidden


class _StderrHandler(logging.StreamHandler):  # type: ignore[type-arg]
    """It holds no lock while it writes, so that the process can exit though nobody reads."""

    def handle(self, record: logging.LogRecord) -> bool:
        from swarm.worker.console import write

        write(self.stream, f"{self.format(record)}\n".encode(errors="backslashreplace"))
        return True


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """Format one line, with control characters escaped, since the text may come from a task."""
        text = record.getMessage()
        if not text.isprintable():
            text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
        moment = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(record.created))
        line = f"{moment} {record.levelname:<7} {text}"
        return "\n".join(filter(None, [line, _traceback(record)]))


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": record.created,
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            "event": "message",
        }
        line |= {name: vars(record)[name] for name in _FACTS if name in vars(record)}
        if traceback := _traceback(record):
            line["traceback"] = traceback
        return json.dumps(line, default=str)


def _traceback(record: logging.LogRecord) -> str | None:
    """A record that comes from a runner has only the text."""
    info = record.exc_info
    return logging.Formatter().formatException(info) if info else record.exc_text
