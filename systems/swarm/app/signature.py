"""A call of a function as a task's payload: its arguments by name, as JSON data.

An argument that is another task's result is null in the payload, and listed under `@results`:

    {"summaries": null, "@results": [{"into": ["summaries"], "tasks": ["scan-1", "scan-2"]}]}

`into` is the path to its place. `tasks` stands for a list of results, and `task` for one. An entry
for a place inside an argument has `"tagged": true`, unless format 2 stored it.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, get_type_hints

from pydantic_core import to_json

from swarm._values.codec import Codec, HasBoard, Place, filled
from swarm._values.structure import SCALARS, Future
from swarm.errors import InvalidInput

RESULTS = "@results"  # no parameter can have this name

_Parameter = inspect.Parameter


class Arguments(NamedTuple):
    payload: dict[str, Any]
    depends_on: list[str]


class Signature:
    """Converts a function's arguments and result to JSON data and back.

    Raises InvalidInput for a function whose arguments or result cannot be stored.
    """

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InvalidInput(f"{name} is a generator, and a task has one result; return a list")
        self._name, self._signature = name, inspect.signature(function)
        hints = hints_of(function, name)
        self.hints = list(hints.values())
        parameters = self._signature.parameters
        self._codecs = {
            key: Codec(_type_of(parameter, hints.get(key, Any)), f"the argument {key} of {name}")
            for key, parameter in parameters.items()
        }
        self.result = Codec(hints.get("return", Any), f"the result of {name}")
        # `Signature.bind` costs more than all else here, and most calls can do without it.
        self._are_named = all(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters.values())

    def encode(
        self, args: Sequence[object], kwargs: Mapping[str, object], at: HasBoard
    ) -> Arguments:
        return self._encode(self._bind(args, kwargs), at)

    def encode_named(self, arguments: Mapping[str, object], at: HasBoard) -> Arguments:
        """As `encode`, for arguments by the names of their parameters."""
        self._check_names(arguments)
        return self._encode(arguments, at)

    def identity(self, payload: dict[str, Any]) -> dict[str, Any]:
        """JSON data that is equal for equal arguments, in any process, even with sorted keys."""
        return {
            key: data if type(data) in SCALARS or key == RESULTS else _in_order(data)
            for key, data in payload.items()
        }

    def former(self, payload: dict[str, Any], at: HasBoard) -> dict[str, Any] | None:
        """The identity that format 2 gave this call. None if it is the same, or there was none."""
        try:
            former = self._as_in_format_2(payload, at)
        except InvalidInput:
            return None
        return None if to_json(former) == to_json(self.identity(payload)) else former

    def stands_for(self, stored: dict[str, Any], former: dict[str, Any], at: HasBoard) -> bool:
        """Whether a payload with this former identity is the same call: it ignored dicts' order."""
        try:
            return to_json(self._as_in_format_2(stored, at)) == to_json(former)
        except InvalidInput:
            return False

    def decode(
        self,
        payload: dict[str, Any],
        result_of: Callable[[str], Any],
        at: HasBoard,
        validate: bool = True,
    ) -> dict[str, Any]:
        """The arguments by name. `result_of` gives the result of a task that the call waits for.

        Without `validate`, what it gives need not fit the annotations.
        """
        data = dict(payload)
        sources = _by_argument(data.pop(RESULTS, ()))
        self._check_names(data)
        arguments = {}
        for key, item in data.items():
            codec = self._codecs[key]
            if key not in sources:
                arguments[key] = codec.decode(item, at)
                continue
            results = [(each["into"][1:], _results(each, result_of)) for each in sources[key]]
            if _is_of_format_2(sources[key]):
                value = filled(item, at, results)
                arguments[key] = codec.convert(value) if validate else value
            else:
                arguments[key] = codec.decode_with(item, at, results)
                if validate:
                    codec.check(arguments[key])
        return arguments

    def arrange(self, arguments: dict[str, Any]) -> tuple[Sequence[Any], Mapping[str, Any]]:
        """What `decode` gave, as the positional and keyword arguments of a call."""
        if self._are_named and len(arguments) == len(self._codecs):
            return (), arguments
        bound = self._signature.bind_partial()
        bound.arguments.update(arguments)
        bound.apply_defaults()
        if missing := self._codecs.keys() - bound.arguments.keys():
            raise InvalidInput(f"{self._name} needs the argument {min(missing)!r}")
        return bound.args, bound.kwargs

    def _check_names(self, arguments: Mapping[str, object]) -> None:
        if unknown := arguments.keys() - self._codecs.keys():
            raise InvalidInput(f"{self._name} has no parameter {min(unknown)!r}")

    def _bind(self, args: Sequence[object], kwargs: Mapping[str, object]) -> Mapping[str, object]:
        if self._are_named and not kwargs and len(args) == len(self._codecs):
            return dict(zip(self._codecs, args, strict=True))
        try:
            return self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise InvalidInput(f"{self._name}{self._signature}: {error}") from None

    def _encode(self, arguments: Mapping[str, object], at: HasBoard) -> Arguments:
        payload: dict[str, Any] = {}
        sources: list[dict[str, Any]] = []
        futures: list[tuple[Place, Future]] = []
        for key, value in arguments.items():
            payload[key] = self._codecs[key].encode(value, at, futures)
            if futures:
                for place, future in futures:
                    mark = {"tagged": True} if place else {}
                    sources.append({"into": [key, *place], **future._source(), **mark})
                futures.clear()
        if not sources:
            return Arguments(payload, [])
        task_ids = (each for s in sources for each in ([s["task"]] if "task" in s else s["tasks"]))
        return Arguments(payload | {RESULTS: sources}, list(dict.fromkeys(task_ids)))

    def _as_in_format_2(self, payload: dict[str, Any], at: HasBoard) -> dict[str, Any]:
        """Format 2 stored each argument as pydantic converted it, with no tags."""
        former, entries = dict(payload), list[dict[str, Any]]()
        sources = _by_argument(former.pop(RESULTS, ()))
        self._check_names(former)
        for key, data in former.items():
            codec = self._codecs[key]
            if key not in sources:
                former[key] = codec.as_in_format_2(codec.decode(data, at), has_futures=False)
            elif _is_of_format_2(sources[key]):
                entries += sources[key]
            else:
                gaps = [(each["into"][1:], _Gap(each)) for each in sources[key]]
                value = _without_gaps(codec.decode_with(data, at, gaps), [key], entries)
                former[key] = codec.as_in_format_2(value, has_futures=True)
        return former | {RESULTS: entries} if entries else former


