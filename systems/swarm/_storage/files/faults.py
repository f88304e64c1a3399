"""Errors of the file system, put so that the reader knows what happened and what to do."""

import errno
import os

from swarm.errors import StorageError, SwarmError

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
_UNWRITABLE = "get write access to it, or choose another place for the board"
_REMEDIES = {
    errno.ENOSPC: "free some space, or prune the board",
    errno.EDQUOT: "free some space, or raise the quota",
    errno.EMFILE: "close some files, or raise the limit with `ulimit -n`",
    errno.ENFILE: "close some files",
    errno.EACCES: _UNWRITABLE,
    errno.EPERM: _UNWRITABLE,
    errno.EROFS: _UNWRITABLE,
    errno.ENOLCK: "check that the file system supports locks",
    errno.ESTALE: "check the mount",
    errno.ENOTDIR: "move that file away, or choose another place for the board",
    errno.EISDIR: "move that folder away: a file belongs there",
    errno.ELOOP: "move that link away",
    errno.ESPIPE: "move away the FIFO that has taken the place of a file in .board/",
}
_EFFECTS = {
    False: "The change did not take effect",
    True: "The change took effect, and its files are written once the fault clears",
    None: "The change may or may not have taken effect: read the task to find out",
}


def explain(error: OSError, root: str, took_effect: bool | None = False) -> StorageError:
    """Raises `error` itself if no system call made it, as with a signal handler's TimeoutError."""
    if error.errno is None and not isinstance(error, SwarmError):
        raise error
    remedy = _REMEDIES.get(error.errno or 0, "check the disk")
    where = f" ({error.filename})" if error.filename and error.filename != root else ""
    explained = StorageError(
        f"cannot use the board {root}: {error.strerror or error}{where}. "
        f"{_EFFECTS[took_effect]}. To go on, {remedy}",
        took_effect,
    )
    explained.errno = error.errno
    return explained


def explain_pruning(error: StorageError, root: str, tasks: int) -> StorageError:
    """Pruning is many commits, so it says how far it came. It never advises to prune."""
    code = error.errno or errno.EIO
    remedy = "free some other space" if code in DISK_FULL else _REMEDIES.get(code, "check the disk")
    effect = (
        f"It took effect in part: the number of tasks removed is {tasks:,}"
        if tasks
        else "It did not take effect on any task"
    )
    if error.took_effect is None:
        effect += ", and its last step may or may not have"
    explained = StorageError(
        f"pruning the board {root} stopped: {os.strerror(code)}. {effect}. To go on, {remedy}, "
        "and prune again",
        None if error.took_effect is None else tasks > 0,
    )
    explained.errno = code
    return explained
