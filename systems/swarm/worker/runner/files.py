"""Finding the files that a process has open for writing, so as to flush them."""

import fcntl
import gc
import io
import os
import stat
import time
import weakref
from contextlib import suppress
from typing import Any

from swarm.worker.channel import flush

_BUFFERED = (io.BufferedWriter, io.BufferedRandom)
_SHARE_OF_TIME = 0.01  # that may go to looking for new files


class OpenFiles:
    """The files that this process has open for writing now. Finding them walks the whole heap."""

    def __init__(self) -> None:
        kinds = {io.TextIOWrapper, *_BUFFERED}
        files = [thing for thing in gc.get_objects() if type(thing) in kinds]
        self._files = weakref.WeakSet(filter(_is_plain_file, files))

    def flush(self) -> None:
        if self._files:
            for file in list(self._files):
                flush(file)


class KeptFiles:
    """The files that handlers keep open from task to task.

    They are flushed before each outcome is reported, or killing the runner for one task would lose
    what completed tasks wrote.
    """

    def __init__(self) -> None:
        self.inherited: OpenFiles | None = None  # a fork does not find these: they are frozen
        self._own: OpenFiles | None = None
        self._known = _written_files()
        self._next_look = 0.0

    def flush(self) -> None:
        if (began := time.monotonic()) >= self._next_look:
            known, self._known = self._known, _written_files()
            if not self._known <= known:
                self._own = OpenFiles()
            self._next_look = began + (time.monotonic() - began) / _SHARE_OF_TIME
        if self._own:
            self._own.flush()
        if self.inherited:
            self.inherited.flush()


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
