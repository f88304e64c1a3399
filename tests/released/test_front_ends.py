"""Today's command line, worker, MCP server and dashboard offer all that the release's did."""

from functools import cache

import pytest

from tests.released.breaks import unexplained
from tests.released.compare import lost_commands, lost_data, lost_tools
from tests.released.releases import TODAY

COMPARISONS = {
    "commands": lost_commands,
    "exit_codes": lost_data,
    "mcp_tools": lost_tools,
    "routes": lost_data,
}


@cache
def found(code, probe):
    return code.probe(probe)


def losses(release, code, probe):
    return list(COMPARISONS[probe](found(release, probe), found(code, probe)))


@pytest.mark.parametrize("probe", COMPARISONS)
def test_everything_is_still_offered(release, probe):
    lost = unexplained(losses(release, TODAY, probe))
    assert not lost, "\n".join(lost)


def test_the_probes_reach_what_they_are_meant_to(release):
    outcomes = found(release, "exit_codes")
    assert {each["exit"] for each in outcomes.values()} >= {*range(8), 130, 141}
    assert outcomes["waited for a failure"] == {"exit": 1, "error": None}
    assert outcomes["worker with its flags"]["exit"] == 0
    assert {each["status"] for each in found(release, "routes").values()} == {101, 200, 204}


BREAKS = {
    "commands": {
        "swarm tree is gone": ("cli/root.py", "show tree", "show"),
        "swarm dashboard: --read-only is gone": (
            "cli/dashboard.py",
            '"--read-only", is',
            '"--safe", "read_only", is',
        ),
        "swarm dashboard: --port is now required": (
            "cli/dashboard.py",
            "default=0",
            "required=True",
        ),
        "swarm run: argument 1 no longer takes several values": (
            "cli/programs.py",
            '"program", nargs=-1',
            '"program"',
        ),
        "swarm completion: argument 1/fish is gone": ("cli/setup.py", ', "fish"', ""),
        "python -m swarm.worker: --grace is gone": ("worker/command.py", "--grace", "--wait"),
        "swarm worker: --drain has changed whether it takes a value": (
            "worker/command.py",
            '"--drain", None',
            '"--drain", "N"',
        ),
    },
    "exit_codes": {
        "/nothing left/exit was 4, and is 3": ("cli/root.py", "NothingLeft: 4", "NothingLeft: 3"),
        "/wrong token/error was 'claim_lost', and is 'lost'": ("errors.py", "claim_l", "l"),
    },
    "mcp_tools": {
        "tools.note is gone": ("mcp/server.py", "name=name,", "name=name.replace('note', 'n'),"),
        "tools.fail.final is gone": ("mcp/tools.py", "    final: ", "    last: "),
        "tools.release.hold is now required": ("mcp/tools.py", "hold: bool = False", "hold: bool"),
        "tools.add.tasks.max_retries took integer, and takes string": (
            "mcp/tools.py",
            "max_retries: int",
            "max_retries: str",
        ),
    },
    "routes": {
        "/GET /api/posts/status was 200, and is 404": ("dashboard/routes.py", "/api/posts", "/p"),
        "/GET /api/live/status was 101, and is 403": ("dashboard/routes.py", "/api/live", "/l"),
        "/GET /metrics/metrics/swarm_workers is gone": ("dashboard/metrics.py", 'workers"', 'w"'),
    },
}


@pytest.mark.parametrize("probe", COMPARISONS)
def test_each_kind_of_loss_is_caught(release, tmp_path, probe):
    broken = release.edited(tmp_path, *BREAKS[probe].values())
    assert set(BREAKS[probe]) <= set(losses(release, broken, probe))
