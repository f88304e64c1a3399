"""Turning what a handler returns into the JSON data that is stored."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import AliasChoices, AliasPath, BaseModel, RootModel
from pydantic.fields import FieldInfo
from pydantic_core import to_json

from swarm._util.validation import check_json


def storable_result(result: object) -> object:
    """The result as JSON data. Raises InvalidInput if it is neither that nor a pydantic model."""
    if type(result) is not dict and isinstance(result, BaseModel):
        result = _model_as_data(result)
    check_json(result, "the result")
    return result


def _model_as_data(model: BaseModel) -> object:
    """Data that validates back to an equal model, under the fields' own names if they will do."""
    plain = model.model_dump(mode="json")
    if _reads_back(model, plain):
        return plain
    by_name = model.model_dump(mode="json", by_alias=False, round_trip=True)
    renamed = _with_input_keys(model, by_name)
    for data in (renamed, model.model_dump(mode="json", by_alias=True, round_trip=True)):
        if _reads_back(model, data):
            return data
    # Nothing is equal to a model that hides a part of itself, such as a secret.
    return plain if renamed == by_name else renamed


def _reads_back(model: BaseModel, data: object) -> bool:
    try:
        return bool(model.model_validate_json(to_json(data)) == model)
    except Exception:  # validators and `==` are the user's code
        return False


def _with_input_keys(value: object, data: Any) -> Any:
    """`data`, a dump of `value` by field name, with the keys that validation looks for.

    `by_alias=True` is not enough: a field can have one alias for input and another for output.
    """
    if isinstance(value, RootModel):
        return _with_input_keys(value.root, data)
    fields: dict[str, FieldInfo] | None = getattr(type(value), "__pydantic_fields__", None)
    if fields is not None and isinstance(data, dict):
        renamed: dict[str, Any] = {}
        for name, item in data.items():
            path = _input_path(name, fields.get(name))
            _put(renamed, path, _with_input_keys(getattr(value, name, None), item))
        return renamed
    if isinstance(value, Mapping) and isinstance(data, dict) and len(value) == len(data):
        return dict(zip(data, map(_with_input_keys, value.values(), data.values()), strict=True))
    if isinstance(value, Collection) and isinstance(data, list) and len(value) == len(data):
        return list(map(_with_input_keys, value, data))
    return data


def _input_path(name: str, field: FieldInfo | None) -> list[str | int]:
    alias = field.validation_alias if field else None
    if isinstance(alias, AliasChoices):
        alias = alias.choices[0]
    return alias.path if isinstance(alias, AliasPath) else [alias or name]


def _put(container: Any, path: list[str | int], item: object) -> Any:
    """Set `item` at `path`, making the dicts and lists on the way, and return the container."""
    if not path:
        return item
    key, *rest = path
    if isinstance(key, str):
        container = container if isinstance(container, dict) else {}
        container.setdefault(key, None)
    else:
        container = container if isinstance(container, list) else []
        container += [None] * (max(key + 1, -key) - len(container))
    container[key] = _put(container[key], rest, item)
    return container
