"""Counting what calls cost, and holding them to budgets and to the limit that a model names."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from swarm._operations import limiting
from swarm._operations.spending import add_call
from swarm._queries import spending
from swarm._queries.limits import limit_of, pauses
from swarm._queries.spending import BUDGETS, SPENDING, Spending, record_name, spending_of, why_spent
from swarm._rules.resources import normalized
from swarm._storage import Transaction, View
from swarm._util.validation import check_count
from swarm.agents.client import Usage
from swarm.agents.definitions import Model
from swarm.agents.errors import BudgetExhausted, RateLimited, UnpricedModel
from swarm.agents.profiles import AGENTS, Agent, require_agent
from swarm.errors import InvalidInput
from swarm.task_board import TaskBoard, store_of

_PAUSE_OWNER = "budget"
_LARGEST_CAP = 10**18
_POLL_SECONDS = 0.2  # while waiting for another call to end
_DEFAULT_REST, _SHORTEST_REST, LONGEST_REST = 10.0, 0.1, 3600.0


def get_spending(board: TaskBoard, agent_id: str | None = None) -> Spending:
    """The tokens, cost and budget of an agent, or of the whole board. Raises NotFound."""

    def look(view: View) -> Spending:
        if agent_id is not None:
            require_agent(view, agent_id)
        return spending_of(view, agent_id)

    return store_of(board).read(look)


def list_spending(board: TaskBoard) -> list[Spending]:
    return store_of(board).read(spending.all_spending)


def set_budget(
    board: TaskBoard,
    agent_id: str | None = None,
    *,
    cost: float | None = None,
    tokens: int | None = None,
) -> Spending:
    """Cap the total that an agent, or all agents together, may spend.

    A cap that is not given stays as it was, and giving neither removes the budget. What is spent
    already counts. Raises NotFound.
    """
    if cost is not None and not (isinstance(cost, int | float) and 0 <= cost < _LARGEST_CAP):
        raise InvalidInput(f"cost must be a finite number, 0 or more, not {cost!r:.80}")
    if tokens is not None:
        check_count(tokens, "tokens", 0)

    def change(txn: Transaction) -> Spending:
        if agent_id is not None:
            require_agent(txn, agent_id)
        name, given = record_name(agent_id), {"max_cost": cost, "max_tokens": tokens}
        if caps := {field: cap for field, cap in given.items() if cap is not None}:
            txn.put_record(BUDGETS, name, (txn.record(BUDGETS, name) or {}) | caps)
        else:
            txn.delete_record(BUDGETS, name)
        update_pauses(txn)
        return spending_of(txn, agent_id)

    return store_of(board).write(change)


def charge(txn: Transaction, agent_id: str, usage: Usage, cost: float, estimated: bool) -> None:
    """Add one call to the agent's totals and the board's."""
    for owner in (None, agent_id):
        add_call(txn, owner, estimated_calls=int(estimated), cost=cost, **asdict(usage))
    if any(spending_of(txn, owner).exhausted for owner in (None, agent_id)):
        update_pauses(txn)


def forget(txn: Transaction, agent_id: str) -> None:
    """Delete an agent's totals and budget. The board's totals keep what it spent."""
    for collection in (SPENDING, BUDGETS):
        txn.delete_record(collection, record_name(agent_id))
    update_pauses(txn)


def update_pauses(txn: Transaction) -> None:
    """Pause each agent whose budget is spent, for the types that it takes, and no other agent.

    The pauses leave tasks unclaimed, and tell `why` the reason. It is `take_turn` that stops calls.
    """
    spent = {each.agent_id: each for each in spending.all_spending(txn) if each.exhausted}
    profiles = txn.records(AGENTS) if spent else {}
    stopped = {name: spent.get(name) or spent.get(None) for name in profiles}
    for pause in pauses(txn):
        if pause.owner == _PAUSE_OWNER and not stopped.get(pause.agent_id or ""):
            types = [pause.task_type] if pause.task_type else None
            limiting.unpause(txn, types, pause.agent_id, _PAUSE_OWNER)
    for name, budget in stopped.items():
        if budget and (types := profiles[name].get("capabilities")):
            # The board limits its pauses. Reaching that limit must not undo the record of a call.
            with suppress(InvalidInput):
                limiting.pause(txn, types, name, why_spent(budget), _PAUSE_OWNER)


def require_prices(view: View, agent: Agent) -> None:
    """Raise UnpricedModel if a cap on cost covers the agent, and its calls would not count."""
    caps = (spending_of(view, owner).max_cost for owner in (agent.name, None))
    if (reason := agent.model.why_unpriced()) and any(cap is not None for cap in caps):
        raise UnpricedModel(reason)


def take_turn(
    txn: Transaction,
    agent: Agent,
    open_calls: list[dict[str, Any]],
    longest_wait: float,
    held: Iterable[str],
) -> float:
    """0 if a call may start in this transaction, or else the seconds to wait before asking again.

    Open calls count at their most, so a cap is passed by one call at most. `held` are the resources
    whose start a claim has just counted. Raises BudgetExhausted, and as `take_rate` does.
    """
    budgets = [spending_of(txn, owner) for owner in (agent.name, None)]
    if spent := next((budget for budget in budgets if budget.exhausted), None):
        raise BudgetExhausted(why_spent(spent))
    require_prices(txn, agent)
    for budget in budgets:
        calls = [call for call in open_calls if budget.agent_id in (None, call.get("agent_id"))]
        tokens = sum(call.get("reserved_tokens", 0) for call in calls)
        if spending.reaches_cap(budget, tokens, sum(c.get("reserved_cost", 0) for c in calls)):
            return _POLL_SECONDS
    if agent.model.limit is None:
        return 0.0
    name, limit = normalized(agent.model.limit), limit_of(txn, agent.model.limit)
    sharing = [call for call in open_calls if normalized(call.get("limit") or "") == name]
    if limit and limit.concurrent and len(sharing) >= limit.concurrent:
        return _POLL_SECONDS
    # The claim has already counted a start. Counting another could leave the call waiting for ever.
    return 0.0 if name in map(normalized, held) else take_rate(txn, agent.model, longest_wait)


def take_rate(txn: Transaction, model: Model, longest_wait: float) -> float:
    """Count a request and return 0, or the seconds to wait. Raises RateLimited if too many."""
    delay = limiting.take_start(txn, model.limit) if model.limit else 0.0
    if delay > longest_wait:
        reason = f"the limit {model.limit!r} allows no call for {delay:,.1f} s; try again later"
        raise RateLimited(reason, delay)
    return delay


def rest_seconds(asked: float | None) -> float:
    """How long to stop calling: what the endpoint asked for, within bounds, or else a default."""
    return _DEFAULT_REST if asked is None else min(max(asked, _SHORTEST_REST), LONGEST_REST)
