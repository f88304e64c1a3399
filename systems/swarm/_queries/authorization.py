"""The rules of governance: what each level may do, and how outcomes change a level.

Claims ask `decide` inside their transaction, so that no process can forget to.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from swarm._storage import ACTIONS, STANDINGS, View
from swarm._util.validation import Choice, describe
from swarm.errors import InvalidInput


class Maturity(Choice):
    """How far an agent is trusted, least first. Names are read in any letter case."""

    STUDENT = "student"
    INTERN = "intern"
    SUPERVISED = "supervised"
    AUTONOMOUS = "autonomous"


_LEVELS = list(Maturity)
_LEAST_CONFIDENCE = dict(zip(Maturity, (0.0, 0.5, 0.7, 0.9), strict=True))
# Each lies inside its level's range, so that an agent's first failure does not cost it its level.
FIRST_CONFIDENCE = dict(zip(Maturity, (0.4, 0.6, 0.8, 0.95), strict=True))
# By (success, high impact).
_STEPS = {(True, False): 0.01, (False, False): -0.02, (True, True): 0.05, (False, True): -0.10}
BUILT_IN_ACTIONS = {
    "read": Maturity.STUDENT,
    **dict.fromkeys(("post", "chat", "draft"), Maturity.INTERN),
    **dict.fromkeys(("create", "update"), Maturity.SUPERVISED),
    **dict.fromkeys(("delete", "execute", "deploy"), Maturity.AUTONOMOUS),
}


class Verdict(StrEnum):
    """Whether an agent may take an action: at once, with a person's approval, or not at all."""

    ALLOWED = "allowed"
    NEEDS_APPROVAL = "needs_approval"
    BLOCKED = "blocked"


@dataclass(frozen=True)
class Decision:
    """The answer to "may this agent do that?". It is true only if the verdict is ALLOWED."""

    verdict: Verdict
    reason: str

    @property
    def allowed(self) -> bool:
        """Whether the verdict is ALLOWED."""
        return self.verdict is Verdict.ALLOWED

    def __bool__(self) -> bool:
        return self.allowed


class Standing(BaseModel):
    """What governance knows of an agent. `pinned` means that a person set its level."""

    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)

    agent_id: str
    maturity: Maturity
    confidence: float = Field(ge=0, le=1)
    pinned: bool = False
    paused: bool = False
    pause_reason: str | None = None
    successes: int = 0
    failures: int = 0
    registered_as: Maturity | None = None


def earned_level(confidence: float) -> Maturity:
    return [level for level, least in _LEAST_CONFIDENCE.items() if confidence >= least][-1]


def after_outcome(standing: Standing, success: bool, high_impact: bool) -> Standing:
    # Rounded, or twenty steps of 0.01 from 0.5 could fall just short of 0.7.
    confidence = round(min(max(standing.confidence + _STEPS[success, high_impact], 0.0), 1.0), 6)
    level = standing.maturity if standing.pinned else earned_level(confidence)
    tally = "successes" if success else "failures"
    changes = {"confidence": confidence, "maturity": level, tally: getattr(standing, tally) + 1}
    return standing.model_copy(update=changes)


def standing_of(view: View, agent_id: str) -> Standing | None:
    """An agent's standing, or None if it is not registered. Raises InvalidInput if unreadable."""
    data = view.record(STANDINGS, agent_id)
    if data is None:
        return None
    try:
        return Standing.model_validate(_lower_keys(data) | {"agent_id": agent_id})
    except ValidationError as error:
        raise InvalidInput(
            f"the standing of {agent_id!r} cannot be read ({describe(error)}); "
            f"mend its file in records/{STANDINGS}/, or unregister the agent"
        ) from None


def is_registered(view: View, agent_id: str) -> bool:
    return view.record(STANDINGS, agent_id) is not None


def least_level(view: View, action: str) -> Maturity | None:
    """The lowest level that may take `action`, or None if the table lacks it."""
    data = view.record(ACTIONS, action)
    if data is None:
        return BUILT_IN_ACTIONS.get(action)
    return Maturity(str(_lower_keys(data).get("maturity")))


def decide(view: View, agent_id: str, action: str) -> Decision:
    """Decide whether the agent may take the action. Anything unknown or unreadable is blocked."""
    try:
        standing, least = standing_of(view, agent_id), least_level(view, action)
    except InvalidInput as error:
        return Decision(Verdict.BLOCKED, str(error))
    if standing is None:
        return Decision(Verdict.BLOCKED, f"{agent_id!r} is not registered with governance")
    if standing.paused:
        why = f": {standing.pause_reason}" if standing.pause_reason else ""
        return Decision(Verdict.BLOCKED, f"{agent_id!r} is paused{why}")
    if least is None:
        return Decision(Verdict.BLOCKED, f"{action!r} is not a known action; names match exactly")
    level = standing.maturity
    if _LEVELS.index(level) < _LEVELS.index(least):
        return Decision(Verdict.BLOCKED, f"{action!r} needs the level {least}, not {level}")
    if level is least is Maturity.SUPERVISED:
        reason = f"a supervised agent needs a person's approval for {action!r}"
        return Decision(Verdict.NEEDS_APPROVAL, reason)
    return Decision(Verdict.ALLOWED, f"the level {level} allows {action!r}")


def _lower_keys(data: dict[str, Any]) -> dict[str, Any]:
    return {key.lower(): value for key, value in data.items()}
