"""Print the path of the newest CPython on this machine, which the newest peers need.

This runs before anything is installed, so it uses the standard library alone.
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

# Pre-releases and free-threaded builds are passed over: they lack wheels, and time differently.
_PROBE = """
import ensurepip, sqlite3, sys, sysconfig, venv
assert sys.implementation.name == "cpython" and sys.version_info.releaselevel == "final"
assert not sysconfig.get_config_var("Py_GIL_DISABLED")
print(*sys.version_info[:3])
"""


def _candidates() -> Iterator[Path]:
    for folder in os.get_exec_path():
        for path in Path(folder).glob("python3.*"):
            if re.fullmatch(r"python3\.[1-9]\d", path.name):
                yield path
    home = Path.home()
    pyenv = Path(os.environ.get("PYENV_ROOT", home / ".pyenv")) / "versions"
    uv = Path(os.environ.get("UV_PYTHON_INSTALL_DIR", home / ".local/share/uv/python"))
    for managed in (pyenv, uv):
        yield from managed.glob("*/bin/python3")


def _version(python: Path) -> tuple[int, ...]:
    """Its version, or () if it cannot run the suite, like a shim for a version not in use."""
    try:
        probe = subprocess.run([python, "-c", _PROBE], capture_output=True, check=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return ()
    return tuple(map(int, probe.stdout.split()))


if __name__ == "__main__":
    print(max([Path(sys.executable), *_candidates()], key=_version))
