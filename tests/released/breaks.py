"""Where today's code breaks with the release on purpose, because users gain.

Each key is a check's report of the break, and its value names it in the changelog's upgrade steps.
"""

from tests.released.releases import ROOT

DELIBERATE = {}


def unexplained(losses):
    steps = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8").split("\n### ")[1]
    return [each for each in losses if each not in DELIBERATE or DELIBERATE[each] not in steps]
