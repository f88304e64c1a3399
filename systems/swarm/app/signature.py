"""A call of a function as a task's payload: its arguments by name, as JSON data.

An argument that is another task's result is null in the payload, and listed under `@results`:

    {"summaries": null, "@results": [{"into": ["summaries"], "tasks": ["scan-1", "scan-2"]}]}

`tasks` stands for a list of results, and `task` for one. A result inside an argument is stored as
its index among that argument's entries. Format 2 had null there too, and the path to it in `into`.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from copy import deepcopy
from functools import partial, reduce
from operator import getitem
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

from pydantic_core import to_json

from swarm._values.codec import Codec, HasBoard
from swarm._values.structure import SCALARS, Future
from swarm.errors import InvalidInput

RESULTS = "@results"  # no parameter can have this name

_Entry = dict[str, Any]  # under RESULTS


class Signature:
    """Converts a function's arguments and result to JSON data and back.

    With `is_batch` the function takes and returns lists, and this converts their single items.
    Raises InvalidInput for a function whose arguments or result cannot be stored.
    """

    def __init__(self, function: Callable[..., Any], name: str, is_batch: bool = False) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InvalidInput(f"{name} is a generator, and a task has one result; return a list")
        self._name, self._signature = name, inspect.signature(function)
        hints, parameters = _hints_of(function, name), self._signature.parameters
        if is_batch:
            _check_batch(parameters.values(), hints, name)
            hints = {key: _item_type(hint) or Any for key, hint in hints.items()}
        self.hints = list(hints.values())
        self._codecs = {
            key: Codec(_type_of(parameter, hints.get(key, Any)), f"the argument {key} of {name}")
            for key, parameter in parameters.items()
        }
        self.result = Codec(hints.get("return", Any), f"the result of {name}")
        # `Signature.bind` costs more than all else here, and most calls can do without it.
        self._are_named = all(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters.values())

    def bind(self, args: Sequence[object], kwargs: Mapping[str, object]) -> Mapping[str, object]:
        """A call's arguments by the names of their parameters."""
        if self._are_named and not kwargs and len(args) == len(self._codecs):
            return dict(zip(self._codecs, args, strict=True))
        try:
            return self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise InvalidInput(f"{self._name}{self._signature}: {error}") from None

    def arrange(self, arguments: dict[str, Any]) -> tuple[Sequence[Any], Mapping[str, Any]]:
        """The reverse of `bind`."""
        if self._are_named and len(arguments) == len(self._codecs):
            return (), arguments
        bound = self._signature.bind_partial()
        bound.arguments.update(arguments)
        bound.apply_defaults()
        if missing := self._codecs.keys() - bound.arguments.keys():
            raise InvalidInput(f"{self._name} needs the argument {min(missing)!r}")
        return bound.args, bound.kwargs

    def encode(
        self, arguments: Mapping[str, object], at: HasBoard
    ) -> tuple[dict[str, Any], list[str]]:
        """The payload for what `bind` gave, and the ids of the tasks that the call waits for."""
        payload: dict[str, Any] = {}
        entries: list[_Entry] = []
        depends_on: list[str] = []
        futures: list[Future]
        for key, value in arguments.items():
            codec, futures = self._codec(key), []
            if isinstance(value, Future):
                payload[key], futures = None, [value]
            else:
                payload[key] = codec.encode(value, at, futures)
            for future in futures:
                entry, task_ids = future._source()
                entries.append({"into": [key], **entry})
                depends_on += task_ids
        return payload | {RESULTS: entries} if entries else payload, depends_on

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
        if RESULTS not in payload:
            return {key: self._codec(key).decode(data, at) for key, data in payload.items()}

        def fill(entry: _Entry) -> Any:
            if "task" in entry:
                return result_of(entry["task"])
            return list(map(result_of, entry["tasks"]))

        return self._filled(payload, fill, at, validate)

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

    def _codec(self, key: str) -> Codec:
        if key not in self._codecs:
            raise InvalidInput(f"{self._name} has no parameter {key!r}")
        return self._codecs[key]

    def _filled(
        self, payload: dict[str, Any], fill: Callable[[_Entry], Any], at: HasBoard, validate: bool
    ) -> dict[str, Any]:
        arguments, by_argument = dict(payload), defaultdict[str, list[_Entry]](list)
        for entry in arguments.pop(RESULTS, ()):
            by_argument[entry["into"][0]].append(entry)
        for key, data in arguments.items():
            codec, entries = self._codec(key), by_argument[key]
            results = list(map(fill, entries))
            if not entries:
                arguments[key] = codec.decode(data, at)
            elif len(entries[0]["into"]) == 1:
                value = results[0] if data is None else codec.decode_with(data, at, results)
                if validate:
                    codec.check(value)
                arguments[key] = value
            else:  # from format 2
                value = deepcopy(data)
                for entry, result in zip(entries, results, strict=True):
                    _, *path, last = entry["into"]
                    reduce(getitem, path, value)[last] = result
                arguments[key] = codec.convert(value) if validate else value
        return arguments

    def _as_in_format_2(self, payload: dict[str, Any], at: HasBoard) -> dict[str, Any]:
        """Format 2 stored each argument as pydantic converted it, with no tags."""
        former: dict[str, Any] = {}
        entries: list[_Entry] = []
        for key, value in self._filled(payload, _Gap, at, validate=False).items():
            count, rest = len(entries), _without_gaps(value, [key], entries)
            has_gaps = len(entries) > count
            former[key] = self._codecs[key].as_in_format_2(rest if has_gaps else value, has_gaps)
        return former | {RESULTS: entries} if entries else former


