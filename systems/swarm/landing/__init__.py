"""Git work that counts as done only once it has passed the checks and is on the main branch.

docs/landing.md describes the whole. Everything here runs the `git` program. Four rules hold, and
each has one home:

- What lands is the task's own change, and nothing else: `changes.py`.
- It passes every gate that the person's own commit would: `gate.py`.
- Nothing that an agent wrote is deleted unless it is on main: `worktrees.py`.
- One task's trouble does not hold up the others: `queue.py`.
"""

from swarm.landing.configuring import set_up, settings, turn_off
from swarm.landing.errors import CheckFailed, GitError, LandingRefused, LandingWaits, MergeConflict
from swarm.landing.handing_in import land
from swarm.landing.main_branch import recover
from swarm.landing.repository import LandingSettings
from swarm.landing.review import Diff, approve, diff, pending_reviews, revert, send_back
from swarm.landing.workplace import Workplace, open_worktree

__all__ = [
    "CheckFailed",
    "Diff",
    "GitError",
    "LandingRefused",
    "LandingSettings",
    "LandingWaits",
    "MergeConflict",
    "Workplace",
    "approve",
    "diff",
    "land",
    "open_worktree",
    "pending_reviews",
    "recover",
    "revert",
    "send_back",
    "set_up",
    "settings",
    "turn_off",
]
