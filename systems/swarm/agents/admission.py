"""Whether a call may start: governance, budgets, and the limit that its model names."""

from collections.abc import Iterable
from contextlib import suppress

from swarm._operations import governing, limiting
from swarm._queries import authorization
from swarm._queries.limits import limit_of
from swarm._queries.spending import spending_of
from swarm._rules.resources import normalized
from swarm._storage import Transaction, View
from swarm._util.validation import check_name
from swarm.agents import budgets, records
from swarm.agents.definitions import Model
from swarm.agents.errors import RateLimited, UnpricedModel
from swarm.agents.profiles import AGENTS, Agent, require_agent
from swarm.errors import InvalidInput, NotFound, PermissionDenied
from swarm.task_board import TaskBoard, store_of

_ACTION = "chat"
_POLL_SECONDS = 0.2  # while waiting for another call to end
_DEFAULT_REST, _SHORTEST_REST, LONGEST_REST = 10.0, 0.1, 3600.0


def require_chat(board: TaskBoard, agent_id: str, **facts: object) -> Agent:
    """Return the agent if it may call its model. Otherwise audit and raise PermissionDenied."""

    def judge(view: View) -> Agent | str:
        decision = authorization.decide(view, agent_id, _ACTION)
        if not decision.allowed and view.record(AGENTS, agent_id) is not None:
            return decision.reason + _remedy(view, agent_id)
        try:
            return require_agent(view, agent_id)
        except NotFound as error:
            return str(error)

    store = store_of(board)
    check_name(agent_id, "an agent's name")
    if isinstance(verdict := store.read(judge), Agent):
        return verdict
    refusal = {"action": _ACTION, "reason": verdict, **facts}
    store.write(lambda txn: governing.audit(txn, "refused", agent_id, **refusal))
    raise PermissionDenied(f"{agent_id} may not {_ACTION}: {verdict}")


def _remedy(view: View, agent_id: str) -> str:
    """A hint at the command that would let a refused agent chat, to append to the reason."""
    with suppress(InvalidInput):  # the reason already names the damaged file
        if standing := authorization.standing_of(view, agent_id):
            return f"; see `swarm agents {'resume' if standing.paused else 'level'}`"
    return ""


def require_prices(view: View, agent: Agent) -> None:
    """Raise UnpricedModel if a cap on cost covers the agent, and its calls would not count."""
    if agent.model.is_priced:
        return
    if any(spending_of(view, owner).max_cost is not None for owner in (agent.name, None)):
        raise UnpricedModel.of(agent.model)


def take_turn(txn: Transaction, agent: Agent, longest_wait: float, held: Iterable[str]) -> float:
    """0 if a call may start in this transaction, or else the seconds to wait before asking again.

    `held` are the resources whose start a claim has just counted for this call. Raises
    BudgetExhausted, and as `take_rate` does.
    """
    open_calls, model = list(txn.records(records.RUNNING).values()), agent.model
    if not budgets.has_room(txn, agent.name, open_calls):
        return _POLL_SECONDS
    require_prices(txn, agent)
    if model.limit is None:
        return 0.0
    name, limit = normalized(model.limit), limit_of(txn, model.limit)
    sharing = [call for call in open_calls if normalized(call.get("limit") or "") == name]
    if limit and limit.concurrent and len(sharing) >= limit.concurrent:
        return _POLL_SECONDS
    # The claim has already counted a start. Counting another could leave the call waiting for ever.
    return 0.0 if name in map(normalized, held) else take_rate(txn, model, longest_wait)


def take_rate(txn: Transaction, model: Model, longest_wait: float) -> float:
    """Count a request against the model's limit and return 0, or return the seconds to wait.

    Raises RateLimited if that would be more than `longest_wait`.
    """
    delay = limiting.take_start(txn, model.limit) if model.limit else 0.0
    if delay > longest_wait:
        raise RateLimited(
            f"the limit {model.limit!r} allows no call for {delay:,.1f} s; try again later", delay
        )
    return delay


def rest_seconds(asked: float | None) -> float:
    """How long to stop calling: what the endpoint asked for, within bounds, or else a default."""
    return _DEFAULT_REST if asked is None else min(max(asked, _SHORTEST_REST), LONGEST_REST)
