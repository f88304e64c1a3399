"""Rows from YAML. PyYAML is slow to load, so this is imported only when a plan is YAML."""

from collections.abc import Iterator
from typing import Any

import yaml

from swarm.plans.model import DEEPEST_NESTING, Document, Location, Plan
from swarm.plans.readers.cells import LIST_FIELDS, TEXT_FIELDS
from swarm.plans.readers.rows import LIST_KEYS, NOT_A_LIST, NOT_A_TASK, Row
from swarm.plans.readers.tools import field_for, fold

# With its aliases written out, a file may be this many times its size, plus the allowance.
ALIAS_GROWTH, ALIAS_ALLOWANCE = 20, 2_000_000

_TAG = "tag:yaml.org,2002:"
_VERBATIM_FIELDS = TEXT_FIELDS | LIST_FIELDS  # Step 1.10 is not the number 1.1.
_Loader = type("_Loader", (getattr(yaml, "CSafeLoader", yaml.SafeLoader),), {})
# Dates stay text, since a task holds only JSON data.
yaml.add_constructor(f"{_TAG}timestamp", lambda loader, node: node.value, _Loader)


def yaml_rows(document: Document, plan: Plan) -> Iterator[Row]:
    try:
        _check_size(document)
        loader = _Loader(document.text)
        while loader.check_node():
            for node in _task_nodes(loader.get_node(), document, plan):
                yield _row(node, loader, document.at(node.start_mark.line + 1))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise document.at(line).error(f"invalid YAML: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        line = document.text.count("\n", 0, error.position) + 1
        raise document.at(line).error(f"invalid YAML: {error.reason}") from None


def _check_size(document: Document) -> None:
    """Refuse YAML that nests too deeply or expands too far, before any alias is followed."""
    limit, size = ALIAS_ALLOWANCE + ALIAS_GROWTH * len(document.text), 0
    anchored: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(document.text, _Loader):
        if isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = len(event.value) + 1
            size += anchored[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            anchored[event.anchor] = limit + 1  # An alias to what contains it never ends.
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            anchored[anchor] = size - before
        elif isinstance(event, yaml.AliasEvent):
            size += anchored.get(event.anchor, 0)
        line = event.start_mark.line + 1 if event.start_mark else 1
        if size > limit:
            reason = f"the aliases expand to over {limit:,} characters; use fewer of them"
            raise document.at(line).error(reason)
        if len(opened) > DEEPEST_NESTING + 10:  # A little more than a task may hold.
            raise document.at(line).error("the YAML is nested too deeply")


def _task_nodes(root: yaml.Node, document: Document, plan: Plan) -> list[yaml.Node]:
    if isinstance(root, yaml.MappingNode):
        lists = [value for key, value in root.value if fold(str(key.value)) in LIST_KEYS]
        if not lists and any(field_for(str(key.value)) for key, _ in root.value):
            return [root]
        for key in (key for key, value in root.value if value not in lists):
            message = f"{key.value!r} is not read; only the list is"
            plan.warn(document.at(key.start_mark.line + 1), message)
        root = lists[0] if len(lists) == 1 else root
    elif root.tag == f"{_TAG}null":
        return []
    if not isinstance(root, yaml.SequenceNode):
        raise document.at(root.start_mark.line + 1).error(NOT_A_LIST)
    return list(root.value)


def _row(node: yaml.Node, loader: Any, location: Location) -> Row:
    def read(node: yaml.Node, as_written: bool) -> Any:
        if as_written and node.tag == f"{_TAG}seq" and isinstance(node, yaml.SequenceNode):
            return [read(item, as_written) for item in node.value]
        if as_written and node.tag.removeprefix(_TAG) in ("str", "int", "float", "bool"):
            return node.value
        return loader.construct_document(node)

    if not isinstance(node, yaml.MappingNode) or node.tag != f"{_TAG}map":
        raise location.error(NOT_A_TASK)
    keys = [str(key.value) for key, _ in node.value if key.tag != f"{_TAG}merge"]
    if len(set(keys)) < len(keys):
        raise location.error(f"the key {max(keys, key=keys.count)!r} is given twice")
    try:
        loader.flatten_mapping(flat := yaml.MappingNode(node.tag, list(node.value)))
        pairs = ((str(key.value), value) for key, value in flat.value)
        return Row(location, {k: read(v, field_for(k) in _VERBATIM_FIELDS) for k, v in pairs})
    except (ValueError, LookupError, RecursionError) as error:
        raise location.error(f"invalid YAML value: {error}") from None
