"""What can go wrong in creating an agent, and in calling its model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from swarm.errors import InvalidInput, SwarmError

if TYPE_CHECKING:
    from swarm.agents.definitions import Model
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
        """An error whose message lists the problems under `heading`."""
        return cls("\n- ".join([f"{heading}:", *map(str, problems)]), problems)


class ExecutionError(SwarmError):
    """An execution ended without a whole reply.

    `execution` is its closed record, with the partial text, or None if no record was opened.
    A subclass's `code` is its name in snake case, such as `rate_limited`, unless it sets one.
    """

    code = "execution_failed"
    execution: "Execution | None" = None

    def __init_subclass__(cls) -> None:
        cls.code = vars(cls).get("code") or re.sub(r"\B(?=[A-Z])", "_", cls.__name__).lower()


class ExecutionCancelled(ExecutionError):
    """Someone other than the caller cancelled the execution."""

    code = "cancelled"


class BudgetExhausted(ExecutionError):
    """The agent's budget or the board's is spent, so the model was not called."""


class UnpricedModel(BudgetExhausted):
    """A cap on cost applies and the model lacks a price, so it was not called."""


class ModelError(ExecutionError):
    """The model could not be reached, or refused."""


class ModelUnavailable(ModelError):
    """The model is marked unavailable, and was not called."""


class _Passing(ModelError):
    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class RateLimited(_Passing):
    """The endpoint or the model's limit asks for a pause: of `retry_after` seconds, if known."""


class EndpointDown(_Passing):
    """The endpoint cannot be reached, or answered 5xx. `retry_after` is in seconds, if it said."""


class QuotaExhausted(ModelError):
    """The account at the endpoint has no quota or credit left. Waiting will not help."""


class AccessRefused(ModelError):
    """The key is missing or refused, or the endpoint has no such model. No call can succeed."""


class ParameterRefused(ModelError):
    """The endpoint refused a parameter. The client will leave it out, so send the request again."""


class ModelTimeout(ModelError, TimeoutError):
    """The model was silent for longer than its `timeout`."""

    @classmethod
    def of(cls, model: "Model") -> "ModelTimeout":
        """The error for a model that has timed out."""
        remedy = f"try again, or raise the timeout of the model {model.name!r}"
        return cls(f"{model.endpoint} was silent for {model.timeout:g} s; {remedy}")


class BrokenStream(ModelError):
    """The reply stopped short, or could not be read."""


class PromptTooLong(ModelError):
    """The message does not fit the model's context, even without the earlier conversation."""


class IncompleteReply(ModelError):
    """The reply is not a whole answer: it is empty, cut, filtered, a refusal or a tool call."""


class InvalidReply(ModelError):
    """The reply does not follow its schema, or is a plan that is not a valid graph."""


def missing_extra(error: ModuleNotFoundError) -> ModelError:
    return ModelError(
        f"model agents need the package {error.name}; install swarm-board with its extra `llm`"
    )
