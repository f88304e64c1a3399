"""Typed results: the schema that a reply must follow, and the check that it does.

`jsonschema` is imported on first use, as it comes with the extra `llm`.
"""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from swarm._util.validation import check_json, describe, storable
from swarm.agents.definitions import json_schema_of
from swarm.agents.errors import InvalidReply, missing_extra
from swarm.errors import InvalidInput

Schema = dict[str, Any] | type[BaseModel]

_CODE_FENCE = re.compile(r"^```\w*[ \r]*\n(.*?)```", re.DOTALL | re.MULTILINE)
_REFERRING = ("$ref", "$dynamicRef", "$recursiveRef")
_APPLIED_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_FAULTS_NAMED = 3
_TOKENS_FOR_A_REASON = 200  # with fewer, asking for one would get the reply cut short


def typed_payload(schema: Schema, /, **fields: Any) -> dict[str, Any]:
    """A task's payload: `fields`, and the JSON Schema or pydantic model for its result's `data`.

    A model travels as its JSON Schema, so validators written in Python do not apply. Raises
    InvalidInput if the schema is not valid.
    """
    return fields | {"output_schema": OutputSchema(schema).json_schema}


class OutputSchema:
    """What a reply must be. Raises InvalidInput if the schema is not valid."""

    def __init__(self, schema: Schema) -> None:
        self._model = schema if isinstance(schema, type) else None
        self.json_schema = json_schema_of(schema)
        self._validator = _validator(self.json_schema)

    @property
    def instruction(self) -> str:
        """The schema as text for the prompt, since some servers do not show it to the model."""
        text = json.dumps(self.json_schema, ensure_ascii=False, separators=(",", ":"))
        return f"Reply with nothing but JSON that follows this schema: {text}"

    def parse(self, text: str, is_repair: bool) -> Any:
        """The reply as JSON data. Raises InvalidReply, in words that a model can act on."""
        fenced = _CODE_FENCE.findall(text)
        source = fenced[0] if len(fenced) == 1 else text
        try:
            data = from_json(source, allow_inf_nan=False)
            check_json(data, "it")
        except ValueError as error:
            raise InvalidReply(f"the reply is not JSON: {error}") from None
        if self._model:
            try:
                return self._model.model_validate_json(source).model_dump(
                    mode="json", by_alias=True
                )
            except ValidationError as error:
                faults = [describe(error)]
        else:
            errors = islice(self._validator.iter_errors(data), _FAULTS_NAMED)
            faults = [f"{error.json_path}: {storable(error.message, 200)}" for error in errors]
        if faults:
            raise InvalidReply(f"the reply does not follow the schema: {'; '.join(faults)}")
        return data


class ChoiceSchema(OutputSchema):
    """One of `choices`: as JSON, or alone, as from an endpoint that ignores schemas."""

    def __init__(self, choices: list[Any], max_tokens: int) -> None:
        properties: dict[str, Any] = {"choice": {"enum": choices}}
        if all(isinstance(choice, str) for choice in choices):
            properties["choice"]["type"] = "string"
        if max_tokens >= _TOKENS_FOR_A_REASON:
            properties["reason"] = {"type": "string", "maxLength": min(max_tokens, 1000)}
        super().__init__(closed_object(properties))
        self._choices = choices
        # A reason is asked for, but a valid choice counts without one.
        only_choice = {"choice": properties["choice"]}
        self._validator = _validator(closed_object(only_choice) | {"additionalProperties": True})

    def parse(self, text: str, is_repair: bool) -> Any:
        """The choice. Any other reply is sent back for repair, and then abstains with None."""
        if reply := plain_text(text):
            named = [choice for choice in self._choices if plain_text(str(choice)) == reply]
            if len(named) == 1:
                return {"choice": named[0]}
        try:
            return super().parse(text, is_repair)
        except InvalidReply:
            if is_repair:
                return None
            raise


def plain_text(text: str) -> str:
    """A short answer in one spelling: lower case, without quotes, emphasis or a final stop."""
    return " ".join(text.casefold().split()).lstrip("\"'`* ").rstrip("\"'`*.! ")


def closed_object(properties: dict[str, Any]) -> dict[str, Any]:
    """The schema of an object with exactly these properties, which every endpoint can enforce."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _validator(schema: dict[str, Any]) -> Any:
    try:
        import jsonschema
        from referencing import Registry
        from referencing.jsonschema import DRAFT202012
    except ModuleNotFoundError as error:
        raise missing_extra(error) from error
    if not isinstance(schema.get("$schema", ""), str):
        raise InvalidInput("the output schema is not valid: $schema must be a URI")
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    registry: Registry[Any] = Registry()  # empty, so that no `$ref` is fetched from the network
    try:
        kind.check_schema(schema)
        resolver = registry.resolver_with_root(DRAFT202012.create_resource(schema))
        checked: set[str] = set()
        for reference in _references(schema):
            _check_reference(reference, resolver, (), checked)
    except jsonschema.SchemaError as error:
        fault = f"{error.json_path}: {error.message:.200}"
        raise InvalidInput(f"the output schema is not valid: {fault}") from None
    except RecursionError:
        raise InvalidInput("the output schema is nested too deeply; flatten it") from None
    return kind(schema, registry=registry, format_checker=kind.FORMAT_CHECKER)


def _check_reference(
    reference: str, resolver: Any, way_here: tuple[str, ...], checked: set[str]
) -> None:
    """Raises InvalidInput unless it names a schema, and checking a value against that ends."""
    from referencing.exceptions import Unresolvable

    if reference in checked:
        return
    if reference in way_here:
        raise InvalidInput(
            f"in the output schema, {reference!r:.200} is defined as itself, so no reply could be "
            "checked; a schema may refer to itself only for a part, as under properties or items"
        )
    try:
        target = resolver.lookup(reference).contents
    except (Unresolvable, ValueError, TypeError):  # a pointer into a list or a number raises these
        target = None
    if not isinstance(target, dict | bool):
        raise InvalidInput(
            f"the output schema refers to {reference!r:.200}, which is not in it; define that "
            "under $defs"
        )
    for following in _references_in_place(target):
        _check_reference(following, resolver, (*way_here, reference), checked)
    checked.add(reference)


def _references_in_place(node: object) -> Iterator[str]:
    """Those that apply to the same value as `node` does, and not to a part of that value."""
    if isinstance(node, dict):
        yield from _own_references(node)
        by_property = (node.get(keyword) for keyword in ("dependentSchemas", "dependencies"))
        dependent = [list(each.values()) for each in by_property if isinstance(each, dict)]
        node = [*map(node.get, _APPLIED_IN_PLACE), *dependent]
    if isinstance(node, list):
        for child in node:
            yield from _references_in_place(child)


def _own_references(node: dict[str, Any]) -> list[str]:
    return [node[keyword] for keyword in _REFERRING if isinstance(node.get(keyword), str)]


def _references(node: object) -> Iterator[str]:
    if isinstance(node, dict):
        yield from _own_references(node)
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from _references(child)
