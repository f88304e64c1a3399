"""The board's one write lock: `flock` on `.board/lock`, under a lock for this process's threads.

The lock is never stolen, and its file never replaced. Threads get it first come, first served.

Passing the lock to another process after every transaction costs much throughput, since each
starts with cold caches. So waiters queue at a second lock, `.board/turn`, and whoever gets through
may come back to the first, without queueing again, for a turn of a few milliseconds. The turnstile
serves speed and fairness alone: exclusion never rests on it.
"""

import _thread
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TypeVar

from swarm._storage.files.directory import Directory
from swarm._storage.files.os_calls import File
from swarm._storage.locking.stalls import Stalls
from swarm._util import lock_waits
from swarm.errors import LockTimeout

A = TypeVar("A")
T = TypeVar("T")

# A wait of this length or more starts again whenever the holder reports progress.
DEFAULT_LOCK_TIMEOUT = 30.0
_TURN_SECONDS, _POLL_SECONDS = 0.004, 0.001


class BoardLock:
    """On a shared mount there is no turnstile, as each of its calls would be a round trip."""

    def __init__(self, directory: Directory, stalls: Stalls, is_shared: bool) -> None:
        self._directory, self._system, self._stalls = directory, directory.system, stalls
        self._file = LockFile(directory, directory.lock_path)
        self._turnstile = None if is_shared else LockFile(directory, f"{directory.meta}/turn")
        # An RLock knows its owner, so `_release` can tell whether there is anything left to do.
        self._threads = threading.RLock()
        self._is_mine: Callable[[], bool] = self._threads._is_owned  # type: ignore[attr-defined]
        # The waiting threads, first to last, by id. Each sleeps on its queue until it is first.
        self._line: dict[int, SimpleQueue[None]] = {}
        self._is_queueing = False
        self._turn_ends = self._held_since = 0.0
        self.touched_at = 0  # the lock file's time as the holder found it: see stalls.py

    def hold(self, timeout: float, work: Callable[[A], T], argument: A) -> T:
        """Call `work(argument)` under the lock.

        A signal handler can raise between any two lines, even as a `finally` begins. So there is
        no separate acquire and release, and a release that was cut short is repeated.
        """
        if self._is_mine():
            raise LockTimeout(
                f"this thread is in the middle of another call on {self._directory.root}. Nothing "
                "was changed. A signal handler should set a flag or raise, and not use the board"
            )
        try:
            try:
                self._acquire(timeout)
                return work(argument)
            finally:
                self._release()
        except BaseException:
            self._release()
            raise

    def report_progress(self) -> None:
        """Long transactions call this now and then. It does nothing for a reader."""
        if self._is_mine() and not self._is_queueing:
            self._stalls.report_progress(self._held_since)

    def abandon(self) -> None:
        """In a forked child: close the parent's descriptors. An unlock would free its lock."""
        self._file.close()
        if self._turnstile:
            self._turnstile.close()

    def _acquire(self, timeout: float) -> None:
        wait = None
        if self._line or not self._threads.acquire(False):
            self._wait_in_line(wait := self._wait(timeout))
        file, turnstile = self._file, self._turnstile
        while True:
            now = self._system.monotonic()
            may_skip_queue = turnstile is None or now < self._turn_ends or not timeout
            if not (may_skip_queue and file.acquire()):
                wait = wait or self._wait(timeout)
                self._is_queueing = True
                self._queue(wait)
                self._is_queueing = False
                now = self._system.monotonic()
                self._turn_ends = now + _TURN_SECONDS
            try:
                status = self._system.stat(file.path)
                if status.st_ino == file.inode and status.st_nlink:  # NFS remembers deleted names
                    break
            except FileNotFoundError:
                pass
            self._reset()  # `.board/` was deleted: everyone moves to the new file
        self._held_since, self.touched_at = now, status.st_mtime_ns
        self._stalls.end_wait()
        if wait:
            wait.report()

    def _wait_in_line(self, wait: "Wait") -> None:
        """A bare lock would let the thread that has just freed it take it again and again."""
        while True:
            bell = self._line.setdefault(threading.get_ident(), SimpleQueue())
            if bell is self._first_in_line():
                if self._threads.acquire(True, wait.next_step()):
                    break
                wait.check()
            else:
                try:
                    bell.get(timeout=wait.next_step())
                except Empty:
                    wait.check()
        self._line.pop(threading.get_ident())

    def _first_in_line(self) -> SimpleQueue[None] | None:
        return next(iter(self._line.copy().values()), None)

    def _queue(self, wait: "Wait") -> None:
        system, file = self._system, self._file
        # A caller that will not wait, such as a reader, must not hold up the queue: naming the
        # holder in its LockTimeout takes the kernel milliseconds.
        turnstile = self._turnstile if wait.timeout else None
        if turnstile:
            while not turnstile.acquire(wait.next_step()):
                if file.acquire():  # whoever has the turnstile may be suspended
                    turnstile.release()
                    return
                wait.check()
            # Poll during the holder's turn: in the kernel's queue we would be woken by each unlock,
            # and cut the turn short. Join that queue as the turn ends, so the lock is never idle.
            turn_ends = system.monotonic() + min(_TURN_SECONDS, wait.next_step())
            pause = _POLL_SECONDS / 16  # a waiter that a commit woke is just ahead of the unlock
            while (left := turn_ends - system.monotonic()) > 0:
                if file.acquire():
                    turnstile.release()
                    return
                system.sleep(min(pause, left))
                pause = _POLL_SECONDS
        while not file.acquire(wait.next_step()):
            wait.check()
        if turnstile:
            turnstile.release()

    def _release(self) -> None:
        if self._is_mine():
            if self._is_queueing and self._turnstile:
                self._turnstile.release()
            self._is_queueing = False
            self._file.release()
            self._threads.release()
        if self._line:
            self._line.pop(threading.get_ident(), None)  # if its wait was cut short
            if first := self._first_in_line():
                first.put(None)

    def _reset(self) -> None:
        self._file.discard()
        if self._turnstile:
            self._turnstile.discard()

    def _wait(self, timeout: float) -> "Wait":
        return Wait(self._directory, self._stalls, timeout)


