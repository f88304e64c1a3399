"""Who asks for a task, and whether a claim still stands."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

from swarm._rules import transitions
from swarm._storage import Row, View, Wanted, presence
from swarm._util.validation import check_name, check_text, names, names_or_none
from swarm.errors import InvalidInput
from swarm.task import RUNNING, Task


class Claimant(NamedTuple):
    """The agent that asks for a task, and which tasks it wants."""

    agent_id: str
    wanted: Wanted
    timeout: float
    run_id: str | None
    accepts: Callable[[Row], bool] | None = None  # costs a call for each task that it refuses
    # Whether it says when each handler begins, with `limiting.report_starts`. Otherwise a rate
    # counts the claim as the start.
    reports_starts: bool = False

    @classmethod
    def of(
        cls,
        agent_id: str,
        types: str | Iterable[str] | None,
        labels: str | Iterable[str] | None,
        timeout: float,
        run_id: str | None = None,
    ) -> Self:
        check_text("run_id", run_id)
        if run_id is not None and not presence.is_run_id(run_id):
            raise InvalidInput(f"{run_id!r} is not a run id; take one from board.presence()")
        agent_id = check_name(agent_id, "an agent id")
        wanted = Wanted.of(agent_id, names_or_none(types), names(labels) if labels else ())
        return cls(agent_id, wanted, timeout, run_id)


def is_abandoned(view: View, task: Task) -> bool:
    """Whether a running task's claim has lapsed, or its run has ended."""
    return transitions.has_lapsed(task, view.now) or has_died(view, task)


def why_abandoned(view: View, task: Task) -> str | None:
    """Why a running task's claim is abandoned, in words. None if it is not."""
    if has_died(view, task):
        return f"its worker {task.claimed_by} died"
    if transitions.has_lapsed(task, view.now):
        return f"the claim of {task.claimed_by} has lapsed"
    return None


def has_died(view: View, task: Task) -> bool:
    run_id = task.run_id if task.status in RUNNING else None
    return run_id is not None and not presence.is_alive(view.directory, run_id)