def parted(returned: Any, count: int) -> list[Any]:
    """A result for each of `count` inputs. An array is parted into its rows.

    A tuple is refused: it is how a function returns columns, such as labels and scores.
    """
    is_in_order = not (
        isinstance(returned, str | bytes | tuple | Mapping | Set) or hasattr(returned, "columns")
    )
    results = list(returned) if is_in_order and isinstance(returned, Iterable) else None
    if results is None or len(results) != count:
        what = f"a {type(returned).__name__}" if results is None else f"{len(results):,} results"
        batch = "a batch" if results is None else f"a batch of {count:,}"
        raise InvalidInput(
            f"{batch} gave {what}; return a list or an array, with one for each input"
        )
    return results


def _hints_of(function: Any, name: str) -> dict[str, Any]:
    while isinstance(function, partial):
        function = function.func
    try:
        annotated = function if inspect.isroutine(function) else type(function).__call__
        return get_type_hints(annotated, include_extras=True)
    except (NameError, AttributeError, TypeError) as error:
        raise InvalidInput(
            f"the annotations of {name} cannot be read ({error}); import or define its types "
            "at the top level of its module, and not under TYPE_CHECKING"
        ) from None


def _type_of(parameter: inspect.Parameter, hint: Any) -> Any:
    if parameter.kind is parameter.VAR_POSITIONAL:
        return tuple[hint, ...]
    return dict[str, hint] if parameter.kind is parameter.VAR_KEYWORD else hint


def _check_batch(parameters: Iterable[inspect.Parameter], hints: dict[str, Any], name: str) -> None:
    for each in parameters:
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            raise InvalidInput(f"{name} has batch=, so it cannot take {each}; name each list")
        if each.default is each.empty and _item_type(hints.get(each.name, list)) is None:
            raise InvalidInput(
                f"{name} has batch=, so {each.name} gets a list of inputs; annotate it as list[...]"
            )


def _item_type(hint: Any) -> Any:
    """None if the hint is for no list."""
    if get_origin(hint) is Annotated:
        return _item_type(get_args(hint)[0])
    is_list = (get_origin(hint) or hint) in (Any, list, Sequence, Collection, Iterable)
    return next(iter(get_args(hint)), Any) if is_list else None


def _in_order(data: Any) -> Any:
    """The data, or its text if sorting its keys could make it equal to other data."""
    return {"@text": to_json(data).decode()} if _has_order(data) else data


def _has_order(data: Any) -> bool:
    if type(data) is dict:
        return len(data) > 1 or "@text" in data or any(map(_has_order, data.values()))
    return type(data) is list and not set(map(type, data)) <= SCALARS and any(map(_has_order, data))


class _Gap(NamedTuple):
    entry: _Entry


def _without_gaps(value: Any, path: list[str | int], entries: list[_Entry]) -> Any:
    """A copy with None for each gap, whose entry is added as format 2 wrote it."""
    if type(value) is _Gap:
        return entries.append(value.entry | {"into": path})
    if type(value) is dict:
        return {key: _without_gaps(item, [*path, key], entries) for key, item in value.items()}
    if type(value) in (list, tuple):
        return [_without_gaps(item, [*path, at], entries) for at, item in enumerate(value)]
    return value
