"""What agents have spent, and their budgets: model agents by the call, coding agents by the run."""

import shlex
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from swarm._storage import View
from swarm._util.validation import describe
from swarm.errors import InvalidState
from swarm.task import RunUsage

SPENDING, BUDGETS = "spending", "budgets"
RUNS = "runs"  # the stream that has each run of a coding agent
_BOARD, _AGENT = "board", "agent-"


class Spending(BaseModel):
    """The totals and the budget of one agent, or of the whole board if `agent_id` is None.

    `cost` is in the currency of the models' prices. `estimated_calls` are those of `calls` for
    which the endpoint gave no count, so that their tokens are estimates. A coding agent's
    run counts as one call, and `unpriced_calls` are the runs whose cost is unknown.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    agent_id: str | None = None
    calls: int = 0
    estimated_calls: int = 0
    unpriced_calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost: float = 0
    max_cost: float | None = Field(default=None, ge=0)
    max_tokens: int | None = Field(default=None, ge=0)

    @property
    def tokens(self) -> int:
        """The prompts' and the completions' tokens together."""
        return self.prompt_tokens + self.completion_tokens

    @property
    def exhausted(self) -> bool:
        """Whether a cap is reached, so that no new call starts."""
        return reaches_cap(self, 0, 0.0)

    def to_dict(self) -> dict[str, Any]:
        """As JSON data, with `tokens` and `exhausted`."""
        return self.model_dump() | {"tokens": self.tokens, "exhausted": self.exhausted}

    def __str__(self) -> str:
        tokens, cost = f"{self.tokens:,}", format_cost(self.cost)
        tokens += "" if self.max_tokens is None else f" of {self.max_tokens:,}"
        cost += "" if self.max_cost is None else f" of {format_cost(self.max_cost)}"
        if not self.unpriced_calls:
            return f"{tokens} tokens, cost {cost}"
        runs = "1 run" if self.unpriced_calls == 1 else f"{self.unpriced_calls:,} runs"
        doubt = "" if self.max_cost is None or self.exhausted else ", so the cap may be passed"
        return f"{tokens} tokens, cost at least {cost}; the cost of {runs} is unknown{doubt}"


def reaches_cap(spending: Spending, more_tokens: int, more_cost: float) -> bool:
    return (
        spending.max_tokens is not None and spending.tokens + more_tokens >= spending.max_tokens
    ) or (spending.max_cost is not None and spending.cost + more_cost >= spending.max_cost)


def record_name(agent_id: str | None) -> str:
    return _BOARD if agent_id is None else _AGENT + agent_id


def spending_of(view: View, agent_id: str | None) -> Spending:
    name = record_name(agent_id)
    fields = (view.record(SPENDING, name) or {}) | (view.record(BUDGETS, name) or {})
    try:
        return Spending.model_validate(fields | {"agent_id": agent_id})
    except ValidationError as error:
        raise InvalidState(
            f"the file of {name!r} in records/{SPENDING}/ or records/{BUDGETS}/ needs correcting: "
            f"{describe(error)}"
        ) from None


def all_spending(view: View) -> list[Spending]:
    """The board's and then each agent's, or nothing if there are neither calls nor budgets."""
    names = sorted({*view.records(SPENDING), *view.records(BUDGETS)})
    agent_ids = [name.removeprefix(_AGENT) for name in names if name.startswith(_AGENT)]
    return [spending_of(view, agent_id) for agent_id in [None, *agent_ids]] if names else []


def runs_since(view: View, since: float) -> Iterator[tuple[str, RunUsage]]:
    """The task and the usage of each run of a coding agent that ended since then, newest first."""
    for run in takewhile(lambda run: run.at >= since, view.messages(RUNS, backwards=True)):
        yield run.body["task_id"], RunUsage(**run.body["usage"])


def why_spent(spending: Spending) -> str:
    """That a budget is spent, and how to raise it."""
    whose = "the board" if spending.agent_id is None else repr(spending.agent_id)
    words = ["swarm agents budget"]
    if spending.agent_id is not None:
        words.append(shlex.quote(spending.agent_id))
    caps = {"--cost AMOUNT": spending.max_cost, "--tokens N": spending.max_tokens}
    words += [option for option, cap in caps.items() if cap is not None]
    return f"the budget of {whose} is spent ({spending}); raise it with `{' '.join(words)}`"


def format_cost(cost: float) -> str:
    return f"{cost:,.2f}" if cost >= 1 else f"{cost:.8f}".rstrip("0").rstrip(".")
