"""The board's one write lock: `flock` on `.board/lock`, under a lock for this process's threads.

`flock` has no timeout and polling for it is unfair, so a contended caller lets a helper thread
wait in the kernel's queue. The lock is never stolen, and its file never replaced.
"""

import os
import threading
from contextlib import suppress
from queue import Empty, SimpleQueue

from swarm.errors import LockTimeout
from swarm.storage.directory import Directory, NotAFile
from swarm.storage.system import File

_NOTE_SIZE = 128
_HELPER_IDLE_SECONDS = 2.0


class BoardLock:
    def __init__(self, directory: Directory) -> None:
        self._directory, self._system = directory, directory.system
        self._path = f"{directory.meta}/lock"
        self._threads = threading.Lock()
        self._handle: _Handle | None = None
        self._note = f"process {os.getpid()} on {os.uname().nodename}".ljust(_NOTE_SIZE).encode()

    def acquire(self, timeout: float) -> None:
        system = self._system
        deadline = system.monotonic() + timeout
        if not self._threads.acquire(True, min(timeout, threading.TIMEOUT_MAX)):
            raise self._timeout(timeout)
        try:
            while True:
                handle = self._handle = self._handle or self._open()
                if not handle.acquire(deadline):
                    raise self._timeout(timeout)
                try:
                    if self._is_current(handle):
                        break
                except BaseException:
                    self._unlock()
                    raise
                self._unlock()  # `.board/` was deleted: everyone moves to the new file
                self._handle = None
        except BaseException:
            self._threads.release()
            raise
        try:
            system.write(handle.file.fd, self._note, 0)
        except OSError:
            pass  # the note only serves another's error message
        except BaseException:
            self.release()
            raise

    def release(self) -> None:
        try:
            self._unlock()
        finally:
            self._threads.release()

    def abandon(self) -> None:
        """In a forked child: close the parent's descriptor, which unlocking would free for both."""
        if self._handle:
            self._handle.file.close()

    def _unlock(self) -> None:
        assert self._handle
        try:
            self._system.unlock(self._handle.file.fd)
        except OSError:
            self._handle.file.close()  # which frees it too
            self._handle = None

    def _open(self) -> "_Handle":
        return _Handle(self._directory.open(self._path, os.O_RDWR | os.O_CREAT))

    def _is_current(self, handle: "_Handle") -> bool:
        try:
            return self._system.stat(self._path).st_ino == handle.inode
        except FileNotFoundError:
            return False

    def _timeout(self, timeout: float) -> LockTimeout:
        return LockTimeout(
            f"the board {self._directory.root} stayed locked for {timeout:g} s; it is held by "
            f"{self._holder()}. Nothing was changed. If that process is suspended, resume or end "
            "it; never delete the lock file"
        )

    def _holder(self) -> str:
        """The kernel knows outside programs too; the note knows other hosts and sandboxes."""
        with suppress(OSError), open("/proc/locks") as table:
            status = self._system.stat(self._path)
            place = f"{os.major(status.st_dev):02x}:{os.minor(status.st_dev):02x}:{status.st_ino}"
            for fields in map(str.split, table):
                if fields[1] == "FLOCK" and fields[5] == place and int(fields[4]) > 0:
                    return f"process {fields[4]} on {os.uname().nodename}"
        with suppress(OSError, NotAFile):
            note = (self._directory.read(self._path) or b"")[:_NOTE_SIZE]
            if holder := note.decode("ascii", "ignore").strip():
                return holder if holder.isprintable() else repr(holder)
        return "an unknown process"


class _Handle:
    """One descriptor of the lock file, and the thread that waits on it.

    While the helper is `_waiting`, only it touches the descriptor. A caller that gives up leaves
    it there: it unlocks at once, unless a later caller wants the lock by then.
    """

    def __init__(self, file: File) -> None:
        self.file, self._system = file, file.system
        self.inode = file.system.fstat(file.fd).st_ino
        self._state = threading.Lock()
        self._requests: SimpleQueue[None] = SimpleQueue()
        self._answers: SimpleQueue[OSError | bool] = SimpleQueue()
        self._running = self._waiting = self._wanted = False

    def acquire(self, deadline: float) -> bool:
        system = self._system
        if not self._waiting and system.try_lock(self.file.fd):
            return True
        if deadline <= system.monotonic():
            return False
        try:
            self._ask()
            patience = min(max(deadline - system.monotonic(), 0), threading.TIMEOUT_MAX)
            answer = self._answers.get(timeout=patience)
        except Empty:
            self._give_up()
            return False
        except BaseException:
            self._give_up()
            raise
        if isinstance(answer, OSError):
            raise answer
        return True

    def _ask(self) -> None:
        with self._state:
            self._wanted = True
            if not self._running:
                threading.Thread(target=self._serve, name="swarm-lock", daemon=True).start()
                self._running = True
            if not self._waiting:
                self._waiting = True
                self._requests.put(None)

    def _give_up(self) -> None:
        with self._state:
            self._wanted = False
            if not self._waiting:  # granted in the same instant
                with suppress(Empty):
                    self._answers.get_nowait()
                self._system.unlock(self.file.fd)

    def _serve(self) -> None:
        while True:
            try:
                self._requests.get(timeout=_HELPER_IDLE_SECONDS)
            except Empty:
                with self._state:
                    if not self._waiting:
                        self._running = False
                        return
                continue
            answer: OSError | bool = True
            try:
                self._system.wait_lock(self.file.fd)
            except OSError as error:
                answer = error
            with self._state:
                if self._wanted:
                    self._answers.put(answer)
                elif answer is True:
                    with suppress(OSError):
                        self._system.unlock(self.file.fd)
                self._waiting = self._wanted = False
