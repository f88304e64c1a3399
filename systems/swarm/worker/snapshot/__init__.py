"""What runners take over from the program that starts a worker, and how it reaches them.

A fresh process gets it pickled, with the functions of a script or a notebook by value. If something
cannot be pickled, such as a connection that a handler uses, runners are forks of the program.
"""

import gc
import io
import pickle
import random
import sys
from dataclasses import dataclass, field
from typing import Any, Self

from swarm._execution.handlers import Handler
from swarm.task_board import TaskBoard
from swarm.worker.log_records import LoggingCopy
from swarm.worker.snapshot import changed_globals
from swarm.worker.snapshot.pickler import Pickler, generator_types


@dataclass
class Snapshot:
    board: TaskBoard
    handlers: dict[str, Handler]
    logging: LoggingCopy
    generators: list[Any] = field(default_factory=list)  # of random numbers; see `reseed`

    def pickled(self) -> bytes:
        """Raises if a fresh process could not have all of it."""
        if not sys.executable or hasattr(sys, "frozen"):
            raise pickle.PicklingError("this program has no Python interpreter to start")
        file = io.BytesIO()
        pickler = Pickler(file)
        pickler.dump((self, sys.getrecursionlimit()))
        pickler.dump(changed_globals.find(list(pickler.modules)))
        pickler.dump((list(pickler.generators), dict(pickler.defined_in_main)))
        return file.getvalue()

    @classmethod
    def unpickled(cls, data: bytes) -> Self:
        unpickler = pickle.Unpickler(io.BytesIO(data))
        snapshot: Self
        snapshot, recursion_limit = unpickler.load()
        changed_globals.restore(unpickler.load())
        snapshot.generators, defined_in_main = unpickler.load()
        sys.setrecursionlimit(recursion_limit)
        # So that a handler can itself pickle them, as when it saves a model.
        vars(sys.modules["__main__"]).update(defined_in_main)
        return snapshot

    def find_generators(self) -> None:
        """Before a fork, which copies all that the process has."""
        kinds = generator_types()
        self.generators = [each for each in gc.get_objects() if issubclass(type(each), kinds)]

    def reseed(self, *salt: int) -> None:
        """Give each copied generator a stream of its own, or all runners would draw the same.

        The new seed comes from the old state, so a seeded program stays repeatable.
        """
        for generator in self.generators:
            if isinstance(generator, random.Random):
                generator.seed(f"{generator.getrandbits(128)} {salt}")
            elif hasattr(generator, "bit_generator"):
                generator.bit_generator.state = _derived_state(generator.bit_generator, salt)
            else:  # a RandomState. This also drops the normal variate that it may have in store
                generator.set_state(_derived_state(generator._bit_generator, salt))


def _derived_state(bit_generator: Any, salt: tuple[int, ...]) -> Any:
    return type(bit_generator)([*bit_generator.random_raw(4).tolist(), *salt]).state
