"""What can go wrong in creating an agent, and in running one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from swarm.errors import InvalidInput, SwarmError

if TYPE_CHECKING:
    from swarm.agents.records import Execution


@dataclass(frozen=True)
class Problem:
    """One thing wrong with a request. `field` is a dotted path into it, and `code` is stable."""

    service: str
    field: str
    code: str
    message: str

    def __str__(self) -> str:
        return f"{self.field}: {self.message}"


class CreationError(SwarmError):
    """The agent was not created. `step` names what failed, and `__cause__` says how."""

    code = "creation_failed"

    def __init__(self, message: str, step: str = "") -> None:
        super().__init__(message)
        self.step = step


class InvalidAgent(CreationError, InvalidInput):
    """The request cannot be met. `problems` has everything that is wrong with it."""

    code = "invalid_agent"

    def __init__(self, message: str, problems: Sequence[Problem] = ()) -> None:
        super().__init__(message, "validation")
        self.problems = list(problems)

    @classmethod
    def of(cls, heading: str, problems: Sequence[Problem]) -> "InvalidAgent":
        return cls("\n- ".join([f"{heading}:", *map(str, problems)]), problems)


class ExecutionError(SwarmError):
    """A run ended without a whole reply. `execution` is its closed record, partial text and all,
    or None if it ended before it had one."""

    code = "execution_failed"
    execution: "Execution | None" = None


class ExecutionCancelled(ExecutionError):
    """Someone other than the caller cancelled the run."""

    code = "cancelled"


class ModelError(ExecutionError):
    """The model could not be reached, or refused."""

    code = "model_error"


class ModelUnavailable(ModelError):
    """The model is marked unavailable, and was not called."""

    code = "model_unavailable"


class RateLimited(ModelError):
    """The endpoint asks for a pause: of `retry_after` seconds, if it said."""

    code = "rate_limited"

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class ModelTimeout(ModelError, TimeoutError):
    """The model was silent for longer than its `timeout`."""

    code = "model_timeout"


class BrokenStream(ModelError):
    """The reply stopped short, or could not be read."""

    code = "broken_stream"


class PromptTooLong(ModelError):
    """The message does not fit the model's context, even without the earlier conversation."""

    code = "prompt_too_long"