def hints_of(function: Callable[..., Any], name: str) -> dict[str, Any]:
    try:
        return get_type_hints(_annotated(function), include_extras=True)
    except (NameError, AttributeError, TypeError) as error:
        raise InvalidInput(
            f"the annotations of {name} cannot be read ({error}); import or define its types "
            "at the top level of its module, and not under TYPE_CHECKING"
        ) from None


def _annotated(function: Any) -> Any:
    """The object that holds a callable's annotations."""
    while isinstance(function, partial):
        function = function.func
    return function if inspect.isroutine(function) else type(function).__call__


def _type_of(parameter: _Parameter, hint: Any) -> Any:
    if parameter.kind is _Parameter.VAR_POSITIONAL:
        return tuple[hint, ...]
    return dict[str, hint] if parameter.kind is _Parameter.VAR_KEYWORD else hint


def _in_order(data: Any) -> Any:
    """The data, or its text if sorting its keys could make it equal to other data."""
    return {"@text": to_json(data).decode()} if _has_order(data) else data


def _has_order(data: Any) -> bool:
    if type(data) is dict:
        return len(data) > 1 or "@text" in data or any(map(_has_order, data.values()))
    return type(data) is list and not set(map(type, data)) <= SCALARS and any(map(_has_order, data))


def _by_argument(sources: Sequence[dict[str, Any]]) -> dict[str, list[dict[str, Any]]]:
    grouped: dict[str, list[dict[str, Any]]] = {}
    for source in sources:
        grouped.setdefault(source["into"][0], []).append(source)
    return grouped


def _results(source: dict[str, Any], result_of: Callable[[str], Any]) -> Any:
    return result_of(source["task"]) if "task" in source else list(map(result_of, source["tasks"]))


def _is_of_format_2(sources: list[dict[str, Any]]) -> bool:
    return len(sources[0]["into"]) > 1 and "tagged" not in sources[0]


class _Gap(NamedTuple):
    source: dict[str, Any]


def _without_gaps(value: Any, path: Place, entries: list[dict[str, Any]]) -> Any:
    """A copy with None for each gap, whose entry is added as format 2 wrote it."""
    if type(value) is _Gap:
        tasks = {name: ids for name, ids in value.source.items() if name in ("task", "tasks")}
        return entries.append({"into": path, **tasks})
    if type(value) is dict:
        return {key: _without_gaps(item, [*path, key], entries) for key, item in value.items()}
    if type(value) in (list, tuple):
        return [_without_gaps(item, [*path, at], entries) for at, item in enumerate(value)]
    return value
