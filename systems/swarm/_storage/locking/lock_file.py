"""`flock` with a timeout, which the kernel lacks: a helper thread waits in the kernel's queue.

An interrupt may stop the caller at any line, so the two threads share no lock. Each sets its own
flag and then reads the other's, so at least one of them frees a lock that nobody wants.
"""

import _thread
import os
from contextlib import suppress
from queue import Empty, SimpleQueue

from swarm._storage.files.directory import Directory
from swarm._storage.files.os_calls import File


class LockFile:
    """For one thread at a time. Call `release` after `acquire`, however that ended."""

    def __init__(self, directory: Directory, path: str) -> None:
        self.path, self.inode = path, 0
        self._directory, self._system = directory, directory.system
        self.file: File | None = None
        self._request: _LockRequest | None = None

    def acquire(self, seconds: float = 0.0) -> bool:
        """After False, the place in the queue is kept for the next call."""
        request = self._request
        if request and not request.resume():
            self.discard()
            request = None
        if request is None:
            file = self.file or self._open()
            if self._system.try_lock(file.fd):
                return True
            if not seconds:
                return False
            request = self._request = _LockRequest(file)
            request.start()
        if not request.wait(seconds):
            return False
        self._request = None
        return True

    def release(self) -> None:
        """Free the lock, or stop wanting it. It is safe to repeat."""
        if request := self._request:
            if not request.pause():
                self.discard()
        elif file := self.file:
            try:
                self._system.unlock(file.fd)
            except OSError:
                self.close()  # which frees the lock too

    def discard(self) -> None:
        """Release, and open the file anew next time: a helper may yet unlock this descriptor."""
        if self._request:
            self._request.pause()
        if self.file:
            with suppress(OSError):
                self._system.unlock(self.file.fd)
        self.file = self._request = None

    def close(self) -> None:
        file, self.file, self._request = self.file, None, None
        if file:
            with suppress(OSError):
                file.close()

    def _open(self) -> File:
        file = self._directory.open(self.path, os.O_RDWR | os.O_CREAT)
        self.inode = self._system.fstat(file.fd).st_ino
        self.file = file
        return file


class _LockRequest:
    """One blocking `flock`. It cannot be cancelled, so if nobody wants it, it unlocks at once."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._answer: SimpleQueue[OSError | None] = SimpleQueue()
        self._is_wanted = True
        self._is_started = self._is_done = False

    def start(self) -> None:
        # `threading.Thread.start` waits on a lock, which an interrupt can leave in any state.
        _thread.start_new_thread(self._run, ())
        self._is_started = True

    def wait(self, seconds: float) -> bool:
        try:
            error = self._answer.get(timeout=seconds)
        except Empty:
            return False
        if error:
            raise error
        return True

    def pause(self) -> bool:
        """Stop wanting the lock. False if it is too late for the helper to see that."""
        self._is_wanted = False
        return self._is_started and not self._is_done

    def resume(self) -> bool:
        """Want the lock again. False if the helper may have let it go."""
        was_wanted, self._is_wanted = self._is_wanted, True
        return was_wanted or not self._is_done

    def _run(self) -> None:
        system, fd = self._file.system, self._file.fd
        answer = None
        try:
            system.wait_lock(fd)
        except OSError as error:
            answer = error
        self._is_done = True
        if not self._is_wanted:
            with suppress(OSError):
                system.unlock(fd)
        self._answer.put(answer)
