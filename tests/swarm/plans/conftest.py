import textwrap

import pytest

from swarm.plans import PlanError, import_plan
from swarm.task_board import TaskBoard


@pytest.fixture
def board(tmp_path):
    with TaskBoard(tmp_path / "board", durability="process") as board:
        yield board


@pytest.fixture
def write(tmp_path):
    """Writes indented text, or bytes, to a path under the test's folder."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            content = textwrap.dedent(content).removeprefix("\n").encode()
        path.write_bytes(content)
        return path

    return write


@pytest.fixture
def tasks(board):
    """The board's tasks by id, without the given prefix."""
    return lambda prefix="": {task.task_id.removeprefix(prefix): task for task in board.list_all()}


@pytest.fixture
def rounds(board):
    """Drains the board, and returns the ids that could be claimed together, round by round."""

    def rounds(prefix=""):
        found = []
        while claimed := list(iter(lambda: board.claim_next("agent"), None)):
            found.append(" ".join(sorted(task.task_id.removeprefix(prefix) for task in claimed)))
            for task in claimed:
                board.complete(task, {})
        return found

    return rounds


@pytest.fixture
def refused(board):
    """Checks that an import fails at a line, for a reason, and leaves the board empty."""

    def refused(path, line, reason, *, at=None):
        for dry_run in (True, False):
            with pytest.raises(PlanError, match=reason) as caught:
                import_plan(board, path, dry_run=dry_run)
            assert (caught.value.path, caught.value.line) == (at or path, line)
            assert str(caught.value).startswith(f"{at or path}:{line}" if line else str(at or path))
        assert board.list_all() == []

    return refused
