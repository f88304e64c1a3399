"""Turning what a handler returns into the JSON data that is stored."""

from contextlib import suppress

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from swarm._util.validation import check_json
from swarm._values.structure import difference
from swarm.errors import InvalidInput


def storable_result(result: object) -> object:
    """The result as JSON data. Raises InvalidInput if it is neither that nor a pydantic model."""
    if type(result) is not dict and isinstance(result, BaseModel):
        result = _model_as_data(result)
    return check_json(result, "the result")


def _model_as_data(model: BaseModel) -> object:
    """Data that validates back to an equal model, under the fields' own names if they will do."""
    for options in ({}, {"round_trip": True, "by_alias": True}):
        data = model.model_dump(mode="json", **options)  # type: ignore[arg-type]
        with suppress(ValidationError):
            if not difference(model, model.model_validate_json(to_json(data)), types=False):
                return data
    raise InvalidInput(
        f"the result, a {type(model).__name__}, would not read back equal from JSON, as happens "
        "with a secret, an excluded field or two aliases; return its `model_dump()` to store that"
    )
