"""A machine that fails on demand, in place of the board's `System`.

`Machine` works on real files, and announces each operation to a hook that may stop it. `Disk` also
remembers what was never synced, and can say what a power cut might leave.
"""

import errno
import os
import shutil
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from swarm._storage.files.mounts import Mount
from swarm._storage.files.os_calls import System

NOW = 1_800_000_000.0
SECTOR = 512
# `make crash-matrix` sets this. Without it, the matrices take a seeded sample where they are large.
EXHAUSTIVE = os.environ.get("SWARM_EXHAUSTIVE") == "1"

CHANGES = {
    "create",
    "write",
    "truncate",
    "sync",
    "sync_directory",
    "mkdir",
    "rename",
    "link",
    "unlink",
}
_LOOKS = {"open", "read", "stat", "fstat", "listdir", "close"}
# The operations that each error can come from.
FAULTS = {
    errno.ENOSPC: {"create", "write", "mkdir", "rename", "link", "sync"},
    errno.EIO: CHANGES | _LOOKS,
    errno.EMFILE: {"open", "create", "listdir", "sync_directory"},
    errno.ESTALE: CHANGES | _LOOKS | {"lock", "unlock"},
    errno.ENOLCK: {"lock", "unlock"},
}


class Step(NamedTuple):
    name: str
    path: str
    size: int = 0


class Killed(BaseException):
    """The process is dead: nothing that it does from here on has any effect."""


class Machine(System):
    """`hook(step)` returns None to go on, or an exception and how much of a write precedes it."""

    def __init__(self, boot=0, now=NOW):
        super().__init__(lambda: self.now)
        self.boot, self.now, self.hook = boot, now, None
        self.paths, self._slept = {}, 0.0

    def record(self):
        steps = []
        self.hook = steps.append
        return steps

    def kill_at(self, number, share=0.0):
        """Die at the change with this number, after `share` of its bytes if it is a write."""
        changes = -1

        def hook(step):
            nonlocal changes
            changes += step.name in CHANGES
            if changes >= number and step.name not in ("close", "unlock"):  # the kernel does those
                first = changes == number and step.name == "write"
                changes += 1
                return Killed(), int(step.size * share) if first else 0
            return None

        self.hook = hook

    def fail_at(self, number, code, lasting):
        """From the operation with this number, fail the first that `code` can come from, or all."""
        seen, struck = -1, []

        def hook(step):
            nonlocal seen
            seen += 1
            if seen >= number and step.name in FAULTS[code] and (lasting or not struck):
                struck.append(step)
                return OSError(code, os.strerror(code)), step.size // 2 if len(struck) == 1 else 0
            return None

        self.hook = hook
        return struck

    def true_time(self):
        return self.now

    def monotonic(self):
        """It moves only in a sleep, so that every run takes the same steps."""
        return self._slept

    def sleep(self, seconds):
        self._slept += seconds

    def boot_id(self):
        return f"boot-{self.boot}"

    def mount(self, path):
        return Mount("/", "ext4")

    def open(self, path, flags):
        new = flags & os.O_CREAT and not os.path.lexists(path)
        self._step("create" if new else "open", path)
        fd = super().open(path, flags)
        self.paths[fd] = path
        self.opened(fd, path, new)
        return fd

    def close(self, fd):
        super().close(fd)
        self._step("close", self.paths[fd])

    def read(self, fd, size, offset):
        self._step("read", self.paths[fd])
        return super().read(fd, size, offset)

    def write(self, fd, data, offset):
        stop = self.hook and self.hook(Step("write", self.paths[fd], len(data)))
        if part := bytes(data[: stop[1]] if stop else data):
            super().write(fd, part, offset)
            self.wrote(fd, offset, part)
        if stop:
            raise stop[0]

    def truncate(self, fd, size):
        self._step("truncate", self.paths[fd])
        super().truncate(fd, size)
        self.wrote(fd, size, None)

    def sync(self, fd):
        try:
            self._step("sync", self.paths[fd])
        except OSError:
            self.synced(fd, False)
            raise
        self.synced(fd, True)

    def sync_directory(self, path):
        self._step("sync_directory", path)

    def sync_file_system(self, path):
        self._step("sync_directory", path)

    def mkdir(self, path):
        self._step("mkdir", path)
        super().mkdir(path)

    def listdir(self, path):
        self._step("listdir", path)
        return sorted(super().listdir(path))

    def rename(self, source, target):
        self._step("rename", source)
        super().rename(source, target)

    def link(self, source, target):
        self._step("link", source)
        super().link(source, target)

    def unlink(self, path):
        self._step("unlink", path)
        super().unlink(path)

    def stat(self, path):
        self._step("stat", path)
        return super().stat(path)

    def fstat(self, fd):
        self._step("fstat", self.paths[fd])
        return super().fstat(fd)

    def try_lock(self, fd, shared=False):
        self._step("lock", self.paths[fd])
        return super().try_lock(fd, shared)

    def unlock(self, fd):
        self._step("unlock", self.paths[fd])
        super().unlock(fd)

    def opened(self, fd, path, new):
        pass

    def wrote(self, fd, offset, data):
        pass

    def synced(self, fd, succeeded):
        pass

    def _step(self, name, path):
        if self.hook and (stop := self.hook(Step(name, path))):
            raise stop[0]


