"""What an agent may do, from its stored standing and the table of actions.

Claims ask this inside their transaction, so that no process can forget to.
"""

from typing import Any

from pydantic import ValidationError

from swarm._rules.permissions import (
    BUILT_IN_ACTIONS,
    Decision,
    Maturity,
    Standing,
    Verdict,
    judge,
    maturity_of,
)
from swarm._storage import ACTIONS as ACTIONS
from swarm._storage import STANDINGS as STANDINGS
from swarm._storage import View
from swarm._util.validation import describe
from swarm.errors import InvalidInput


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
    return maturity_of(_lower_keys(data).get("maturity"))


def decide(view: View, agent_id: str, action: str) -> Decision:
    """Decide whether the agent may take the action. Anything unknown or unreadable is blocked."""
    try:
        standing, least = standing_of(view, agent_id), least_level(view, action)
    except InvalidInput as error:
        return Decision(Verdict.BLOCKED, str(error))
    return judge(agent_id, standing, action, least)


def _lower_keys(data: dict[str, Any]) -> dict[str, Any]:
    return {key.lower(): value for key, value in data.items()}
