"""A function that takes lists and returns a list, seen as one that takes single inputs."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from typing import Annotated, Any, get_args, get_origin

from swarm.app.signature import hints_of
from swarm.errors import InvalidInput

_LISTS = (list, Sequence, Collection, Iterable)


def of_one_input(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """A stand-in with the function's parameters, annotated with the types of the items."""
    signature, hints = inspect.signature(function), hints_of(function, name)
    for key, parameter in signature.parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise InvalidInput(f"{name} has batch=, so it cannot take {parameter}; name each list")
        if parameter.default is parameter.empty and _item(hints.get(key, list)) is None:
            raise InvalidInput(
                f"{name} has batch=, so {key} gets a list of inputs; annotate it as list[...]"
            )

    def stand_in() -> None: ...

    stand_in.__annotations__ = {key: _item(hint) or Any for key, hint in hints.items()}
    vars(stand_in)["__signature__"] = signature
    return stand_in


def joined(calls: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The arguments of one call for all of these."""
    return {key: [call[key] for call in calls] for key in calls[0]}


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
        raise InvalidInput(
            f"a batch of {count:,} gave {what}; return a list or an array, with one for each input"
        )
    return results


def _item(hint: Any) -> Any:
    """The type of a list's items. None if the hint is for no list."""
    if get_origin(hint) is Annotated:
        return _item(get_args(hint)[0])
    if hint is Any or (get_origin(hint) or hint) in _LISTS:
        return next(iter(get_args(hint)), Any)
    return None
