"""The objects that a runner must see to wherever they are: open files and random generators."""

import fcntl
import gc
import io
import os
import random
import stat
import sys
import time
import weakref
from contextlib import suppress
from typing import Any

from swarm.worker.channel import flush

_BUFFERED = (io.BufferedWriter, io.BufferedRandom)
_SHARE_OF_TIME = 0.01  # that may go to looking for new files


def instances(*kinds: type) -> list[Any]:
    """It walks the whole heap, apart from what `gc.freeze` has hidden."""
    return [each for each in gc.get_objects() if issubclass(type(each), kinds)]


def generators() -> list[Any]:
    numpy = sys.modules.get("numpy.random")
    return instances(random.Random, *((numpy.Generator, numpy.RandomState) if numpy else ()))


def reseed(generators: list[Any], *salt: int) -> None:
    """Copied or seeded on import, they would draw the same in every runner.

    The new seed comes from the old state, so a seeded program stays repeatable.
    """

    def derived_state(bits: Any) -> Any:
        return type(bits)([*bits.random_raw(4).tolist(), *salt]).state

    for generator in {*generators, random._inst}:
        if isinstance(generator, random.Random):
            generator.seed(f"{generator.getrandbits(128)} {salt}")
        elif hasattr(generator, "bit_generator"):
            generator.bit_generator.state = derived_state(generator.bit_generator)
        else:  # a RandomState. This also drops the normal variate that it may have in store
            generator.set_state(derived_state(generator._bit_generator))


class OpenFiles:
    """The files that this process writes to. A fork keeps those that its parent has found.

    They are flushed before each outcome is reported, or killing the runner for one task would lose
    what completed tasks wrote.
    """

    def __init__(self, inherited: "OpenFiles | None" = None) -> None:
        self._files: weakref.WeakSet[Any] = weakref.WeakSet(inherited._files if inherited else ())
        self._known, self._next_look = _written_files(), 0.0

    def find(self) -> None:
        found = filter(_is_plain_file, instances(io.TextIOWrapper, *_BUFFERED))
        self._files = self._files.union(found)  # a new set, since other threads may be flushing

    def flush(self) -> None:
        if (began := time.monotonic()) >= self._next_look:
            known, self._known = self._known, _written_files()
            if not self._known <= known:
                self.find()
            self._next_look = began + (time.monotonic() - began) / _SHARE_OF_TIME
        if self._files:
            for file in list(self._files):
                flush(file)


def descriptors() -> list[int]:
    """This process's, of which some may be closed by the time that they are used."""
    with suppress(OSError):
        return list(map(int, os.listdir("/dev/fd")))
    return []


def _written_files() -> set[tuple[int, int]]:
    """The descriptor and inode of each regular file that is open for writing."""
    found = set()
    for fd in descriptors():
        with suppress(OSError):
            status = os.fstat(fd)
            if stat.S_ISREG(status.st_mode) and fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE:
                found.add((fd, status.st_ino))
    return found


def _is_plain_file(file: Any) -> bool:
    """Whether it writes straight to a regular file.

    Flushing a pipe could block, and flushing a compressor would end its parent's stream twice.
    """
    with suppress(AttributeError, OSError, ValueError):
        buffered = file.buffer if type(file) is io.TextIOWrapper else file
        if type(buffered) in _BUFFERED and type(buffered.raw) is io.FileIO:
            return stat.S_ISREG(os.fstat(file.fileno()).st_mode)
    return False
