"""Where today's code breaks with the release on purpose, because users gain.

Each key is a check's report of the break, and its value names it in the changelog's upgrade steps.
"""

from tests.released.releases import ROOT

_ENDING = ("done", "fail", "release")
_PARALLELS = ("-i", "-t", "-p", "-d", "-l", "--delay")  # these mean other things to GNU parallel
DELIBERATE = {
    **{f"tools.{tool}.token is gone": "`claim_token`" for tool in (*_ENDING, "note")},
    **{f"tools.{tool}.claim_token is now required": "`claim_token`" for tool in _ENDING},
    **{f"swarm map: {flag} is gone": f"`{flag}`" for flag in _PARALLELS},
    **{f"swarm done: {flag} is gone": "`done --file`" for flag in ("-f", "--file")},
    "swarm fail: --reason is gone": "`fail --reason`",
    "swarm.landing:land: parameter folder is gone": "`folder=`",
    "swarm:Worker: the default of grace was 2.0, and is None": "`grace`",
    "swarm.worker:Worker: the default of grace was 2.0, and is None": "`grace`",
}


def unexplained(losses):
    steps = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8").split("\n### ")[1]
    return [each for each in losses if each not in DELIBERATE or DELIBERATE[each] not in steps]
