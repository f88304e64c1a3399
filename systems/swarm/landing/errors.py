"""Why work did not land. In each case main is where it was, and the work is kept."""

from swarm.errors import SwarmError, WaitTimeout


class GitError(SwarmError):
    """Git is missing or too old, or one of its commands failed."""

    code = "git_error"


class LandingRefused(SwarmError):
    """The work must change before it can land."""

    code = "landing_refused"


class MergeConflict(LandingRefused):
    """The work conflicts with the newest main."""

    code = "merge_conflict"


class CheckFailed(LandingRefused):
    """The check or a commit hook failed on the work. The message ends in its output."""

    code = "check_failed"


class LandingWaits(WaitTimeout):
    """The work stays in the queue, for a cause that is not its own, such as a failing main."""

    code = "landing_waits"
