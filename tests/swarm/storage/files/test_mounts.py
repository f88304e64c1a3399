"""The rules about mounts. tests/cluster has the same on a real distributed file system."""

import errno
import fcntl
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from portalocker.portalocker import FlockLocker

from swarm import ClockSkew, NotFound, StorageError, Task, TaskBoard, UnsafeMount, WaitTimeout
from swarm._storage.files import mounts
from swarm._storage.files.mounts import Mount
from swarm._storage.files.os_calls import System
from swarm.cluster.doctor import diagnose
from swarm.task_board import store_of


class Mounted(System):
    """A local disk that passes for another kind."""

    def __init__(self, kind, options="rw", clock=None):
        super().__init__(clock)
        self.described = Mount("/mnt/shared", kind, frozenset(options.split(",")))

    def mount(self, path):
        return self.described


@pytest.mark.parametrize(
    ("kind", "options", "remedy"),
    [
        ("nfs", "rw,vers=3,nolock,local_lock=all", "with lock"),
        ("nfs4", "rw,local_lock=flock", "local_lock=none"),
        ("lustre", "rw,localflock", "with flock"),
        ("cifs", "rw,nobrl", "with brl"),
        ("fuse.sshfs", "rw", "another file system"),
        ("fuse.glusterfs", "rw", "swarm doctor"),
        ("macfuse", "rw", "another file system"),
        ("gfs2", "rw,localflocks", "no localflocks"),
        ("fakeowner", "rw", "named volume"),
        ("virtiofs", "rw", "own disk"),
        ("vboxsf", "rw", "own disk"),
        ("prl_fs", "rw", "own disk"),
        ("drvfs", "rw", "Linux disk"),
        ("9p", "rw,aname=drvfs;path=C:;uid=1000", "Linux disk"),
    ],
)
def test_an_unsafe_mount_is_refused_before_anything_is_made(tmp_path, kind, options, remedy):
    with pytest.raises(UnsafeMount, match=remedy):
        TaskBoard(tmp_path / "board", _system=Mounted(kind, options))
    assert not list(tmp_path.iterdir())


def test_only_what_is_known_to_be_local_is_treated_so():
    assert not any(Mount("/", kind).is_shared for kind in ("ext4", "xfs", "overlay", "apfs"))
    assert all(Mount("/", kind).is_shared for kind in ("nfs4", "gfs2", "fuse.new", "unheard-of"))


def test_on_smb_a_busy_lock_means_wait(tmp_path, monkeypatch):
    def flock_on_smb(fd, flags):
        """It never blocks, and says EACCES."""
        try:
            fcntl.flock(fd, flags | fcntl.LOCK_NB)
        except BlockingIOError:
            refusals.append(flags)
            if len(refusals) == 4:
                holder.close()
            raise PermissionError(errno.EACCES, "Permission denied") from None

    board, refusals = TaskBoard(tmp_path, _system=Mounted("cifs")), []
    with open(tmp_path / ".board/lock") as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        monkeypatch.setattr(FlockLocker, "locker", staticmethod(flock_on_smb))
        assert board.get(board.post(Task(task_type="a")))
    assert len(refusals) == 4


@pytest.mark.parametrize("code", [errno.ENOTSUP, errno.EIO])
def test_macos_syncs_plainly_only_where_a_full_sync_is_unsupported(monkeypatch, code):
    def full_sync(*_):
        raise OSError(code, os.strerror(code))

    synced = []
    with monkeypatch.context() as patch, suppress(OSError):
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        patch.setattr(fcntl, "fcntl", full_sync)
        patch.setattr(os, "fsync", synced.append)
        System().sync(7)
    assert synced == ([7] if code == errno.ENOTSUP else [])


def test_a_single_host_can_vouch_for_a_mount(tmp_path, monkeypatch):
    monkeypatch.setenv("SWARM_TRUST_MOUNT", "1")
    board = TaskBoard(tmp_path, _system=Mounted("nfs", "nolock"))
    assert board.get(board.post(Task(task_type="a")))


def test_a_mount_without_locks_is_refused(tmp_path):
    class Lockless(Mounted):
        def try_lock(self, fd, shared=False):
            raise OSError(errno.ENOLCK, "No locks available")

    with pytest.raises(StorageError, match="supports locks"):
        TaskBoard(tmp_path, _system=Lockless("nfs"))


