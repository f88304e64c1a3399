"""The board at a glance, in the terminal or in a browser."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from importlib.util import find_spec

import click

from swarm._frontend import truncation
from swarm._frontend.status import status as board_status
from swarm._frontend.truncation import Data
from swarm._queries.spending import Spending
from swarm.cli import controls, formatting
from swarm.cli.call import Call, command, plural
from swarm.cli.inputs import All, Parent, time_option
from swarm.cli.upkeep import describe_retention
from swarm.errors import SwarmError, WaitTimeout
from swarm.task import RUNNING, TaskStatus

# The tables of `swarm status`, each under the key that has its rows in the JSON.
_TABLES: dict[str, formatting.Columns] = {
    "landed": {
        "LANDED": "task_id",
        "STATUS": lambda row: "LANDED",
        "COMMIT": "commit",
        "DESCRIPTION": "description",
    },
    "landing": {
        "LANDING": "task_id",
        "STATUS": "status",
        "STEP": "step",
        "DESCRIPTION": "description",
    },
    "running": {
        "RUNNING": "task_id",
        "STATUS": "status",
        "AGENT": "claimed_by",
        "QUIET": lambda row: formatting.duration(row["quiet_seconds"]),
        "DESCRIPTION": "description",
    },
    "attention": {
        "NEEDS YOU": "task_id",
        "STATUS": "status",
        "WHY": "why",
        "DESCRIPTION": "description",
    },
    "limits": controls.LIMITS,
    "schedules": controls.SCHEDULES,
}


@command("swarm status", "swarm status --watch --drain")
@click.option("--watch", "-w", is_flag=True, help="Keep it up to date until Ctrl-C.")
@click.option("--drain", is_flag=True, help="Watch until every task has ended or is stuck.")
@time_option("--interval", default=1, help="Between updates. Default: 1s.")
def status(call: Call, parent_id: Parent, watch: bool, drain: bool, interval: float) -> None:
    """Show progress, time left, what runs and what needs you."""
    if watch or drain:
        with suppress(KeyboardInterrupt):
            _show(call, _watch(call, parent_id, drain, max(interval, 0.05)), brief=True)
    else:
        _show(call, iter([_state(call, parent_id)]), brief=False)


@command("swarm workers")
def workers(call: Call, everything: All) -> None:
    """List the live workers and runs, and what they hold."""
    found = (asdict(worker) for worker in call.board.workers())
    cut = (w | {"task_ids": truncation.first(w["task_ids"], 500)} for w in found)
    columns: formatting.Columns = {
        "RUN": "run_id",
        "AGENT": "agent_id",
        "WHERE": lambda w: f"{w['host']}:{w['pid']}",
        "CPU": lambda w: None if w["cpu_percent"] is None else f"{w['cpu_percent']:.0f}%",
        "MEMORY": lambda w: w["memory_bytes"] and f"{w['memory_bytes'] / 2**20:.0f} MiB",
        "HOLDS": lambda w: " ".join(w["task_ids"]),
    }
    rows = found if everything else cut
    formatting.reply_with_page(call, "workers", rows, columns, "No worker is alive.", everything)


@command("swarm dashboard", "swarm dashboard --port 8400 --read-only")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="Default: any free port.")
@click.option("--read-only", is_flag=True, help="Refuse every change.")
def dashboard(call: Call, port: int, read_only: bool) -> None:
    """Serve a live view of the board to a browser, until Ctrl-C.

    It listens on loopback only, and prints its URL. The token in that URL is random, unless
    $SWARM_DASHBOARD_TOKEN sets it. Whoever has it can read and steer the board.
    """
    if not all(map(find_spec, ("starlette", "uvicorn", "websockets"))):
        raise SwarmError(
            "the dashboard needs the extra `dashboard`: pip install 'swarm-board[dashboard]'"
        )
    from swarm.dashboard.server import Dashboard

    token = os.environ.get("SWARM_DASHBOARD_TOKEN") or None
    served = Dashboard(call.board, port=port, read_only=read_only, token=token)
    call.reply({"url": served.url}, served.url)
    served.run()


def _state(call: Call, parent_id: str | None) -> Data:
    state = board_status(call.board, parent_id)
    listed = sum(state["counts"][name] for name in (*RUNNING, TaskStatus.HELD, TaskStatus.FAILED))
    rows = (*state["running"], *state["landing"], *state["attention"])
    if listed > len({row["task_id"] for row in rows}):
        state["more"] = "Not all are shown: swarm list --status claimed,in_progress,held,failed"
    return state


def _watch(call: Call, parent_id: str | None, drain: bool, interval: float) -> Iterator[Data]:
    while True:
        state = _state(call, parent_id)
        if drain and not any(state["counts"][name] for name in RUNNING):
            with suppress(WaitTimeout):
                call.board.wait(timeout=0, parent_id=parent_id)
                yield _state(call, parent_id)
                return
        yield state
        time.sleep(interval)


def _show(call: Call, states: Iterator[Data], brief: bool) -> None:
    """Draw each state for a person. For a pipe, print a state only if its counts have changed."""
    if call.for_a_person:
        from swarm.cli import screen

        drawings = (
            screen.overview(s["ended"], s["total"], "\n".join(_summary(s)), _sections(s))
            for s in states
        )
        if brief:
            screen.draw_over_each_other(drawings)
        else:
            screen.console().print(next(drawings))
        return
    counts = None
    for state in states:
        if state["counts"] != counts:
            counts, lines = state["counts"], list(_summary(state))
            if not brief:
                lines += [line for _, rows in _sections(state) for line in formatting.lines(rows)]
            call.reply(state, ("; " if brief else "\n").join(lines))


def _summary(state: Data) -> Iterator[str]:
    total, ended, counts = state["total"], state["ended"], state["counts"]
    if total:
        progress = [f"{ended:,} of {plural(total, 'task')} ended ({100 * ended // total}%)"]
        if rate := state["tasks_per_minute"]:
            progress.append(f"{rate:,.1f} a minute" if rate >= 1 else f"{60 * rate:.1f} an hour")
        if state["seconds_left"] is not None:
            progress.append(f"about {formatting.duration(state['seconds_left'])} left")
        yield ", ".join(progress)
    yield ", ".join(f"{n:,} {name}" for name, n in counts.items() if n) or "No tasks."
    if total and "landed" in state:
        shown, count = len(state["landed"]), state["landed_count"]
        rest = f"; these are the latest {shown}, and `git log` has all" if shown < count else ""
        yield f"{plural(count, 'task')} landed{rest}"
    if lost := [row for row in state["running"] if "abandoned" in row]:
        others = f" The same goes for {len(lost) - 1} more in this list." if lost[1:] else ""
        name, why = lost[0]["task_id"], lost[0]["abandoned"]
        yield f"The task {name} is abandoned: {why}, and the next claim takes it over.{others}"
    yield from holdups(state)
    if state["has_stuck"]:
        yield "Some tasks are stuck until someone steps in: swarm show ID says why."
    if state["delayed_until"] is not None:
        yield f"The next delay ends at {formatting.moment(state['delayed_until'])}."
    if state["delayed_because"]:
        yield f"That task was put off after {state['delayed_because']}"
    yield from map(controls.pause_line, state["pauses"])
    if state["spending"]:
        yield f"Spent: {Spending.model_validate(state['spending'])}"
    if state["retention"]:
        yield describe_retention(state["retention"])
    if state["quarantined"]:
        yield f"{plural(state['quarantined'], 'file')} set aside: swarm quarantine list"
    if "more" in state:
        yield state["more"]


def holdups(state: Data) -> Iterator[str]:
    """The lines on the landing queue, on resting workers, and on why nothing runs."""
    if count := state.get("landing_count"):
        yield f"{plural(count, 'task')} in the queue to land"
    yield from state.get("landing_notes", ())
    for rest in state["resting"]:
        until = f" until {formatting.moment(rest['until'])}" if rest["until"] else ""
        yield f"The worker {rest['agent_id']} is resting{until}: {rest['reason']}"
    if state["standstill"]:
        yield f"Nothing is running: {state['standstill']}"


def _sections(state: Data) -> list[tuple[list[str], list[list[object]]]]:
    return [(list(c), formatting.cells(c, state.get(name, ()))) for name, c in _TABLES.items()]
