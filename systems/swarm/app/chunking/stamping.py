"""A chunk has one stamp, with the files of all its inputs. Each input's own is a part of that."""

import time
from collections.abc import Callable, Iterable
from typing import Any

from swarm._execution import file_states, stamps
from swarm._rules.commands import to_stored
from swarm.task import Task

Stamp = dict[str, Any]


class ChunkStamper:
    """`common` is the stamp but for its files. `given` are the texts in upstream results."""

    def __init__(self, chunk: Task, common: Stamp, given: set[str]) -> None:
        self._chunk, self._common = chunk, common
        self._given = set(file_states.existing(given, None))
        self._watch: stamps.Watch | None = None
        self._files: dict[str, str] = {}
        self._wrote: set[str] = set()
        self._made: dict[str, str] = {}
        self._began = time.time()

    def begin_call(self, payloads: list[Any]) -> None:
        names = self._given.union(*map(stamps.names_in_call, payloads)) - self._wrote
        self._watch = stamps.Watch(self._chunk, names, None, payloads) if names else None

    def end_call(self) -> None:
        watch, self._watch = self._watch, None
        if watch:
            own = watch.end()
            self._wrote.update(own.get("wrote", ()))
            for name, state in own["files"].items():  # the first state, so that an edit shows
                self._files.setdefault(name, state)

    def note_results(self, results: Iterable[Any]) -> None:
        for result in results:
            if type(result) in (str, list, dict):
                entries = stamps.made(result, self._began)
                self._made.update(entries.pop("made", {}))
                self._common = self._common | entries

    def whole(self) -> Stamp:
        lists: Stamp = {"wrote": sorted(self._wrote), "given": sorted(map(to_stored, self._given))}
        extras = {k: v for k, v in (lists | {"made": dict(self._made)}).items() if v}
        return self._common | {"files": dict(self._files)} | extras


def narrowing(stamp: Stamp) -> Callable[[Task], Stamp]:
    """A function from an input of the chunk with this stamp to the input's own stamp."""
    files, wrote, given = stamp.get("files"), set(stamp.get("wrote", ())), stamp.get("given", ())
    common = {key: value for key, value in stamp.items() if key not in ("wrote", "given", "made")}
    made = stamp.get("made", {})

    def narrowed(task: Task) -> Stamp:
        if not (files or wrote or made):
            return common
        names = {*map(to_stored, stamps.names_of(task)), *given}
        states = {name: files[name] for name in names if files and name in files}
        own = {name: made[name] for name in stamps.names_in(task.result) if name in made}
        return common | {"made": own, "files": states, "wrote": sorted(names & wrote)}

    return narrowed
