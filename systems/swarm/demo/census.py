"""The job itself: counting what Python modules are made of."""

import ast
import os
import time
import warnings
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote_to_bytes

from swarm.task import Task

MEASURES = ("modules", "lines", "classes", "functions", "imports", "unparsable")

_NOT_SOURCE = {"site-packages", "dist-packages", "node_modules", "__pycache__"}
_STALL_SECONDS = 60


def find_modules(folder: Path) -> list[Path]:
    """The `.py` files below `folder`, less those in hidden folders and installed packages."""
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name not in _NOT_SOURCE and name[0] != "."]
        found += [Path(parent, name) for name in names if name.lower().endswith(".py")]
    return sorted(filter(Path.is_file, found))


def analyse(path: Path) -> dict[str, int]:
    """Count what one module is made of. One that cannot be read or parsed counts as unparsable."""
    counts = Counter(modules=1)
    try:
        source = path.read_bytes()
        counts["lines"] = len(source.splitlines())
        with warnings.catch_warnings(action="ignore"):
            nodes = Counter(map(type, ast.walk(ast.parse(source))))
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        counts["unparsable"] = 1
    else:
        counts["classes"] = nodes[ast.ClassDef]
        counts["functions"] = nodes[ast.FunctionDef] + nodes[ast.AsyncFunctionDef]
        counts["imports"] = nodes[ast.Import] + nodes[ast.ImportFrom]
    return dict(counts)


def add_up(results: Iterable[dict[str, int]]) -> Counter[str]:
    return sum(map(Counter, results), Counter())


def handle(task: Task) -> dict[str, int]:
    """The workers' handler. One task stalls its first holder, who is thus killed in mid-task.

    The path is percent-encoded, since a file's name need not be text.
    """
    if task.payload["stall"] and not task.lost_claims:
        time.sleep(_STALL_SECONDS)
    return analyse(Path(os.fsdecode(unquote_to_bytes(task.payload["path"]))))
