"""Counting what agents spend."""

from swarm._queries.spending import RUNS, SPENDING, record_name, spending_of
from swarm._rules import transitions
from swarm._storage import Transaction
from swarm.task import RunUsage, Task, evolve

_DECIMALS = 12  # rounded, or ten calls of 0.1 would stay just under a cap of 1


def add_call(txn: Transaction, agent_id: str | None, **amounts: float) -> None:
    """Add one call to an agent's totals, or the board's. `amounts` are fields of `Spending`."""
    totals = spending_of(txn, agent_id).model_dump(exclude={"agent_id", "max_cost", "max_tokens"})
    for name, amount in (amounts | {"calls": 1}).items():
        totals[name] = round(totals[name] + amount, _DECIMALS)
    txn.put_record(SPENDING, record_name(agent_id), totals)


def record_run(txn: Transaction, claimed: Task, usage: RunUsage, completion_tokens: int) -> None:
    """Charge a coding agent's run to the board, and keep its usage with the attempt.

    The run is paid for whatever has become of its claim, which the agent itself may have ended.
    """
    prompt_tokens = (usage.tokens or 0) - completion_tokens
    price = {"cost": usage.cost or 0.0, "unpriced_calls": int(usage.cost is None)}
    add_call(txn, None, prompt_tokens=prompt_tokens, completion_tokens=completion_tokens, **price)
    txn.publish([RUNS], {"task_id": claimed.task_id, "usage": usage.model_dump()})
    if (task := txn.task(claimed.task_id)) is None:
        return
    if ended := transitions.attempt_of(task, claimed):
        charged = ended.model_copy(update={"usage": usage})
        attempts = [charged if each is ended else each for each in task.attempts]
        txn.put(evolve(task, attempts=attempts), "update")
    elif (task.claimed_by, task.started_at) == (claimed.claimed_by, claimed.started_at):
        txn.put(evolve(task, usage=usage), "update")
