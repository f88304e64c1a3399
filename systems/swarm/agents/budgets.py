"""Counting what calls cost, and holding them to budgets."""

from contextlib import suppress
from typing import Any

from swarm._operations import limiting
from swarm._operations.spending import add_call
from swarm._queries.limits import pauses
from swarm._queries.spending import (
    BUDGETS,
    SPENDING,
    Spending,
    all_spending,
    reaches_cap,
    record_name,
    spending_of,
    why_spent,
)
from swarm._storage import Transaction, View
from swarm._util.validation import check_count
from swarm.agents.client import Usage
from swarm.agents.errors import BudgetExhausted
from swarm.agents.profiles import AGENTS, require_agent
from swarm.errors import InvalidInput
from swarm.task_board import TaskBoard, store_of

_PAUSE_OWNER = "budget"
_LARGEST_CAP = 10**18


def get_spending(board: TaskBoard, agent_id: str | None = None) -> Spending:
    """The tokens, cost and budget of an agent, or of the whole board. Raises NotFound."""

    def look(view: View) -> Spending:
        if agent_id is not None:
            require_agent(view, agent_id)
        return spending_of(view, agent_id)

    return store_of(board).read(look)


def list_spending(board: TaskBoard) -> list[Spending]:
    """The board's spending, and then that of each agent with calls or a budget, by name.

    Empty if the board has neither. It reads totals, and no executions, so it is cheap to poll.
    """
    return store_of(board).read(all_spending)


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
        if cost is None and tokens is None:
            txn.delete_record(BUDGETS, record_name(agent_id))
        else:
            caps = txn.record(BUDGETS, record_name(agent_id)) or {}
            given = {"max_cost": cost, "max_tokens": tokens}
            caps = caps | {name: cap for name, cap in given.items() if cap is not None}
            txn.put_record(BUDGETS, record_name(agent_id), caps)
        update_pauses(txn)
        return spending_of(txn, agent_id)

    return store_of(board).write(change)


def charge(txn: Transaction, agent_id: str, usage: Usage, cost: float, estimated: bool) -> None:
    """Add one call to the agent's totals and the board's."""
    for owner in (None, agent_id):
        add_call(
            txn,
            owner,
            estimated_calls=int(estimated),
            prompt_tokens=usage.prompt_tokens,
            completion_tokens=usage.completion_tokens,
            cost=cost,
        )
    if any(spending_of(txn, owner).exhausted for owner in (None, agent_id)):
        update_pauses(txn)


def forget(txn: Transaction, agent_id: str) -> None:
    """Delete an agent's totals and budget. The board's totals keep what it spent."""
    for collection in (SPENDING, BUDGETS):
        txn.delete_record(collection, record_name(agent_id))
    update_pauses(txn)


def update_pauses(txn: Transaction) -> None:
    """Pause each agent whose budget is spent, for the types that it takes, and no other agent.

    The pauses leave tasks unclaimed, and tell `why` the reason. It is `has_room` that stops calls.
    """
    spent = {each.agent_id: each for each in all_spending(txn) if each.exhausted}
    profiles = txn.records(AGENTS) if spent else {}
    stopped = {name: spent.get(name) or spent.get(None) for name in profiles}
    for pause in pauses(txn):
        if pause.owner == _PAUSE_OWNER and not stopped.get(pause.agent_id or ""):
            types = [pause.task_type] if pause.task_type else None
            limiting.unpause(txn, types, pause.agent_id, _PAUSE_OWNER)
    for name, spending in stopped.items():
        if spending and (types := profiles[name].get("capabilities")):
            # A call must be recorded even if there are too many pauses.
            with suppress(InvalidInput):
                limiting.pause(txn, types, name, why_spent(spending), _PAUSE_OWNER)


def has_room(view: View, agent_id: str, open_calls: list[dict[str, Any]]) -> bool:
    """Whether the budgets allow another call, even if all the open ones cost their most.

    So a cap is passed by one call at most, however many run at once. Raises BudgetExhausted if
    one is reached already.
    """
    budgets = [spending_of(view, owner) for owner in (agent_id, None)]
    for spending in budgets:
        if spending.exhausted:
            raise BudgetExhausted(why_spent(spending))
    for spending in budgets:
        calls = [call for call in open_calls if spending.agent_id in (None, call.get("agent_id"))]
        tokens = sum(call.get("reserved_tokens", 0) for call in calls)
        if reaches_cap(spending, tokens, sum(call.get("reserved_cost", 0) for call in calls)):
            return False
    return True
