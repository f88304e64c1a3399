"""Converting an annotated value to JSON data and back. A lossy conversion is refused."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from datetime import datetime
from typing import Any

from pydantic import (
    BaseModel,
    ConfigDict,
    PydanticUserError,
    RootModel,
    TypeAdapter,
    ValidationError,
)
from pydantic_core import PydanticSerializationError, from_json, to_json

from swarm._util.validation import describe
from swarm.errors import InvalidInput

_CONFIG = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="strings")


class Codec:
    """Converts values of one annotated type. Errors are InvalidInput, and call the value `what`."""

    def __init__(self, annotation: Any, what: str) -> None:
        self._what = what
        try:
            # In a tuple, since pydantic takes no configuration for a bare model or dataclass.
            adapter = TypeAdapter(tuple[annotation], config=_CONFIG)
            adapter.rebuild()
        except (PydanticUserError, NameError, TypeError) as error:
            reason = str(error).partition("\n")[0].partition(" Set `")[0]
            raise InvalidInput(
                f"{what} cannot be stored as JSON: {reason} Annotate it with a type that "
                "pydantic supports, or pass a path or a name instead"
            ) from None
        self._validator, self._serializer = adapter.validator, adapter.serializer

    def validate(self, value: object) -> Any:
        """Convert the value to the annotated type, such as a string to a Path."""
        try:
            return self._validator.validate_python((value,))[0]
        except ValidationError as error:
            raise self._invalid(error) from None

    def encode(self, value: object) -> Any:
        """Validate a value, and return it as JSON data."""
        value = self.validate(value)
        text = self._write(value)
        if change := _first_difference(value, self._read(text)):
            raise InvalidInput(
                f"{self._what} would not survive JSON: {change[0]!r:.80} would come back as "
                f"{change[1]!r:.80}; annotate it with its exact type"
            )
        return from_json(text)[0]

    def decode(self, data: object) -> Any:
        return self._read(to_json([data]))

    def canonical(self, data: object) -> Any:
        """Normalise the output of `encode` by sorting sets, so that it is equal in any process."""
        if not isinstance(data, list | dict):
            return data
        value = self.decode(data)
        return _sorted_sets(value, from_json(self._write(value))[0])

    def _write(self, value: object) -> bytes:
        try:
            return self._serializer.to_json(
                (value,), by_alias=False, round_trip=True, warnings=False
            )
        except PydanticSerializationError as error:
            raise InvalidInput(f"{self._what} cannot be stored as JSON: {error!s:.300}") from None

    def _read(self, text: bytes) -> Any:
        try:
            return self._validator.validate_json(text, by_name=True, by_alias=False)[0]
        except ValidationError as error:
            raise self._invalid(error) from None

    def _invalid(self, error: ValidationError) -> InvalidInput:
        return InvalidInput(f"{self._what} is not valid: {describe(error, skip=1)}")


def _first_difference(sent: Any, received: Any) -> tuple[object, object] | None:
    """The first part of `sent` that differs in `received`. A tuple may come back as a list."""
    try:
        if sent == received:
            return None
        has_equality = any("__eq__" in vars(base) for base in type(sent).__mro__[:-1])
        is_comparable = has_equality and sent == sent  # NaN does not equal itself
    except ValueError:  # an array's comparison is neither true nor false
        is_comparable = False
    ours, theirs, is_same_type = _parts(sent), _parts(received), type(sent) is type(received)
    if ours is None:
        return None if is_same_type and not is_comparable else (sent, received)
    is_same_kind = is_same_type or isinstance(sent, list | tuple | Mapping)
    if theirs is None or not is_same_kind or len(ours) != len(theirs):
        return sent, received
    return next(filter(None, map(_first_difference, ours, theirs)), None)


def _parts(value: Any) -> list[Any] | None:
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, BaseModel):
        return list(value)
    if is_dataclass(value):
        return [getattr(value, field.name) for field in fields(value)]
    if isinstance(value, datetime):  # in the hour that clocks repeat, == is false across zones
        return [value.isoformat()]
    return None


def _sorted_sets(value: Any, data: Any) -> Any:
    """`data`, which is `value` as JSON data, with each list that stands for a set sorted."""
    if not isinstance(data, list | dict):
        return data
    if isinstance(value, RootModel):
        return _sorted_sets(value.root, data)
    if isinstance(data, list):
        if not isinstance(value, list | tuple | set | frozenset) or len(value) != len(data):
            return data
        items = map(_sorted_sets, value, data)
        return sorted(items, key=repr) if isinstance(value, set | frozenset) else list(items)
    if isinstance(value, Mapping) and len(value) == len(data):
        return dict(zip(data, map(_sorted_sets, value.values(), data.values()), strict=True))
    return {key: _sorted_sets(getattr(value, key, None), item) for key, item in data.items()}
