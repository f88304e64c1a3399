"""Outcomes that the board reports as None or False, and that a front end must put into words."""

from pydantic import ValidationError

from swarm._util.validation import describe
from swarm.errors import InvalidInput, NotFound, SwarmError


class NoBoard(NotFound):
    """There is no board where one was looked for."""

    code = "no_board"


class NothingReady(SwarmError):
    """Nothing can be claimed now, but something may be later."""

    code = "nothing_ready"


class NothingLeft(SwarmError):
    """Nothing will become ready unless someone posts or mends a task."""

    code = "nothing_left"


class AlreadyClaimed(SwarmError):
    """Another caller holds the task."""

    code = "already_claimed"


def as_swarm_error(error: SwarmError | ValidationError | UnicodeError) -> SwarmError:
    if isinstance(error, ValidationError):
        return InvalidInput(describe(error))
    if isinstance(error, UnicodeError):
        return InvalidInput("some of the text given is not valid Unicode; pass it as UTF-8")
    return error
