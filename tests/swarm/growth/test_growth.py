"""Nothing grows faster than the job: every public verb and command, at sizes n and 10n.

The dimensions of a group grow together, so a call is held to flat cost only in the groups where it
is flat in all of them. `make test-growth` grows them further, and also grows each dimension alone,
for the calls that are flat in it and linear in another of its group. It adds front_ends.py too.
"""

import inspect
import os
from functools import partial

import click
import pytest

from swarm.app import App, Handle, Job, TaskFunction
from swarm.cli.root import root
from swarm.mcp.tools import TOOLS
from tests.swarm.cli.driving import isolate, swarm
from tests.swarm.growth.cases import COMMANDS, NOT_MEASURED, VERBS, case
from tests.swarm.growth.front_ends import FRONT_ENDS, routes
from tests.swarm.growth.meter import Meter
from tests.swarm.growth.scene import BACKLOG, DIMENSIONS, ONE_TASK, RECORDS, Scene

IS_EXHAUSTIVE = bool(os.environ.get("SWARM_EXHAUSTIVE"))
SIZE = 50 if IS_EXHAUSTIVE else 6
GROUPS = {"backlog": {*BACKLOG}, "one task": {*ONE_TASK}} | (
    {"records": {*RECORDS}, "batch": {"batch"}}
    if IS_EXHAUSTIVE
    else {"records": {*RECORDS, "batch"}}
)

EVERY_CASE = VERBS | COMMANDS | FRONT_ENDS
CHOSEN = EVERY_CASE if IS_EXHAUSTIVE else VERBS | COMMANDS
# Those that read the whole board go first, before the others have left their batches on it.
CASES = dict(sorted(CHOSEN.items(), key=lambda each: "ready" not in each[1].linear_in))
# What a deeper index may add to a flat cost. Visiting each added item once would add more.
SLACK = {"function calls": 400, "file operations": 8} | dict.fromkeys(
    ("bytes read", "bytes written", "bytes rebuilt"), 65_536
)
LINEAR = 12  # times the cost, for ten times the size
# These have timers or threads, which do more when the machine is slow. They may cost twice as much.
TIMED = {"worker", "agents chat"}
# Some calls also do upkeep that earlier ones put off, so a call is judged by its cheapest turn.
TURNS = 3


def prepare(scene, name, how):
    """The call, with everything that it needs in place."""
    if name in FRONT_ENDS:
        return how.arguments(scene)
    arguments = list(how.arguments(scene))
    if name in COMMANDS:
        return partial(run_command, "--board", scene.board.storage_path, *name.split(), *arguments)
    owner, verb = name.split(".")
    keywords = arguments.pop() if arguments and isinstance(arguments[-1], dict) else {}
    return partial(run_verb, getattr(getattr(scene, owner), verb), *arguments, **keywords)


def run_verb(verb, /, *arguments, **keywords):
    result = verb(*arguments, **keywords)
    assert result is not False or verb.__name__ == "is_drained", verb
    assert result or not verb.__name__.startswith("claim"), verb
    if inspect.isgenerator(result):
        list(result)
    elif hasattr(result, "close"):
        result.close()


def run_command(*arguments):
    reply = swarm(*arguments)
    assert reply.code == 0, (arguments, reply)


def excess(meter, scenes, name, how, dimensions):
    """By unit, the two costs where the larger is too high."""
    factor = (LINEAR if how.linear_in & dimensions else 1) * (2 if name in TIMED else 1)
    turns = [[], []]
    for _ in range(TURNS):
        for scene, costs in reversed(list(zip(scenes, turns, strict=True))):
            costs.append(meter.cost_of(prepare(scene, name, how)))
        cheapest = {unit: [min(cost[unit] for cost in each) for each in turns] for unit in SLACK}
        found = {
            unit: (small, large)
            for unit, (small, large) in cheapest.items()
            if large > factor * (small + SLACK[unit])
        }
        if not found:
            break
    return found


