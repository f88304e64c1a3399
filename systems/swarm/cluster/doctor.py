"""Whether a directory is fit for a board: what its mount says, and what it really does.

The tests use files of their own in a hidden folder, so they are safe on a board in use.
"""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from swarm._storage import MAX_SKEW, Directory, File, NfsSystem, System, clock_skew, explain, mounts
from swarm._util.validation import Duration, to_seconds
from swarm.errors import NotFound, SwarmError, WaitTimeout
from swarm.task import new_id

_FOLDER = ".doctor"
_EXPORTS = "/var/lib/nfs/etab"  # one line for each export and client; `exportfs` keeps it
_INCREMENTS, _TIMINGS = 50, 9
_POLL, _REFRESH_SECONDS = 0.02, 0.25


@dataclass(frozen=True)
class Finding:
    """The result of one test."""

    name: str
    ok: bool
    detail: str


@dataclass(frozen=True)
class Diagnosis:
    """A directory's mount, and what the tests found."""

    path: str
    mount_point: str
    file_system: str
    shared: bool
    findings: list[Finding]

    @property
    def ok(self) -> bool:
        """Whether every test passed."""
        return all(finding.ok for finding in self.findings)


def diagnose(
    path: str | os.PathLike[str], *, pair: bool = False, timeout: Duration = 60.0
) -> Diagnosis:
    """Test the directory `path` from this host.

    With `pair`, also meet a second host that makes the same call within `timeout` seconds, and
    test with it that locks exclude, that reads are fresh and that the clocks agree. Raises
    WaitTimeout if none comes.
    """
    timeout = to_seconds(timeout, "timeout", zero=False)
    if not Path(path).is_dir():
        raise NotFound(
            f"{os.fspath(path)} is not a directory; name the board's, or one on its mount"
        )
    directory = Directory(Path(path), System())
    mount, folder = directory.system.mount(directory.root), f"{directory.root}/{_FOLDER}"
    if mount.nfs_version:  # test the files as a board opens them
        directory.system = NfsSystem(None, directory.root, has_leases=False)
    problem = mounts.danger(mount)
    findings = [Finding("options", problem is None, problem or "none is known to be unsafe")]
    try:
        directory.notice_group()
        findings += _test_one_host(directory, mount, f"{folder}/{new_id()}.probe")
        if pair and findings[1].ok:
            findings += _PairTest(directory, folder, timeout).findings()
        findings += _exported(directory.root)
    except SwarmError:
        raise
    except OSError as error:
        raise explain(error, directory.root) from error
    finally:
        with suppress(OSError):
            os.rmdir(folder)
    return Diagnosis(directory.root, mount.point, mount.kind, mount.is_shared, findings)


def _test_one_host(directory: Directory, mount: mounts.Mount, path: str) -> Iterator[Finding]:
    system = directory.system
    first, second = (directory.open(path, os.O_RDWR | os.O_CREAT) for _ in range(2))
    try:
        try:
            excludes = system.try_lock(first.fd) and not system.try_lock(second.fd)
            system.unlock(first.fd)
        except OSError as error:
            yield Finding("locks", False, f"locking fails: {error.strerror}. Mount it with locks")
            return
        if not excludes:
            yield Finding("locks", False, "two can hold one")
            return
        yield Finding("locks", True, "they exclude on this host")
        yield _clock(directory, mount, path)
        locking, syncing = zip(*(_time(system, first) for _ in range(_TIMINGS)), strict=True)
        speed = f"{median(locking):.2f} ms to lock and unlock, {median(syncing):.2f} ms to sync"
        yield Finding("speed", True, speed)
    finally:
        first.close()
        second.close()
        directory.remove(path)


def _exported(path: str) -> Iterator[Finding]:
    """On an NFS server, `flock` on an exported file does not exclude the clients' locks."""
    with suppress(OSError), open(_EXPORTS, errors="replace") as table:
        for export in {word.replace(r"\040", " ") for line in table for word in line.split()[:1]}:
            if Path(path).resolve().is_relative_to(export):
                cause = f"this host exports {export}, and does not see its clients' locks there"
                yield Finding("export", False, f"{cause}. Use the board through a mount here too")


def _clock(directory: Directory, mount: mounts.Mount, path: str) -> Finding:
    if mounts.stamps_by_client(mount):
        advice = "Use --pair, or run `gluster volume set VOLUME features.ctime off`"
        return Finding("clock", True, f"not measured: files get this host's own time. {advice}")
    skew = clock_skew(directory, path)
    return Finding("clock", abs(skew) <= MAX_SKEW, f"{skew:+.1f} s from the file system's")


def _time(system: System, file: File) -> tuple[float, float]:
    began = system.monotonic()
    system.wait_lock(file.fd)
    system.unlock(file.fd)
    locked = system.monotonic()
    system.write(file.fd, b"0", 0)
    system.sync(file.fd)
    return 1000 * (locked - began), 1000 * (system.monotonic() - locked)


