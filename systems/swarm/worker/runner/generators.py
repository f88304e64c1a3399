"""Giving each runner random numbers of its own."""

import gc
import random
import sys
from typing import Any


def find() -> list[Any]:
    """The random generators that this process has, other than those that `gc.freeze` has hidden."""
    numpy = sys.modules.get("numpy.random")
    kinds = (random.Random, *((numpy.Generator, numpy.RandomState) if numpy else ()))
    return [each for each in gc.get_objects() if issubclass(type(each), kinds)]


def reseed(generators: list[Any], *salt: int) -> None:
    """Copied or seeded on import, they would draw the same in every runner.

    The new seed comes from the old state, so a seeded program stays repeatable.
    """
    for generator in {*generators, random._inst}:
        if isinstance(generator, random.Random):
            generator.seed(f"{generator.getrandbits(128)} {salt}")
        elif hasattr(generator, "bit_generator"):
            generator.bit_generator.state = _derived_state(generator.bit_generator, salt)
        else:  # a RandomState. This also drops the normal variate that it may have in store
            generator.set_state(_derived_state(generator._bit_generator, salt))


def _derived_state(bit_generator: Any, salt: tuple[int, ...]) -> Any:
    return type(bit_generator)([*bit_generator.random_raw(4).tolist(), *salt]).state
