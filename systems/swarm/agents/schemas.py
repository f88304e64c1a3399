"""Typed results: the schema that a reply must follow, and the check that it does.

`jsonschema` is imported on first use, as it comes with the extra `llm`.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from swarm._util.validation import check_json, describe, storable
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

    A model is stored as its JSON Schema. For its validators to run too, give the same model to
    `agent_handlers`. Raises InvalidInput if the schema is not valid.
    """
    return fields | {"output_schema": OutputSchema(schema).json_schema}


def json_schema_of(schema: object) -> dict[str, Any]:
    """A JSON Schema as it is, or that of a pydantic model. Raises InvalidInput for all else."""
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        schema = schema.model_json_schema()
    if not isinstance(schema, dict):
        raise InvalidInput(f"an output schema is a dict or a pydantic model, not {schema!r:.80}")
    check_json(schema, "the output schema")
    return schema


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
                value = self._model.model_validate_json(source)
                return value.model_dump(mode="json", by_alias=True)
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
        super().__init__(_closed_object(properties))
        self._choices = choices
        # A reason is asked for, but a valid choice counts without one.
        only_choice = {"choice": properties["choice"]}
        self._validator = _validator(_closed_object(only_choice) | {"additionalProperties": True})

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


class PlanSchema(OutputSchema):
    """At most `max_tasks` steps of the given types, whose dependencies form no cycle."""

    def __init__(self, types: list[str], max_tasks: int) -> None:
        text = {"type": "string", "minLength": 1}
        step = {
            "id": text,
            "task_type": {"type": "string", "enum": types},
            "description": text,
            "depends_on": {"type": "array", "items": text, "maxItems": max_tasks - 1},
        }
        steps = {"type": "array", "items": _closed_object(step)}
        super().__init__(_closed_object({"tasks": steps | {"minItems": 1, "maxItems": max_tasks}}))

    def parse(self, text: str, is_repair: bool) -> Any:
        data = super().parse(text, is_repair)
        ids = Counter(step["id"] for step in data["tasks"])
        if repeated := [name for name, count in ids.items() if count > 1]:
            raise InvalidReply(f"the plan uses the id {repeated[0]!r:.80} twice")
        if blank := [step["id"] for step in data["tasks"] if step["description"].isspace()]:
            raise InvalidReply(f"the plan's task {blank[0]!r:.80} has no description")
        graph = {step["id"]: step["depends_on"] for step in data["tasks"]}
        if unknown := [other for needs in graph.values() for other in needs if other not in ids]:
            raise InvalidReply(f"the plan depends on {unknown[0]!r:.80}, the id of no task in it")
        if cycle := _cycle(graph):
            raise InvalidReply(f"the plan has a cycle: {' -> '.join(cycle):.300}")
        return data


def plain_text(text: str) -> str:
    """A short answer in one spelling: lower case, without quotes, emphasis or a final stop."""
    return " ".join(text.casefold().split()).lstrip("\"'`* ").rstrip("\"'`*.! ")


def _closed_object(properties: dict[str, Any]) -> dict[str, Any]:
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
    except ModuleNotFoundError as error:
        raise missing_extra(error) from error
    if not isinstance(schema.get("$schema", ""), str):
        raise InvalidInput("the output schema is not valid: $schema must be a URI")
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    registry: Registry[Any] = Registry()  # empty, so that no `$ref` is fetched from the network
    try:
        kind.check_schema(schema)
        _check_references(schema, registry)
    except jsonschema.SchemaError as error:
        fault = f"{error.json_path}: {error.message:.200}"
        raise InvalidInput(f"the output schema is not valid: {fault}") from None
    except RecursionError:
        raise InvalidInput("the output schema is nested too deeply; flatten it") from None
    return kind(schema, registry=registry, format_checker=kind.FORMAT_CHECKER)


def _check_references(schema: dict[str, Any], registry: Any) -> None:
    """Raises InvalidInput unless each names a schema, and checking a value against that ends."""
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    def references(objects: Iterable[dict[str, Any]]) -> set[str]:
        return {o[key] for o in objects for key in _REFERRING if isinstance(o.get(key), str)}

    resolver, following = registry.resolver_with_root(DRAFT202012.create_resource(schema)), {}
    for reference in references(objects_in(schema)):
        try:
            target = resolver.lookup(reference).contents
        except (Unresolvable, ValueError, TypeError):  # as for a pointer into a list or a number
            target = None
        if not isinstance(target, dict | bool):
            fault = f"the output schema refers to {reference!r:.200}, which is not in it"
            raise InvalidInput(f"{fault}; define that under $defs")
        following[reference] = references(objects_in(target, _applied_in_place))
    if cycle := _cycle(following):
        raise InvalidInput(
            f"in the output schema, {cycle[0]!r:.200} is defined as itself, so no reply could be "
            "checked; a schema may refer to itself only for a part, as under properties or items"
        )


def _applied_in_place(schema: dict[str, Any]) -> Iterable[object]:
    """The subschemas that apply to the same value as `schema` does, and not to a part of it."""
    by_property = map(schema.get, ("dependentSchemas", "dependencies"))
    dependent = (list(each.values()) for each in by_property if isinstance(each, dict))
    return [*map(schema.get, _APPLIED_IN_PLACE), *dependent]


def objects_in(
    node: object, children: Callable[[dict[str, Any]], Iterable[object]] = dict.values
) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):
        yield node
        node = list(children(node))
    for child in node if isinstance(node, list) else ():
        yield from objects_in(child, children)


def _cycle(graph: dict[str, Any]) -> list[str]:
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return list(error.args[1])
    return []