@pytest.mark.parametrize("durability", ["power", "process"])
def test_two_hosts_share_a_safe_mount(tmp_path, durability):
    east, west = (
        TaskBoard(tmp_path, durability=durability, _system=Mounted("nfs4", "local_lock=none"))
        for _ in range(2)
    )
    ids = east.post_many(Task(task_type="a") for _ in range(40))
    for number, task_id in enumerate(ids):
        board = (east, west)[number % 2]
        task = board.claim_next("me")
        assert task.task_id == task_id
        assert board.complete(task, number)
    assert [task.result for task in west.list_all()] == list(range(40))
    assert east.check().ok
    assert west.prune(0).tasks == 40


@pytest.mark.parametrize("was_seen", [True, False])
def test_a_shared_board_reads_running_tasks_only_when_a_worker_comes_or_goes(tmp_path, was_seen):
    class Watched(Mounted):
        now, tasks_opened = 1000.0, 0

        def true_time(self):
            return self.now

        def open(self, path, flags):
            self.tasks_opened += path == str(tmp_path / "held.json")
            return super().open(path, flags)

    def look():
        system.now += 10
        system.tasks_opened = 0
        return board.claim_next("rival", "a")

    system = Watched("nfs4")
    board = TaskBoard(tmp_path, _system=system)
    board.post_many([Task(task_id="held", task_type="a"), Task(task_type="b")])
    board.claim_next("bystander", "b")
    board.presence("earlier").close()
    os.utime(tmp_path / ".board/workers", (1, 1))
    assert board.claim_next("bystander", "b") is None
    with board.presence("holder") as holder:
        assert board.claim_next("holder", "a", run_id=holder.run_id)
        if was_seen:
            assert look() is look() is None
            assert not system.tasks_opened
    assert look().attempts[0].outcome == "lost"


def test_losing_the_race_to_create_a_file_is_no_error(tmp_path):
    class Beaten(Mounted):
        def open(self, path, flags):
            is_new = flags & os.O_CREAT and not os.path.exists(path)
            fd = super().open(path, flags)
            if is_new:
                os.close(fd)
                raise FileExistsError(errno.EEXIST, "File exists", path)
            return fd

    board = TaskBoard(tmp_path, _system=Beaten("nfs4"))
    assert board.get(board.post(Task(task_type="a")))


def test_the_clock_is_checked_on_shared_mounts_alone(tmp_path, clock):
    clock.now = 0.0
    assert TaskBoard(tmp_path, clock=clock).post(Task(task_type="a"))
    with pytest.raises(ClockSkew, match="behind"):
        TaskBoard(tmp_path, _system=Mounted("nfs", clock=clock)).claim_next("me")


class Selfish(Mounted):
    """GlusterFS with no clock of its own. Time passes only in sleep, when `peer` gets to run."""

    def __init__(self, offset, peer=lambda: None, elapsed=None):
        self.elapsed, self.peer = elapsed or [0.0], peer
        super().__init__("fuse.glusterfs", clock=lambda: 1e9 + offset + self.elapsed[0])

    def monotonic(self):
        return self.elapsed[0]

    def sleep(self, seconds):
        self.elapsed[0] += seconds
        self.peer()


@pytest.mark.parametrize("offset", [1000, -1000])
def test_without_a_servers_clock_the_hosts_at_work_are_the_measure(tmp_path, monkeypatch, offset):
    monkeypatch.setenv("SWARM_TRUST_MOUNT", "1")
    right = Selfish(0)
    east = TaskBoard(tmp_path, _system=right)
    east.post(Task(task_type="a"))
    with east.presence("east"):
        held = east.claim_next("east")
        west = TaskBoard(tmp_path, _system=Selfish(offset, east.counts, right.elapsed))
        with pytest.raises(ClockSkew, match="1000 s " + ("ahead" if offset > 0 else "behind")):
            west.claim_next("west")
        assert east.complete(held)

        right.elapsed[0] += 1000  # a time that is merely old stops nobody
        assert TaskBoard(tmp_path, _system=Selfish(0, elapsed=right.elapsed)).post(
            Task(task_type="a")
        )


@pytest.mark.parametrize("call", ["fstat", "read"])
def test_a_reader_tries_again_when_another_host_deletes_a_file_under_it(call, tmp_path):
    def stale(*arguments):
        if faults:
            raise OSError(faults.pop(), "Stale file handle")
        return getattr(System, call)(*arguments)

    system, faults = Mounted("nfs4"), []
    setattr(system, call, stale)
    board = TaskBoard(tmp_path, _system=system)
    task_id = board.post(Task(task_type="a"))
    faults += [errno.ESTALE]
    assert board.get(task_id) if call == "read" else store_of(board).version()
    faults += [errno.ESTALE] * 100
    with pytest.raises(StorageError, match="Stale file handle"):
        board.get(task_id)


