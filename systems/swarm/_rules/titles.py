"""What a list shows for a task, and for a stored value. docs/values.md describes the tags."""

import json
import shlex
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from swarm._rules import chunks
from swarm._rules.commands import readable
from swarm.task import Task

TAG = "@python"
_RESULTS = "@results"
_ARGUMENTS_SHOWN = 20
_BRACKETS = {"tuple": "()", "set": "{}", "frozenset": "{}", "deque": "[]"}
_MAPPINGS = ("dict", "OrderedDict", "Counter", "defaultdict")
_json = json.JSONEncoder(ensure_ascii=False).encode


def title(task: Task) -> str:
    """The description, or else the command, or else the payload as arguments. It may be long."""
    if task.description.strip():
        return task.description
    if chunks.is_chunk(task) and (calls := inputs_of(task)):
        return f"{len(calls):,} inputs: {label(calls[0])} to {label(calls[-1])}"
    return command_of(task) or label(task.payload)


def inputs_of(task: Task) -> list[dict[str, Any]]:
    """The payloads of the inputs that a chunk carries, or else the task's own."""
    match task.payload.get(chunks.KEY):
        case {"calls": list(calls)}:
            return [call for call in calls if isinstance(call, dict)]
    return [task.payload]


def command_of(task: Task) -> str | None:
    return shlex.join(map(readable, task.argv)) if task.argv else None


def label(payload: dict[str, Any]) -> str:
    """A payload as the arguments of a call, such as `n=42, path="a.txt"`."""
    shown = islice(arguments(payload).items(), _ARGUMENTS_SHOWN)
    return ", ".join(f"{name}={spell(value)}" for name, value in shown)


def arguments(payload: dict[str, Any]) -> dict[str, Any]:
    """The payload, with a placeholder for each argument that takes other tasks' results."""
    sources = payload.get(_RESULTS)
    if not (isinstance(sources, list) and all(map(_is_source, sources))):
        return payload
    taken: dict[str, int] = {}
    for source in sources:
        name = source["into"][0]
        taken[name] = taken.get(name, 0) + len(source.get("tasks", [None]))
    words = {name: f"{n:,} results" if n != 1 else "1 result" for name, n in taken.items()}
    given = {name: value for name, value in payload.items() if name != _RESULTS}
    return given | {name: {TAG: "results", "value": f"<{text}>"} for name, text in words.items()}


def spell(data: Any, limit: int = 4000) -> str:
    """A stored value on one line: JSON as it is, and an array or a table by its shape.

    It ends in `…` after about `limit` characters, and costs no more however large the value is.
    """
    if type(data) is int:
        text = str(data)
    elif not isinstance(data, (dict, list)):
        text = _json(data[:limit] if isinstance(data, str) else data)
    else:
        pieces, length = [], 0
        for piece in _pieces(data):
            pieces.append(piece)
            if (length := length + len(piece)) > limit:
                break
        text = "".join(pieces)
    return text if len(text) <= limit else f"{text[:limit]}…"


def _is_source(source: Any) -> bool:
    match source:
        case {"into": [str(), *_], "tasks": list()}:
            return True
        case {"into": [str(), *_], "task": str()}:
            return "tasks" not in source
    return False


def _pieces(data: Any) -> Iterable[str]:
    """Any program may write a payload, so a tag that is not as we write it is shown as JSON."""
    match data:
        case list():
            return _joined("[]", map(_pieces, data))
        case {"@python": str(name), "shape": list(shape)} if "." in name:
            parts = name.rpartition(".")[2], data.get("dtype"), "x".join(map(str, shape))
            return ["<", " ".join(str(part) for part in parts if part), ">"]
        case {"@python": str(name), "value": list(items)} if name in _BRACKETS:
            return _joined(_BRACKETS[name], map(_pieces, items))
        case {"@python": str(name), "value": list(pairs)} if name in _MAPPINGS:
            return _joined("{}", (_joined(("", ""), map(_pieces, _listed(p)), ": ") for p in pairs))
        case {"@python": "bytes" | "bytearray", "value": str(base64)}:
            return [f"<{len(base64.rstrip('=')) * 3 // 4:,} bytes>"]
        case {"@python": "json", "value": value}:
            return _pieces(value)
        case {"@python": str(), "value": value} if data.keys() <= {TAG, "value", "zone", "dtype"}:
            return [value] if isinstance(value, str) and value.isprintable() else _pieces(value)
        case {"$file": str(), "bytes": int(size)}:
            return [f"<{size:,} bytes>"]
        case {"@python": str(name)} if "." in name:
            return [f"<{name.rpartition('.')[2]}>"]
        case {"@python": str(name)}:
            fields = (_named(f"{key}=", item) for key, item in data.items() if key != TAG)
            return _joined((f"{name}(", ")"), fields)
        case dict():
            return _joined("{}", (_named(f"{_json(key)}: ", item) for key, item in data.items()))
    return [_json(data)]


def _listed(data: Any) -> list[Any]:
    return data if isinstance(data, list) else [data]


def _named(name: str, data: Any) -> Iterator[str]:
    yield name
    yield from _pieces(data)


def _joined(
    brackets: Iterable[str], items: Iterable[Iterable[str]], separator: str = ", "
) -> Iterator[str]:
    opening, closing = brackets
    yield opening
    for place, item in enumerate(items):
        yield separator if place else ""
        yield from item
    yield closing
