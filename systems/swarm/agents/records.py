"""Executions and episodes on the board. An episode's executions are its conversation.

An open execution has a small marker in `running`, which names a presence lock and what the call
may cost. Whoever deletes the marker publishes the one closing event, in the same commit as the
saved reply. That is the execution's own process, or anyone who finds that it has died.
"""

import textwrap
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import Field

from swarm._storage import Store, Transaction, View, presence
from swarm.agents import budgets
from swarm.agents.client import ChatRequest, Usage
from swarm.agents.definitions import Definition, Model
from swarm.agents.profiles import read
from swarm.agents.prompt import estimate_tokens
from swarm.messaging.bus import publish, streams_of

EXECUTIONS, EPISODES = "executions", "episodes"
RUNNING = "running"
START, UPDATE, COMPLETE, ERROR = (
    f"streaming:{name}" for name in ("start", "update", "complete", "error")
)

CUT_REASONS = {"length", "max_tokens", "model_length"}
Status = Literal["running", "completed", "failed", "cancelled"]


class Execution(Definition):
    """One message and its reply. Unless it is completed, `text` is what arrived before the end.

    `text` leaves out the model's `reasoning`. `data` is the validated reply, if it had a schema.
    `usage` is the endpoint's own count: it and `cost` are None if the endpoint gave none.
    `finish_reason` is "length" if the reply was cut at `max_tokens`. `duration` is in seconds.
    """

    execution_id: str
    conversation_id: str
    agent_id: str
    task_id: str | None = None
    user_id: str | None = None
    model: str
    status: Status = "running"
    message: str
    text: str = ""
    reasoning: str = ""
    data: Any = None
    finish_reason: str | None = None
    usage: Usage | None = None
    cost: float | None = None
    started_at: float = 0
    duration: float | None = None
    error: str | None = None
    error_code: str | None = None

    @property
    def is_cut(self) -> bool:
        """Whether the reply ran out of tokens."""
        return (self.finish_reason or "").lower() in CUT_REASONS


class Episode(Definition):
    """A conversation in brief. `outcome` is the status of the last of its `executions`."""

    conversation_id: str
    agent_id: str
    title: str
    summary: str
    outcome: Status
    executions: list[str] = Field(default_factory=list)
    started_at: float
    updated_at: float


def save(txn: Transaction, execution: Execution, title: str = "") -> None:
    """Store an execution, and bring its episode up to date."""
    old = read(txn, Episode, EPISODES, execution.conversation_id)
    ids = list(dict.fromkeys([*(old.executions if old else ()), execution.execution_id]))
    txn.put_record(EXECUTIONS, execution.execution_id, execution.to_record())
    last = read(txn, Execution, EXECUTIONS, ids[-1]) or execution
    episode = Episode(
        conversation_id=execution.conversation_id,
        agent_id=execution.agent_id,
        title=old.title if old else _brief(title or execution.message, 80),
        summary=_summary(last, len(ids)),
        outcome=last.status,
        executions=ids,
        started_at=old.started_at if old else txn.now,
        updated_at=txn.now,
    )
    txn.put_record(EPISODES, episode.conversation_id, episode.to_record())


def executions_of(view: View, episode: Episode, backwards: bool = False) -> Iterator[Execution]:
    for execution_id in reversed(episode.executions) if backwards else episode.executions:
        if execution := read(view, Execution, EXECUTIONS, execution_id):
            yield execution


def _summary(last: Execution, count: int) -> str:
    """Summarise by excerpts. No model is asked, since a summary must be free and never fail."""
    lead = "Asked" if count == 1 else f"{count} exchanges. Last asked"
    lines = [f"{lead}: {_brief(last.message, 200)}"]
    if last.text:
        lines.append(f"Answered: {_brief(last.text, 300)}")
    if last.error:
        lines.append(f"Ended: {_brief(last.error, 200)}")
    return "\n".join(lines)