class Wait:
    """One caller's wait for the lock. It goes in steps, and looks for a stall after each."""

    def __init__(self, directory: Directory, stalls: Stalls, timeout: float) -> None:
        self._directory, self._stalls, self.timeout = directory, stalls, timeout
        self._deadline = directory.system.monotonic() + timeout
        self._began = time.monotonic()

    def report(self, steps_to_come: int = 0) -> None:
        """Have this wait left out of the time of the task that it is part of, if there is one."""
        if (now := time.monotonic()) - self._began > _POLL_SECONDS:
            lock_waits.report(self._began, now, now + steps_to_come * self._stalls.step_seconds)

    def next_step(self) -> float:
        left = self._deadline - self._directory.system.monotonic()
        return max(min(left, self._stalls.step_seconds), 0.0)

    def check(self) -> None:
        """Call this after each step that did not get the lock.

        Raises LockTimeout once the time is up.
        """
        timeout, now = self.timeout, self._directory.system.monotonic()
        if timeout:
            self._stalls.report_wait(since=self._deadline - timeout)
            self.report(steps_to_come=3)
        if timeout >= DEFAULT_LOCK_TIMEOUT and self._stalls.holder_has_progressed():
            self._deadline = now + timeout
        if now >= self._deadline:
            raise LockTimeout(
                f"the board {self._directory.root} stayed locked for {timeout:g} s; it is held by "
                f"{self._holder()}. Nothing was changed. If that process is suspended, resume or "
                "end it; never delete the lock file"
            )

    def _holder(self) -> str:
        """Linux knows the holders on this host, other programs among them."""
        directory = self._directory
        with suppress(OSError), open("/proc/locks") as table:
            status = directory.system.stat(directory.lock_path)
            place = f"{os.major(status.st_dev):02x}:{os.minor(status.st_dev):02x}:{status.st_ino}"
            for fields in map(str.split, table):
                if fields[1] == "FLOCK" and fields[5] == place and int(fields[4]) > 0:
                    return f"process {fields[4]} on {os.uname().nodename}"
        return self._stalls.recent_holder() or "a process that `lsof .board/lock` shows on its host"


class LockFile:
    """`flock` with a timeout, which the kernel lacks: a helper thread waits in the kernel's queue.

    For one thread at a time. Call `release` after `acquire`, however that ended. An interrupt may
    stop the caller at any line, so the two threads share no lock. Each sets its own flag and then
    reads the other's, so at least one of them frees a lock that nobody wants.
    """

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
