"""When two error messages have the same cause: they differ only in names, paths and numbers."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import TypeVar

from swarm.task import Task, TaskStatus

T = TypeVar("T")

_LINE_LENGTH = 200
# Colours and cursor movements, then titles and hyperlinks.
_ESCAPE_CODES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\(B|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_TRACEBACK = "Traceback (most recent call last):"
_PARTICULAR = re.compile(
    r"""
    # An exception's name and a status code are kept: 404 and 503 need different remedies.
    (?P<kept>
        \b(?:status|code|errno|signal|http|error)[ :=']{1,3}\d{1,3}\b
        | (?:^|(?<=:\ ))[45]\d\d(?=\ (?-i:[A-Z]|from))
        # So is the name of what the code lacks, and a message that is quoted whole.
        | \b(?-i:ModuleNotFound|Import|Name|Attribute)Error:\ [^(]*
        | \b(?!Key)\w*(?-i:Error|Exception):\ (?:'[^'\d/]*'|"[^"\d/]*")$
        | \b\w+(?-i:Error|Exception)\b
    )
    | (?<!\w)'[^']*'(?!\w) | "[^"]*"                  # quoted text
    | (?<![^\s(=])[^\s(='"]*[/\\][^\s,)]*[^\s,):]     # a path or a URL
    | \b(?:[a-z]+[_-])*[a-z]*\d[\w.-]*\b(?<![.-])     # a number, or a name with a digit in it
    | \b[\w-]+\.[a-z]{1,4}\b(?!\.\w)                  # a file's name
    """,
    re.VERBOSE | re.IGNORECASE,
)


def error_of(task: Task) -> str:
    """Why a FAILED task failed. Empty for any other, and where nothing was recorded."""
    is_failed = task.status is TaskStatus.FAILED and isinstance(task.result, dict)
    return str(task.result.get("error") or "") if is_failed else ""


def last_setback(task: Task) -> str | None:
    """The summary of the error that ended a task's last attempt, if one did."""
    error = task.attempts[-1].error if task.attempts else None
    return summary_of(error) if error else None


def summary_of(error: str) -> str:
    """The first line, which names the failure, and the last, where a program says why.

    The first line of a Python traceback names nothing, and is left out.
    """
    lines = [line.strip() for line in _ESCAPE_CODES.sub("", error).strip().splitlines()]
    ends = lines[-1:] if lines[:1] == [_TRACEBACK] else lines[:1] + lines[1:][-1:]
    return " ... ".join(line[:_LINE_LENGTH] for line in ends) or "no error was recorded"


def cause_of(error: str) -> str:
    """The summary, with `…` for whatever is particular to one task."""
    return _generalised(summary_of(error))


@lru_cache(maxsize=4096)
def _generalised(summary: str) -> str:
    return _PARTICULAR.sub(lambda found: found["kept"] or "…", summary)


def grouped(summarised: Iterable[tuple[T, str]]) -> list[tuple[str, str, list[T]]]:
    """Group things, each with the summary of its error, by cause. The largest group comes first.

    A group has its cause, its label and its things. The label is their summary if all have the
    same, and otherwise the cause.
    """
    things, labels = defaultdict[str, list[T]](list), dict[str, str]()
    for thing, summary in summarised:
        things[cause := _generalised(summary)].append(thing)
        if labels.setdefault(cause, summary) != summary:
            labels[cause] = cause
    return [(c, labels[c], things[c]) for c in sorted(things, key=lambda c: -len(things[c]))]


def matches(error: str, wanted: str) -> bool:
    """Whether `wanted` is part of the error, in any letter case, or is its summary or cause."""
    return wanted.casefold() in error.casefold() or wanted in (summary_of(error), cause_of(error))