class _Inode:
    """What is on the disk, and the changes since: for a file, writes; for a folder, names."""

    def __init__(self, durable):
        self.durable, self.pending = durable, []


class Disk(Machine):
    """All that is in `root` at the start is on the disk. So is what is synced, and nothing else."""

    def __init__(self, root, boot=0, now=NOW, ignores=lambda name, path: False):
        super().__init__(boot, now)
        self._ignores, self._nodes, self._open = ignores, {}, {}
        self._top = self._load(str(root), read_image(root))

    def _load(self, path, image):
        if isinstance(image, dict):
            image = {name: self._load(f"{path}/{name}", inner) for name, inner in image.items()}
        node = self._nodes[path] = _Inode(image)
        return node

    def opened(self, fd, path, new):
        if new:
            self._link(path, _Inode(b""))
        self._open[fd] = self._nodes.get(path)

    def wrote(self, fd, offset, data):
        self._open[fd].pending.append((offset, data))

    def synced(self, fd, succeeded):
        """As on Linux, a failed sync drops the writes, and the next one reports success."""
        node = self._open[fd]
        if not self._ignores("sync", self.paths[fd]):
            if succeeded:
                node.durable = _contents(node, _keep, None)
            node.pending = []

    def sync_directory(self, path):
        super().sync_directory(path)
        if (node := self._nodes.get(path)) and not self._ignores("sync_directory", path):
            node.durable, node.pending = _names(node, _keep), []

    def sync_file_system(self, path):
        super().sync_file_system(path)
        for node in filter(None, self._nodes.values()):
            if not self._ignores("sync_file_system", path):
                is_file = isinstance(node.durable, bytes)
                node.durable = _contents(node, _keep, None) if is_file else _names(node, _keep)
                node.pending = []

    def mkdir(self, path):
        super().mkdir(path)
        self._link(path, _Inode({}))

    def rename(self, source, target):
        super().rename(source, target)
        moved = self._nodes[source]
        for path in [path for path in self._nodes if path.startswith(source + "/")]:
            self._nodes[target + path.removeprefix(source)] = self._nodes.pop(path)
        both = object()  # the two names share their fate
        self._link(source, None, both)
        self._link(target, moved, both)

    def link(self, source, target):
        super().link(source, target)
        self._link(target, self._nodes[source])

    def unlink(self, path):
        super().unlink(path)
        self._link(path, None)

    def _link(self, path, node, change=None):
        folder, name = os.path.split(path)
        self._nodes[folder].pending.append((name, node, change or object()))
        self._nodes[path] = node

    def after_power_cut(self, random, weather=None):
        """An image of `root`. Each unsynced sector and each unsynced name has a fate of its own."""
        weights = WEATHERS[weather or random.choice(list(WEATHERS))]

        def fate():
            return random.choices(("keep", "drop", "zero", "tear"), weights)[0]

        name_fate = cache(lambda change: fate())

        def image(node):
            if isinstance(node.durable, bytes):
                return _contents(node, fate, random)
            return {name: image(inner) for name, inner in _names(node, name_fate).items()}

        return image(self._top)


WEATHERS = {
    "all lost": (0, 1, 0, 0),
    "little lost": (30, 1, 1, 1),
    "reordered": (3, 1, 0, 0),
    "half lost": (4, 2, 1, 1),
}


def _keep(*_):
    return "keep"


def _names(folder, fate):
    names = dict(folder.durable)
    names.update((name, node) for name, node, change in folder.pending if fate(change) != "drop")
    return {name: node for name, node in names.items() if node}


def _contents(file, fate, random):
    """Bytes that no write has changed since the last sync stay as they are."""
    contents = bytearray(file.durable)
    for offset, data in file.pending:
        if data is None:
            if fate() != "drop":
                contents = contents[:offset].ljust(offset, b"\0")
            continue
        end = offset + len(data)
        cuts = [offset, *range(offset - offset % SECTOR + SECTOR, end, SECTOR), end]
        for start, stop in pairwise(cuts if random else (offset, end)):
            piece, outcome = data[start - offset : stop - offset], fate()
            if outcome == "tear":
                piece = piece[: random.randrange(len(piece))]
            elif outcome == "zero" and piece != file.durable[start:stop]:
                piece = bytes(len(piece))
            if outcome != "drop":
                contents.extend(bytes(max(start - len(contents), 0)))
                contents[start : start + len(piece)] = piece
    return bytes(contents)


def read_image(path):
    """A folder as nested dicts, with the bytes of each file."""
    if not os.path.isdir(path):
        with open(path, "rb") as file:
            return file.read()
    return {name: read_image(f"{path}/{name}") for name in sorted(os.listdir(path))}


def write_image(path, image):
    """Replace the folder `path`. Its files date from before the boot, as after a power cut."""
    shutil.rmtree(path, ignore_errors=True)
    os.mkdir(path)
    for name, inner in image.items():
        if isinstance(inner, dict):
            write_image(f"{path}/{name}", inner)
        else:
            with open(f"{path}/{name}", "wb") as file:
                file.write(inner)
            os.utime(f"{path}/{name}", (0, 0))


def sample(cases, limit, random):
    """All the cases, or `limit` of them unless the run is exhaustive."""
    cases = list(cases)
    return cases if EXHAUSTIVE or len(cases) <= limit else random.sample(cases, limit)