def test_the_innermost_and_latest_mount_counts(monkeypatch):
    table = [Mount("/", "ext4"), Mount("/a", "autofs"), Mount("/a", "nfs"), Mount("/a/b", "tmpfs")]
    monkeypatch.setattr(mounts, "_table", lambda: table)
    kinds = [mounts.mount_of(path).kind for path in ("/ab", "/a", "/a/bc", "/a/b/c")]
    assert kinds == ["ext4", "nfs", "nfs", "tmpfs"]


def test_the_kernel_s_own_table_is_read_whatever_its_names(tmp_path, monkeypatch):
    (table := tmp_path / "mounts").write_bytes(
        b"none / overlay rw,lowerdir=/caf\xe9 0 0\nhost:/ /my\\040lab nfs4 rw,vers=4.2 0 0\n"
    )
    monkeypatch.setattr(mounts, "_KERNEL_TABLE", table)
    assert mounts.mount_of("/my lab/board") == ("/my lab", "nfs4", {"rw", "vers=4.2"})


def test_a_board_at_an_automount_point_is_judged_by_what_gets_mounted(monkeypatch):
    def stat(path):
        if path.startswith("/auto/"):
            table.append(Mount("/auto", "nfs4"))

    table = [Mount("/auto", "autofs")]
    with monkeypatch.context() as patch:
        patch.setattr(mounts, "_table", lambda: table)
        patch.setattr(os, "stat", stat)
        found = mounts.mount_of("/auto")
    assert found.kind == "nfs4"


def test_the_doctor_passes_a_local_disk_and_leaves_nothing(tmp_path):
    command = [sys.executable, "-m", "swarm", "doctor", tmp_path, "--json"]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["data"]
    assert report["ok"]
    assert [finding["name"] for finding in report["findings"]] == [
        "options",
        "locks",
        "clock",
        "speed",
    ]
    assert not list(tmp_path.iterdir())


def test_two_doctors_find_locks_that_do_not_exclude(tmp_path, monkeypatch):
    real = System.try_lock

    def only_on_this_host(self, fd, shared=False):
        """Each doctor's two probes exclude each other, and the meeting's lock excludes nobody."""
        self.tries = getattr(self, "tries", 0) + 1
        return real(self, fd, shared) or self.tries > 2

    monkeypatch.setattr(System, "try_lock", only_on_this_host)
    with ThreadPoolExecutor(2) as pool:
        for found in pool.map(lambda path: diagnose(path, pair=True), [tmp_path] * 2):
            assert [finding.name for finding in found.findings if not finding.ok] == ["exclusion"]


def test_the_greeting_of_a_killed_doctor_misleads_nobody(tmp_path):
    (tmp_path / ".doctor").mkdir()
    (tmp_path / ".doctor/000000000000.hello").write_text("true")
    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(lambda path: diagnose(path, pair=True).ok, [tmp_path] * 2))
    assert not list(tmp_path.glob(".doctor/*"))


def test_two_doctors_meet_though_each_host_keeps_its_listing(tmp_path, monkeypatch):
    class Caching(System):
        """As an NFS 3 client may, it lists a folder afresh only after changing it itself."""

        listing = None

        def listdir(self, path):
            if self.listing is None:
                self.listing = super().listdir(path)
            return self.listing

        def rename(self, source, target):
            super().rename(source, target)
            self.listing = None

        def unlink(self, path):
            super().unlink(path)
            self.listing = None

    monkeypatch.setattr("swarm.cluster.doctor.System", Caching)
    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(lambda path: diagnose(path, pair=True, timeout=30).ok, [tmp_path] * 2))
    assert not list(tmp_path.glob(".doctor/*"))


def test_the_doctor_fails_a_folder_that_this_host_exports(tmp_path, monkeypatch):
    (shared := tmp_path / "our data/board").mkdir(parents=True)
    (tmp_path / "etab").write_text(f"{tmp_path}/our\\040data\t*(rw,sync)\n")
    monkeypatch.setattr("swarm.cluster.doctor._EXPORTS", tmp_path / "etab")
    assert [finding.name for finding in diagnose(shared).findings if not finding.ok] == ["export"]
    assert diagnose(tmp_path).ok


def test_the_doctor_says_what_is_missing(tmp_path):
    with pytest.raises(WaitTimeout, match="two hosts"):
        diagnose(tmp_path, pair=True, timeout=0.01)
    with pytest.raises(NotFound):
        diagnose(tmp_path / "absent")
    assert not list(tmp_path.iterdir())
