"""A *chunk* is a task that carries many inputs of a map. docs/format.md has its payload.

Each input has the id that it would have as a task of its own, and at any time one task *carries*
it: a chunk, or that task. An input that moves to another carrier leaves a null in its place, and
the chunk lists the new carrier. So an input can always be found from the chunk it was posted in.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from swarm.task import AUTHOR_FIELDS, Task, TaskStatus, evolve

KEY = "@chunk"
LABEL = "chunk:"  # followed by the number of inputs, so that the index can count them
SLICE_SECONDS = 1.0  # a chunk begins no call after this long

Input = tuple[str, dict[str, Any]]  # an id, and the payload that a task with that id would have

_HANDED_ON = {"code", "was_in"}  # of its stamp, to the carriers that it makes
_PER_INPUT = ("timeout", "max_retries", "retry_delay", "max_lost_claims")
# A chunk that was cut short only hands its inputs on, so that attempt must not be refused or wait.
_OWN_OPTIONS = {"max_retries": 3, "retry_delay": 0.0, "max_lost_claims": 5}


def is_chunk(task: Task) -> bool:
    return KEY in task.payload


def size_in(labels: Iterable[str]) -> int | None:
    """How many inputs a chunk with these labels carries. None for any other task."""
    sizes = (label[len(LABEL) :] for label in labels if label.startswith(LABEL))
    return next((int(size) for size in sizes if size.isdecimal()), None)


def carrier(template: Task, inputs: Sequence[Input], key: str) -> Task:
    """A task like `template` for these inputs: a chunk whose id ends in `key`, unless it is one."""
    if len(inputs) == 1:
        return evolve(template, task_id=inputs[0][0], payload=inputs[0][1])
    prefix = inputs[0][0].rpartition("-")[0]
    body = {
        "prefix": prefix,
        "ids": " ".join([task_id[len(prefix) + 1 :] for task_id, _ in inputs]),
        "options": {name: getattr(template, name) for name in _PER_INPUT},
        "moved": [],
        "calls": [payload for _, payload in inputs],
    }
    return evolve(
        template,
        **_OWN_OPTIONS,
        task_id=f"{prefix}-chunk-{key}",
        payload={KEY: body},
        labels=[*template.labels, f"{LABEL}{len(inputs)}"],
        timeout=template.timeout and template.timeout + SLICE_SECONDS,
    )


def template_of(chunk: Task) -> Task:
    """A new task with the options of the chunk's inputs."""
    fields = {name: getattr(chunk, name) for name in AUTHOR_FIELDS} | _as_for_an_input(chunk)
    stamp = chunk.stamp and {key: chunk.stamp[key] for key in chunk.stamp.keys() & _HANDED_ON}
    return Task.model_validate(fields | {"payload": {}, "stamp": stamp})


def ids_of(chunk: Task) -> list[str]:
    """Of all its places, also those whose inputs have moved."""
    body = chunk.payload[KEY]
    prefix = body["prefix"] + "-"
    return [prefix + each for each in body["ids"].split()]


def calls_of(chunk: Task) -> list[dict[str, Any] | None]:
    """By place, each input's payload, or None if it has moved."""
    calls: list[dict[str, Any] | None] = chunk.payload[KEY]["calls"]
    return calls


def take_different_results(task: Task) -> bool:
    """Whether it is a chunk whose inputs do not all take the same results of other tasks."""
    taken = [call.get("@results") for call in calls_of(task) if call] if is_chunk(task) else []
    return any(each != taken[0] for each in taken)


def moved_to(chunk: Task) -> list[str]:
    carriers: list[str] = chunk.payload[KEY]["moved"]
    return carriers


def places_of(chunk: Task) -> dict[str, int]:
    """By id, the place of each input that it carries."""
    pairs = enumerate(zip(ids_of(chunk), calls_of(chunk), strict=True))
    return {task_id: place for place, (task_id, call) in pairs if call is not None}


def results_of(chunk: Task) -> list[Any]:
    """By place. A chunk that was failed or completed by hand has one result for all."""
    result, count = chunk.result, len(calls_of(chunk))
    is_own = chunk.status is TaskStatus.COMPLETED and type(result) is list and len(result) == count
    return result if is_own else [result] * count


def views(chunk: Task, places: dict[str, int] | None = None) -> Iterator[Task]:
    """Inputs as the tasks that they stand for, in the chunk's state. By default all of them."""
    alike = evolve(chunk, **_as_for_an_input(chunk))
    calls, results = calls_of(chunk), results_of(chunk)
    for task_id, place in (places_of(chunk) if places is None else places).items():
        yield evolve(alike, task_id=task_id, payload=calls[place], result=results[place])


def expanded(tasks: Iterable[Task]) -> Iterator[Task]:
    """The tasks, with each chunk's inputs in its place."""
    for task in tasks:
        yield from views(task) if is_chunk(task) else [task]


def without(chunk: Task, task_ids: Collection[str], carriers: Iterable[str]) -> Task:
    """The chunk after these inputs have moved to those carriers."""
    pairs = zip(ids_of(chunk), calls_of(chunk), strict=True)
    calls = [None if task_id in task_ids else call for task_id, call in pairs]
    body = chunk.payload[KEY] | {"calls": calls, "moved": [*moved_to(chunk), *carriers]}
    labels = [*_as_for_an_input(chunk)["labels"], f"{LABEL}{len(calls) - calls.count(None)}"]
    return evolve(chunk, payload={KEY: body}, labels=labels)


def _as_for_an_input(chunk: Task) -> dict[str, Any]:
    labels = [label for label in chunk.labels if not label.startswith(LABEL)]
    return {**chunk.payload[KEY]["options"], "labels": labels}