def _brief(text: str, width: int) -> str:
    words = " ".join(text.strip()[: 10 * width].split())
    return words if len(words) <= width else textwrap.wrap(words, width - 1)[0] + "…"


def prompt_tokens(request: ChatRequest) -> int:
    """Estimate the tokens of a request's prompt."""
    return sum(estimate_tokens(message.content) for message in request.messages)


def begin(
    txn: Transaction, execution: Execution, request: ChatRequest, run_id: str, title: str
) -> None:
    save(txn, execution, title)
    seq = publish(txn, START, _event(execution, model=execution.model))
    model, most = request.model, Usage(prompt_tokens(request), request.max_tokens)
    marker = _event(execution, run_id=run_id, seq=seq, cancel=False) | {
        "model": model.name,
        "limit": model.limit,
        "prompt_tokens": most.prompt_tokens,
        "reserved_tokens": most.total_tokens,
        "reserved_cost": most.cost(model),
    }
    txn.put_record(RUNNING, execution.execution_id, marker)


def update(txn: Transaction, execution: Execution, delta: str, offset: int) -> None:
    if delta and txn.record(RUNNING, execution.execution_id) is not None:
        publish(txn, UPDATE, _event(execution, delta=delta, offset=offset), durable=False)


def end(txn: Transaction, execution: Execution) -> bool:
    """Save an execution and publish its closing event. False if it was closed already."""
    if not txn.delete_record(RUNNING, execution.execution_id):
        return False
    save(txn, execution)
    shown = {"status", "model", "text", "usage", "cost", "duration", "error", "error_code"}
    event = _event(execution, **execution.model_dump(mode="json", include=shown))
    publish(txn, COMPLETE if execution.status == "completed" else ERROR, event)
    return True


def should_stop(view: View, execution_id: str) -> bool:
    marker = view.record(RUNNING, execution_id)
    return marker is None or bool(marker.get("cancel"))


def request_cancellation(txn: Transaction, **wanted: str) -> list[str]:
    """Ask the open executions that have all these ids to stop."""
    markers = {
        execution_id: marker
        for execution_id, marker in txn.records(RUNNING).items()
        if wanted.items() <= marker.items()
    }
    for execution_id, marker in markers.items():
        txn.put_record(RUNNING, execution_id, marker | {"cancel": True})
    return list(markers)


def close_abandoned(store: Store) -> None:
    """Close the executions whose process has died, with the text that it had published."""

    def abandoned(view: View) -> list[tuple[Execution, dict[str, Any]]]:
        return [
            (_as_abandoned(view, execution, marker), marker)
            for execution_id, marker in view.records(RUNNING).items()
            if not presence.is_alive(view.directory, str(marker.get("run_id")))
            and (execution := read(view, Execution, EXECUTIONS, execution_id))
        ]

    def close(txn: Transaction) -> None:
        for execution, marker in found:
            model = read(txn, Model, Model.collection, marker.get("model", ""))
            if end(txn, execution) and model:
                usage = Usage(marker.get("prompt_tokens", 0), estimate_tokens(execution.text))
                budgets.charge(txn, execution.agent_id, usage, usage.cost(model), estimated=True)

    if found := store.read(abandoned):
        store.write(close)


def _as_abandoned(view: View, execution: Execution, marker: dict[str, Any]) -> Execution:
    events = (message.body for message in view.messages(streams_of(UPDATE)[0], marker["seq"]))
    deltas = [
        event["delta"]
        for event in events
        if isinstance(event, dict) and event.get("execution_id") == execution.execution_id
    ]
    return execution.model_copy(
        update={
            "status": "cancelled" if marker.get("cancel") else "failed",
            "text": "".join(deltas),
            "error": "its process ended before the reply was saved",
            "error_code": "abandoned",
        }
    )


def _event(execution: Execution, **facts: Any) -> dict[str, Any]:
    ids = {"execution_id", "conversation_id", "agent_id", "task_id"}
    return execution.model_dump(include=ids) | facts
