"""Rows from YAML. PyYAML is slow to load, so this is imported only when a plan is YAML."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import yaml

from swarm.plans.model import Document
from swarm.plans.readers.rows import (
    LIST_KEYS,
    VERBATIM_FIELDS,
    SourceRow,
    field_for,
    fold,
    not_a_list,
    not_a_task,
)

DEEPEST_NESTING = 110  # A little more than a task may hold.
# With its aliases written out, a file may be this many times its size, plus the allowance.
ALIAS_GROWTH = 20
ALIAS_ALLOWANCE = 2_000_000

_TAG = "tag:yaml.org,2002:"
_SafeLoader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Loader(_SafeLoader):  # type: ignore[misc,valid-type]
    """The safe loader, leaving dates as text because a task holds only JSON data."""


_Loader.add_constructor(f"{_TAG}timestamp", lambda loader, node: node.value)


def yaml_rows(document: Document, warnings: list[str]) -> Iterator[SourceRow]:
    try:
        _check_size(document)
        loader = _Loader(document.text)
        while loader.check_node():
            for node in _task_nodes(loader.get_node(), document, warnings):
                yield _row(node, loader, document)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise document.at(line).error(f"invalid YAML: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        line = document.text.count("\n", 0, error.position) + 1
        raise document.at(line).error(f"invalid YAML: {error.reason}") from None


def _check_size(document: Document) -> None:
    """Refuse YAML that nests too deeply or expands too far, before any alias is followed."""
    limit = ALIAS_ALLOWANCE + ALIAS_GROWTH * len(document.text)
    size = 0
    anchored: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(document.text, _Loader):
        problem = None
        if isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = len(event.value) + 1
            size += anchored[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            anchored[event.anchor] = limit + 1  # An alias to what contains it never ends.
            size += 1
            if len(opened) > DEEPEST_NESTING:
                problem = "the YAML is nested too deeply"
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            anchored[anchor] = size - before
        elif isinstance(event, yaml.AliasEvent):
            size += anchored.get(event.anchor, 0)
            if size > limit:
                problem = f"the aliases expand to over {limit:,} characters; use fewer of them"
        if problem and event.start_mark:
            raise document.at(event.start_mark.line + 1).error(problem)


def _task_nodes(root: yaml.Node, document: Document, warnings: list[str]) -> list[yaml.Node]:
    if root.tag == f"{_TAG}null":
        return []
    if isinstance(root, yaml.MappingNode):
        lists = [value for key, value in root.value if fold(str(key.value)) in LIST_KEYS]
        if not lists and any(field_for(str(key.value)) for key, _ in root.value):
            return [root]
        if len(lists) == 1:
            warnings.extend(
                f"{document.at(key.start_mark.line + 1)}: {key.value!r} is not read; "
                "only the list is"
                for key, value in root.value
                if value is not lists[0]
            )
            root = lists[0]
    if not isinstance(root, yaml.SequenceNode):
        raise not_a_list(document.at(root.start_mark.line + 1))
    return list(root.value)


def _row(node: yaml.Node, loader: _Loader, document: Document) -> SourceRow:
    location = document.at(node.start_mark.line + 1)
    if not isinstance(node, yaml.MappingNode) or node.tag != f"{_TAG}map":
        raise not_a_task(location)
    keys = [str(key.value) for key, _ in node.value if key.tag != f"{_TAG}merge"]
    if len(set(keys)) < len(keys):
        raise location.error(f"the key {max(keys, key=keys.count)!r} is given twice")
    values: dict[str, Any] = {}
    try:
        flat = yaml.MappingNode(node.tag, list(node.value), node.start_mark, node.end_mark)
        loader.flatten_mapping(flat)
        for key, value in flat.value:
            name = str(key.value)
            read = _verbatim if field_for(name) in VERBATIM_FIELDS else _construct
            values[name] = read(value, loader)
    except (ValueError, LookupError, RecursionError) as error:
        raise location.error(f"invalid YAML value: {error}") from None
    return SourceRow(location, values)


def _construct(node: yaml.Node, loader: _Loader) -> Any:
    return loader.construct_document(node)


def _verbatim(node: yaml.Node, loader: _Loader) -> Any:
    if node.tag == f"{_TAG}seq" and isinstance(node, yaml.SequenceNode):
        return [_verbatim(item, loader) for item in node.value]
    if node.tag.removeprefix(_TAG) in ("str", "int", "float", "bool"):
        return node.value
    return _construct(node, loader)
