"""Whether any worker has come or gone, found without reading the running tasks."""

from zlib import crc32

from swarm._storage.files import presence
from swarm._storage.transaction import Transaction

_NOTE = "workers"


def poll_workers(txn: Transaction) -> tuple[int, bool]:
    """How many workers are alive, and whether that set has changed since the last call.

    The folder's modification time reveals a worker that came and went in between.
    """
    directory = txn.directory
    alive = presence.live_ids(directory)
    try:
        modified = directory.system.stat(f"{directory.meta}/workers").st_mtime_ns
    except FileNotFoundError:
        return 0, False
    version = f"{modified} {crc32(''.join(alive).encode())}"
    has_changed = version != txn.index.note(_NOTE)
    if has_changed:
        txn.index.set_note(_NOTE, version)
    return len(alive), has_changed
