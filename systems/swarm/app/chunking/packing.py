"""Gathering a map's inputs into chunks as they are posted."""

import hashlib
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

from swarm._queries.chunks import Carriers
from swarm._rules import chunks
from swarm._util.validation import check_count
from swarm.errors import InvalidInput
from swarm.task import Task, evolve, to_line

# An input's id and payload, and a task with the other fields. A Task for each would be slow.
Call = tuple[str, dict[str, Any], Task]

MAX_CHUNK = 100_000
_MAX_BYTES = 1024 * 1024  # of a chunk's arguments, before they are indented
_PER_TASK = ("resources", "action")


def check_size(size: int, name: str, options: Mapping[str, Any]) -> int:
    """Raise InvalidInput unless so many inputs with these options can share a task."""
    size = int(size) if isinstance(size, Integral) else size  # NumPy's are
    if check_count(size, name, 1) > MAX_CHUNK:
        raise InvalidInput(f"{name} can be {MAX_CHUNK:,} at most, not {size:,}")
    for option in _PER_TASK:
        if options.get(option) and size > 1:
            raise InvalidInput(
                f"the option {option} applies to each task, and cannot hold for each input of "
                f"{name}={size}; leave out one of the two"
            )
    return size


def allows_chunks(options: Mapping[str, Any]) -> bool:
    return not any(map(options.get, _PER_TASK))


class Packer:
    """Turns calls into chunks of up to `size`, or with 1 into a task each.

    Neighbours share a chunk only if they have one template. The same calls and
    `salt` give the same chunks, so two equal maps at once post them once. Each task gets `fields`.
    """

    def __init__(self, size: int, carriers: Carriers, salt: int = 0, **fields: Any) -> None:
        self._size, self._carriers, self._salt, self._fields = size, carriers, salt, fields
        self._template: Task | None = None
        self._inputs: list[chunks.Input] = []

    def add(self, calls: Iterable[Call]) -> list[Task]:
        """The tasks that these fill."""
        if self._size == 1:
            fields = self._fields
            return [evolve(t, task_id=key, payload=data, **fields) for key, data, t in calls]
        full = []
        for task_id, payload, template in calls:
            if template is not self._template:
                full += self.flush()
                self._template = template
            self._inputs.append((task_id, payload))
            if len(self._inputs) == self._size:
                full += self.flush()
        return full

    def flush(self) -> list[Task]:
        inputs, self._inputs = self._inputs, []
        if not (inputs and self._template):
            return []
        return self._carriers_of(evolve(self._template, **self._fields), inputs)

    def _carriers_of(self, template: Task, inputs: list[chunks.Input]) -> list[Task]:
        text = to_line(inputs)
        if len(text) > _MAX_BYTES and (half := len(inputs) // 2):
            halves = inputs[:half], inputs[half:]
            return [each for some in halves for each in self._carriers_of(template, some)]
        key = hashlib.blake2b(text + str(self._salt).encode(), digest_size=8).hexdigest()
        carrier = chunks.carrier(template, inputs, key)
        if len(inputs) > 1:
            self._carriers.posted_in |= {task_id: carrier.task_id for task_id, _ in inputs}
        return [carrier]
