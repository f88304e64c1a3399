"""One GlusterFS volume behind two separate clients, which stand for two hosts.

Server and clients live in a network namespace that has nothing but loopback. This needs root, FUSE,
and Debian's glusterfs-server, glusterfs-client and iproute2.
"""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

ADDRESS = "10.99.0.1"  # Gluster refuses bricks on 127.0.0.0/8; this is on the namespace's loopback
CACHES = ("quick-read", "stat-prefetch", "open-behind", "write-behind")
UNCACHED = ("attribute-timeout=0", "entry-timeout=0", "direct-io-mode=enable")
_DAEMON_FILES = {"volfile": "vol", "pid-file": "pid", "log-file": "log"}


def is_available() -> bool:
    return os.geteuid() == 0 and all(map(shutil.which, ("glusterd", "ip", "nsenter")))


def _run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed: {done.stdout}{done.stderr}")
    return done.stdout


def _remove_namespace(name: str) -> None:
    """All that runs in it was started here."""
    processes = []
    for pid in _run("ip", "netns", "pids", name).split():
        with suppress(psutil.NoSuchProcess):
            processes.append(psutil.Process(int(pid)))
            processes[-1].kill()
    psutil.wait_procs(processes, timeout=5)
    _run("ip", "netns", "delete", name)


@contextmanager
def two_hosts(folder: Path, *, coherent: bool) -> Iterator[tuple[Path, Path]]:
    """Yield the two mount points. Unless `coherent`, Gluster keeps its default caches."""
    if not is_available():
        raise RuntimeError("this needs root and GlusterFS: run `make test-cluster` as root")
    namespace = f"swarm-{os.urandom(4).hex()}"
    enter = ("nsenter", f"--net=/run/netns/{namespace}")
    socket, hosts = folder / "daemon.sock", (folder / "east", folder / "west")
    settings = {
        "working-directory": folder / "daemon",
        "run-directory": folder / "pids",
        "glusterd-sockfile": socket,
        "transport-type": "socket",
        "transport.socket.bind-address": ADDRESS,
    }
    for made in (*hosts, folder / "daemon", folder / "pids", folder / "data"):
        made.mkdir(parents=True)
    options = [f"option {name} {value}" for name, value in settings.items()]
    lines = ["volume management", "type mgmt/glusterd", *options, "end-volume", ""]
    (folder / "daemon.vol").write_text("\n".join(lines))

    def volume(*words: str) -> None:
        _run(*enter, "gluster", "--mode=script", f"--glusterd-sock={socket}", "volume", *words)

    with ExitStack() as undo:
        _run("ip", "netns", "add", namespace)
        undo.callback(_remove_namespace, namespace)
        _run(*enter, "ip", "address", "add", f"{ADDRESS}/32", "dev", "lo")
        _run(*enter, "ip", "link", "set", "lo", "up")
        files = (f"--{flag}={folder}/daemon.{end}" for flag, end in _DAEMON_FILES.items())
        _run(*enter, "glusterd", *files)
        volume("create", "shared", f"{ADDRESS}:{folder}/data", "force")
        for cache in CACHES if coherent else ():
            volume("set", "shared", f"performance.{cache}", "off")
        volume("start", "shared")
        for host in hosts:
            flags = ",".join([f"log-file={host}.log", *(UNCACHED if coherent else ())])
            _run(*enter, "mount", "-t", "glusterfs", "-o", flags, f"{ADDRESS}:/shared", host)
            undo.callback(_run, "umount", "--lazy", host)
        yield hosts