class _PairTest:
    """Keeps two hosts in step. Each message is a new file, so no cache holds an old copy of it."""

    def __init__(self, directory: Directory, folder: str, timeout: float) -> None:
        self._directory, self._system = directory, directory.system
        self._folder, self._timeout = folder, timeout
        self._me, self._other = new_id(), ""

    def findings(self) -> Iterator[Finding]:
        self._meet()
        host = self._exchange("host", os.uname().nodename)
        shared = f"{self._folder}/{min(self._me, self._other)}"
        lock = self._directory.open(f"{shared}.lock", os.O_RDWR | os.O_CREAT)
        try:
            if not self._excludes(lock):
                yield Finding("exclusion", False, f"this host and {host} held one lock at once")
                return
            yield Finding("exclusion", True, f"a lock held here or on {host} keeps the other out")
            mine = self._count(lock, f"{shared}.count")
            theirs = self._exchange("counted", mine)
        finally:
            lock.close()
            for kind in ("lock", "count") if self._me < self._other else ():
                self._directory.remove(f"{shared}.{kind}")
        lost = 2 * _INCREMENTS - len({*mine["written"], *theirs["written"]})
        yield Finding(
            "freshness", not lost, f"{lost} of {2 * _INCREMENTS} locked increments were lost"
        )
        apart = max(mine["ahead"], theirs["ahead"])
        yield Finding("clocks", apart <= MAX_SKEW, f"{apart:.1f} s apart from {host}")

    def _excludes(self, lock: File) -> bool:
        """Both hosts try the lock at once, and hold on until both have."""
        won = self._system.try_lock(lock.fd)
        both = self._exchange("tried", won) and won
        self._system.unlock(lock.fd)
        return not both

    def _count(self, lock: File, path: str) -> dict[str, Any]:
        """Increment a counter as a board would. A time from the future shows a clock's lead."""
        directory, system = self._directory, self._system
        written, ahead = [], 0.0
        self._exchange("ready", True)
        for _ in range(_INCREMENTS):
            system.wait_lock(lock.fd)
            count = 0
            with suppress(ValueError):  # absent, or garbled by a cache, which then shows as a loss
                count, then = json.loads(directory.read(path) or b"")
                ahead = max(ahead, then - system.time())
            directory.write(path, json.dumps([count + 1, system.time()]).ljust(40).encode())
            system.unlock(lock.fd)
            written.append(count + 1)
            system.sleep(_POLL / 4)  # the other's turn
        return {"written": written, "ahead": ahead}

    def _meet(self) -> None:
        """Find the other host. A killed doctor may have left a greeting, so wait for an answer."""
        answer, greeters = f"to-{self._me}", set()
        self._send("hello", True)
        try:
            for sender, step in self._listen():
                if step in ("hello", answer) and sender not in greeters:
                    greeters.add(sender)
                    self._send(f"to-{sender}", True)
                if step == answer:
                    self._other = sender
                    self._delete_message(sender, answer)
                    break
        finally:
            self._delete_message(self._me, "hello")
            for stranger in greeters - {self._other}:
                self._delete_message(self._me, f"to-{stranger}")
                self._delete_message(stranger, "hello")

    def _exchange(self, step: str, said: object) -> Any:
        """Say something, and return what the other says at this step. The reader deletes it."""
        self._send(step, said)
        try:
            for heard in self._listen():
                if heard == (self._other, step):
                    with suppress(ValueError):
                        reply = json.loads(self._directory.read(self._path(*heard)) or b"")
                        self._delete_message(*heard)
                        return reply
        except BaseException:
            self._delete_message(self._me, step)
            raise

    def _listen(self) -> Iterator[tuple[str, str]]:
        """The sender and step of each file that is not ours, over and over until the timeout."""
        refreshed = self._system.monotonic()
        deadline = refreshed + self._timeout
        while self._system.monotonic() < deadline:
            for name in self._directory.names(self._folder):
                sender, _, step = name.partition(".")
                if sender != self._me:
                    yield sender, step
            self._system.sleep(_POLL)
            if self._system.monotonic() - refreshed >= _REFRESH_SECONDS:
                # An NFS 3 client keeps a listing until the folder's time moves, and so misses a
                # file that the other host added in the same tick. Changing the folder ends that.
                self._send("refresh", True)
                self._delete_message(self._me, "refresh")
                refreshed = self._system.monotonic()
        raise WaitTimeout(
            f"no second host answered within {self._timeout:g} s; "
            "run `swarm doctor --pair` on two hosts at once, on the same directory"
        )

    def _send(self, step: str, said: object) -> None:
        path = self._path(self._me, step)
        self._directory.write(f"{path}.new", json.dumps(said).encode())
        self._system.rename(f"{path}.new", path)

    def _delete_message(self, sender: str, step: str) -> None:
        self._directory.remove(self._path(sender, step))

    def _path(self, sender: str, step: str) -> str:
        return f"{self._folder}/{sender}.{step}"
