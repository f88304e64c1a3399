"""What a directory is mounted on, and whether several hosts can safely share a board there."""

import os
import re
import sys
from contextlib import suppress
from typing import NamedTuple

import psutil

from swarm.errors import UnsafeMount

TRUST_VARIABLE = "SWARM_TRUST_MOUNT"

# The file systems that only one kernel uses at a time. Any other is treated as shared, which is
# slower and always safe where locks work.
_LOCAL = frozenset(
    [
        *("bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "jfs", "nilfs2", "reiserfs", "xfs"),
        *("apfs", "ffs", "hammer", "hammer2", "hfs", "hfsplus", "ufs", "zfs"),
        *("exfat", "fuseblk", "msdos", "msdosfs", "ntfs", "ntfs3", "vfat"),
        *("devtmpfs", "mfs", "ramfs", "rootfs", "tmpfs"),
        *("aufs", "ecryptfs", "fuse.fuse-overlayfs", "overlay"),
        *("erofs", "iso9660", "squashfs", "udf"),  # read-only, as a backup may be
        *("lxfs", "wslfs"),  # the Linux disk of WSL 1
    ]
)
_LOCAL_LOCKS = "so its locks exclude only this host's processes"
_NO_LOCKS_ON_SERVER = f"it passes no locks to its server, {_LOCAL_LOCKS}. Use another file system"
_DOCKER_DESKTOP = (
    "it is a bind mount of Docker Desktop, where two processes can hold one lock. Keep the board "
    "in a named volume, and point SWARM_BOARD at it"
)
_HOST_FOLDER = (
    "it is a folder of this virtual machine's host, whose processes do not see its locks. Keep "
    "the board on the machine's own disk, or in a container's named volume"
)
_WINDOWS_DRIVE = (
    "it is a Windows drive, whose locks cannot be relied on. Keep the board on the Linux disk, "
    "such as under ~"
)
_UNSAFE_KINDS = {
    **dict.fromkeys(("fuse.gcsfuse", "fuse.rclone", "fuse.s3fs"), _NO_LOCKS_ON_SERVER),
    **dict.fromkeys(("fuse.sshfs", "macfuse", "osxfuse"), _NO_LOCKS_ON_SERVER),
    **dict.fromkeys(("fakeowner", "fuse.grpcfuse", "fuse.osxfs"), _DOCKER_DESKTOP),
    **dict.fromkeys(("virtiofs", "vboxsf", "prl_fs", "fuse.prl_fsd"), _HOST_FOLDER),
    **dict.fromkeys(("vmhgfs", "fuse.vmhgfs-fuse"), _HOST_FOLDER),
    "drvfs": _WINDOWS_DRIVE,
}
# By file system: an option that is unsafe, and the one to use in its place.
_UNSAFE_ON_NFS = {
    "nolock": "lock",
    "nolocks": "locks",
    "locallocks": "locks",
    "local_lock=all": "local_lock=none",
    "local_lock=flock": "local_lock=none",
    "local_lock=posix": "local_lock=none",
}
_UNSAFE_OPTIONS = {
    "nfs": _UNSAFE_ON_NFS,
    "nfs4": _UNSAFE_ON_NFS,
    "lustre": {"localflock": "flock", "noflock": "flock"},
    "cifs": {"nobrl": "brl"},
    "smb3": {"nobrl": "brl"},
    "gfs2": {"localflocks": "no localflocks"},
    "ocfs2": {"localflocks": "no localflocks"},
}
_KERNEL_TABLE = "/proc/self/mounts"
_RECOVER_LOST_LOCKS = "/sys/module/nfs/parameters/recover_lost_locks"
_GLUSTER = "fuse.glusterfs"
# Translators that cache on the client, each with the volume option that removes it.
_GLUSTER_CACHES = {
    "quick-read": "quick-read",
    "md-cache": "stat-prefetch",
    "open-behind": "open-behind",
    "write-behind": "write-behind",
    "io-cache": "io-cache",
    "read-ahead": "read-ahead",
    "nl-cache": "nl-cache",
}
_GLUSTER_OPTIONS = "attribute-timeout=0,entry-timeout=0,direct-io-mode=enable"


class Mount(NamedTuple):
    point: str
    kind: str
    options: frozenset[str] = frozenset()

    @property
    def is_shared(self) -> bool:
        return self.kind not in _LOCAL

    @property
    def nfs_version(self) -> int | None:
        """The major version, if this is a mount by Linux's NFS client."""
        if sys.platform == "linux" and self.kind in ("nfs", "nfs4"):
            for option in self.options:
                if found := re.match(r"vers=(\d)", option):
                    return int(found[1])
        return None


def mount_of(path: str) -> Mount:
    """`path` is absolute and free of links. It need not exist."""
    with suppress(OSError):
        os.stat(f"{path}/.")  # an automounter waits for a look inside the folder
    inside = [m for m in _table() if f"{path}/".startswith(m.point.rstrip("/") + "/")]
    # Of two mounts on one point, the later hides the earlier.
    return max(reversed(inside), key=lambda mount: len(mount.point), default=Mount("/", "unknown"))


def danger(mount: Mount) -> str | None:
    """Why the mount is known to be unsafe, and what to change. None if nothing is known."""
    for option, remedy in _UNSAFE_OPTIONS.get(mount.kind, {}).items():
        if option in mount.options:
            return f"it has the option {option}, {_LOCAL_LOCKS}. Mount it with {remedy}"
    if mount.nfs_version == 4 and _recovers_lost_locks():
        return (
            "this host takes a lost lock again without telling its holder. Run `echo N > "
            f"{_RECOVER_LOST_LOCKS}`, and remove that option from /etc/modprobe.d"
        )
    if mount.kind in _UNSAFE_KINDS:
        return _UNSAFE_KINDS[mount.kind]
    if mount.kind == "9p" and any(option.startswith("aname=drvfs") for option in mount.options):
        return _WINDOWS_DRIVE  # as WSL 2 mounts one
    return _gluster_danger(mount) if mount.kind == _GLUSTER else None


def require_safe(mount: Mount) -> None:
    if os.environ.get(TRUST_VARIABLE) != "1" and (problem := danger(mount)):
        raise UnsafeMount(
            f"a board cannot be shared on {mount.point} ({mount.kind}): {problem}. Nothing was "
            f"changed. If only this host will ever use the board, and its locks work, set "
            f"{TRUST_VARIABLE}=1"
        )


def stamps_by_client(mount: Mount) -> bool:
    """Whether files get the writing host's time, as on GlusterFS unless `features.ctime` is off."""
    try:
        return mount.kind == _GLUSTER and _gluster_has(mount, "utime")
    except OSError:
        return True


def _recovers_lost_locks() -> bool:
    with suppress(OSError), open(_RECOVER_LOST_LOCKS) as setting:
        return setting.read().strip() == "Y"
    return False


def _gluster_has(mount: Mount, translator: str) -> bool:
    names = os.listdir(f"{mount.point}/.meta/graphs/active")
    return any(name.endswith(f"-{translator}") for name in names)


def _gluster_danger(mount: Mount) -> str | None:
    """Gluster's locks work, but refresh no cache. The client describes itself in `.meta`."""
    meta = f"{mount.point}/.meta"
    try:
        caches = [option for name, option in _GLUSTER_CACHES.items() if _gluster_has(mount, name)]
        client = next(p for n in ("root", "master") if os.path.exists(p := f"{meta}/{n}/private"))
        with open(client) as file:
            settings = dict(re.findall(r"(\w+) = (\S+)", file.read()))
    except (OSError, StopIteration):
        return (
            f"its settings cannot be read from {meta}, and on its defaults reads are stale. Mount "
            "the volume's root, or test this mount with `swarm doctor` from two hosts and then "
            f"set {TRUST_VARIABLE}=1"
        )
    remedies = [f"run `gluster volume set VOLUME performance.{option} off`" for option in caches]
    timeouts = (settings.get(f"{name}_timeout", "1") for name in ("attribute", "entry"))
    if settings.get("direct_io_mode") != "1" or any(map(float, timeouts)):
        remedies.append(f"mount it with {_GLUSTER_OPTIONS}")
    if not remedies:
        return None
    return f"it caches, so a read under the lock can be stale. To mend that, {'; '.join(remedies)}"


def _table() -> list[Mount]:
    """On Linux psutil prefers /etc/mtab, which in an image or a chroot can be a stale file."""
    try:
        with open(_KERNEL_TABLE, "rb") as file:
            rows = [list(map(_unescape, line.split(b" ")[1:4])) for line in file]
    except OSError:
        rows = [[p.mountpoint, p.fstype, p.opts] for p in psutil.disk_partitions(all=True)]
    return [Mount(point, kind, frozenset(options.split(","))) for point, kind, options in rows]


def _unescape(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-3][0-7]{2})", lambda code: bytes([int(code[1], 8)]), field))