@pytest.fixture
def meter(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)
    # Listings look for new files on a board of up to 1,000 tasks, and read 500 rows at a time.
    # These boards are smaller than that, so such bounded costs would seem to grow.
    monkeypatch.setattr("swarm._storage.listing._STEP", 20)
    monkeypatch.setattr("swarm._queries.finding._SMALL_BOARD", 0)
    # So would a worker's last look for tasks that it cannot run, and the statistics on one task.
    monkeypatch.setattr("swarm.worker.supervisor.choosing._MOST_ROWS", 5)
    monkeypatch.setattr("swarm._storage.listing._BYTES_PER_TASK", 20_000)
    # A transaction keeps 256 files open, and opens the others a second time to write them. So the
    # cost of each file doubles once, and that step must not fall between the two sizes.
    monkeypatch.setattr("swarm._storage.files.directory._KEPT_OPEN", 1)
    # Claims check on the running tasks by the real clock, which would make counts depend on load.
    monkeypatch.setattr("swarm._operations.claiming.LIVENESS_SECONDS", 3600.0)
    return Meter(monkeypatch)


@pytest.fixture
def grow(meter, tmp_path):
    scenes = []

    def grow(dimensions):
        in_order = [name for name in DIMENSIONS if name in dimensions]
        scenes.extend(Scene(tmp_path / str(size), in_order, size) for size in (SIZE, 10 * SIZE))
        return scenes

    yield grow
    for scene in scenes:
        scene.board.close()


def trials():
    for title, group in GROUPS.items():
        marks = () if title == "backlog" else pytest.mark.slow
        yield pytest.param(group, CASES, id=title, marks=marks)
        for name in sorted(group) if IS_EXHAUSTIVE else ():
            unproven = {
                call: how
                for call, how in CASES.items()
                if how.linear_in & group and name not in how.linear_in
            }
            if unproven:
                yield pytest.param({name}, unproven, id=name)


@pytest.mark.parametrize(("dimensions", "cases"), list(trials()))
def test_no_cost_grows_faster_than_its_job(meter, grow, dimensions, cases):
    scenes = grow(dimensions)
    found = {name: excess(meter, scenes, name, how, dimensions) for name, how in cases.items()}
    assert not (too_high := [f"{name}: {costs}" for name, costs in found.items() if costs]), (
        "\n".join(too_high)
    )


def test_a_scan_and_a_square_are_caught(meter, grow):
    scenes = grow({"ready"})
    for scene in scenes:
        board = scene.board
        board.scan = lambda board=board: board.list_all()
        board.square = lambda board=board: [board.list_all() for _ in board.list_all()[:: SIZE - 1]]
    flat, linear = case(), case(lambda scene: (), "ready")
    assert excess(meter, scenes, "board.scan", flat, {"ready"})
    assert not excess(meter, scenes, "board.scan", linear, {"ready"})
    assert excess(meter, scenes, "board.square", linear, {"ready"})


def commands_under(group, words=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands_under(command, (*words, name))
        else:
            yield " ".join((*words, name))


def test_no_verb_or_command_is_left_out(tmp_path):
    """A new one needs a line in cases.py or front_ends.py."""
    scene = Scene(tmp_path, [], 0)
    with scene.board:
        owners = ("board", "coordinator", "governance", "social", "bus")
        classes = {owner: type(getattr(scene, owner)) for owner in owners}
        classes |= {kind.__name__: kind for kind in (App, TaskFunction, Handle, Job)}
        verbs = {
            f"{owner}.{name}"
            for owner, kind in classes.items()
            for name, _ in inspect.getmembers(kind, inspect.isfunction)
            if not name.startswith("_")
        }
        served = {path for path in routes(scene.board) if not path.startswith("/static/")}
    served |= {f"tool {name}" for name in TOOLS}
    measured = {name.partition(",")[0] for name in EVERY_CASE} - {"slots"}
    assert verbs | served | set(commands_under(root)) == {*measured, *NOT_MEASURED}
    assert set().union(*(how.linear_in for how in EVERY_CASE.values())) <= set(DIMENSIONS)
