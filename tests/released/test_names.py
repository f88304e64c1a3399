"""Today's code offers every name that the release's manual shows, with its parameters."""

from functools import cache

from tests.released.breaks import unexplained
from tests.released.compare import lost_names
from tests.released.releases import TODAY


@cache
def names_of(release):
    pages = [release.root / "README.md", *release.root.glob("docs/**/*.md")]
    manual = [page for page in pages if page.stem not in ("architecture", "benchmarks")]
    return release.probe("names", "--find", *manual)


def losses(release, code):
    released = names_of(release)
    return list(lost_names(released, code.probe("names", *released["names"])))


def test_every_name_is_still_offered(release):
    lost = unexplained(losses(release, TODAY))
    assert not lost, "\n".join(lost)


BOARD = "task_board.py"
BREAKS = {
    "swarm.plans:export_mermaid is gone": ("plans/__init__.py", ", export_mermaid\n", "\n"),
    "swarm.testing:run_inline is gone": ("testing.py", "def run_inline", "def run"),
    "swarm.worker.logs:read_log is gone": ("worker/logs.py", "def read_log", "def read"),
    "TaskBoard.presence is gone": (BOARD, "def presence", "def run"),
    "TaskBoard.lock_timeout is gone": (BOARD, "self.lock_timeout", "self._lock_timeout"),
    "TaskBoard.check: parameter repair is gone": (BOARD, "repair: bool", "fix: bool"),
    "TaskBoard.hold: parameter reason has moved": (
        BOARD,
        "task_id: str, reason: str",
        "reason: str, task_id: str",
    ),
    "TaskBoard.why: parameter task_id is now KEYWORD_ONLY": (BOARD, "why(self,", "why(self, *,"),
    "TaskBoard.prune: parameter archive is now required": (
        BOARD,
        "archive: bool = False",
        "archive: bool",
    ),
    "swarm:Task: the default of priority was 5, and is 4": (
        "task.py",
        "default=5",
        "default=4",
    ),
    "TaskBoard.get: parameter x is new and required": (BOARD, "get(self,", "get(self, x,"),
    "TaskBoard.close/kind was 'function', and is 'coroutine'": (
        BOARD,
        "def close",
        "async def close",
    ),
    "TaskBoard.quarantined no longer gives a QuarantinedFile": (
        BOARD,
        "list[QuarantinedFile]",
        "list[str]",
    ),
    "Task.hold_reason is gone": ("task.py", "hold_reason:", "reason:"),
    "swarm:Task: parameter description is now required": ("task.py", 'on: str = ""', "on: str"),
    "WorkerInfo.host is gone": ("_queries/workers.py", "    host:", "    machine:"),
    "NotFound.code/value was 'not_found', and is 'absent'": ("errors.py", "not_found", "absent"),
    "swarm:NotFound/bases/LookupError is gone": ("errors.py", ", LookupError", ""),
}


def test_each_kind_of_loss_is_caught(release, tmp_path):
    lost = losses(release, release.edited(tmp_path, *BREAKS.values()))
    assert set(BREAKS) <= set(lost)


def test_additions_and_internal_changes_are_allowed(release, tmp_path):
    changed = release.edited(
        tmp_path,
        (BOARD, "repair: bool = False", "repair: bool = False, deep: bool = False"),
        ("task.py", "    failures: int = 0", "    cost: float = 0\n    failures: int = 0"),
        ("__init__.py", "Presence, Pruned", "Presence as _Presence, Pruned"),
    )
    assert losses(release, changed) == []
