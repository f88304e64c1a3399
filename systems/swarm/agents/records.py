"""Executions and episodes on the board. An episode's executions are its conversation.

An open execution has a small marker in `running`, which names a presence lock and what the call
may cost. Whoever deletes the marker publishes the one closing event, in the same commit as the
saved reply. That is the execution's own process, or anyone who finds that it has died.
"""

import textwrap
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, Literal

from pydantic import Field

from swarm._storage import Store, Transaction, View, presence
from swarm._util.validation import Duration, to_seconds
from swarm.agents import budgets
from swarm.agents.client import CUT_REASONS, ChatMessage, ChatRequest, Usage
from swarm.agents.definitions import Definition, Model
from swarm.agents.profiles import read, read_all
from swarm.agents.prompt import estimate_tokens
from swarm.errors import InvalidInput, LockTimeout, NotFound, StorageError
from swarm.messaging.bus import publish, streams_of
from swarm.messaging.paging import check_limit
from swarm.task_board import TaskBoard, store_of

EXECUTIONS, EPISODES, RUNNING = "executions", "episodes", "running"
START, UPDATE = "streaming:start", "streaming:update"
COMPLETE, ERROR = "streaming:complete", "streaming:error"
_PRUNED_AT_ONCE = 100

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


def _save(txn: Transaction, execution: Execution, title: str = "") -> None:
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
    return sum(estimate_tokens(message.content) for message in request.messages)


def begin(
    txn: Transaction, execution: Execution, request: ChatRequest, run_id: str, title: str
) -> None:
    _save(txn, execution, title)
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
    _save(txn, execution)
    shown = {"status", "model", "text", "usage", "cost", "duration", "error", "error_code"}
    event = _event(execution, **execution.model_dump(mode="json", include=shown))
    publish(txn, COMPLETE if execution.status == "completed" else ERROR, event)
    return True


def should_stop(view: View, execution_id: str) -> bool:
    marker = view.record(RUNNING, execution_id)
    return marker is None or bool(marker.get("cancel"))


def request_cancellation(txn: Transaction, **wanted: str) -> list[str]:
    """Ask the open executions that have all these ids to stop."""
    markers = {name: m for name, m in txn.records(RUNNING).items() if wanted.items() <= m.items()}
    for execution_id, marker in markers.items():
        txn.put_record(RUNNING, execution_id, marker | {"cancel": True})
    return list(markers)


def close_abandoned(store: Store) -> None:
    """Close the executions whose process has died, with the text that it had published."""

    def close(txn: Transaction) -> None:
        for execution, marker in found:
            model = read(txn, Model, Model.collection, marker.get("model", ""))
            if end(txn, execution) and model:
                usage = Usage(marker.get("prompt_tokens", 0), estimate_tokens(execution.text))
                budgets.charge(txn, execution.agent_id, usage, usage.cost(model), estimated=True)

    if found := store.read(lambda view: list(_abandoned(view))):
        store.write(close)


def _abandoned(view: View) -> Iterator[tuple[Execution, dict[str, Any]]]:
    for name, marker in view.records(RUNNING).items():
        is_alive = presence.is_alive(view.directory, str(marker.get("run_id")))
        if not is_alive and (execution := read(view, Execution, EXECUTIONS, name)):
            events = (each.body for each in view.messages(streams_of(UPDATE)[0], marker["seq"]))
            own = (e for e in events if isinstance(e, dict) and e.get("execution_id") == name)
            ending = {
                "status": "cancelled" if marker.get("cancel") else "failed",
                "text": "".join(event["delta"] for event in own),
                "error": "its process ended before the reply was saved",
                "error_code": "abandoned",
            }
            yield execution.model_copy(update=ending), marker


def _event(execution: Execution, **facts: Any) -> dict[str, Any]:
    ids = {"execution_id", "conversation_id", "agent_id", "task_id"}
    return execution.model_dump(include=ids) | facts


def get_execution(board: TaskBoard, execution_id: str) -> Execution:
    """The execution with this id. Raises NotFound."""
    if found := _tidied(board).read(lambda view: read(view, Execution, EXECUTIONS, execution_id)):
        return found
    raise NotFound(f"there is no execution {execution_id!r}")


def running_executions(board: TaskBoard, agent_id: str | None = None) -> list[Execution]:
    """The executions under way in all processes, oldest first."""

    def look(view: View) -> list[Execution]:
        found = (read(view, Execution, EXECUTIONS, name) for name in view.records(RUNNING))
        return [each for each in found if each and agent_id in (None, each.agent_id)]

    return sorted(_tidied(board).read(look), key=lambda each: each.started_at)


def cancel_executions(
    board: TaskBoard,
    *,
    execution_id: str | None = None,
    agent_id: str | None = None,
    conversation_id: str | None = None,
) -> list[str]:
    """Ask the executions that match every given id to stop. Returns their ids at once."""
    given = {"execution_id": execution_id, "agent_id": agent_id, "conversation_id": conversation_id}
    if not (wanted := {name: value for name, value in given.items() if value is not None}):
        raise InvalidInput("say what to cancel, with execution_id, agent_id or conversation_id")
    return _tidied(board).write(lambda txn: request_cancellation(txn, **wanted))


def get_episode(board: TaskBoard, conversation_id: str) -> Episode:
    """The episode of this conversation. Raises NotFound."""
    if found := _tidied(board).read(lambda view: read(view, Episode, EPISODES, conversation_id)):
        return found
    raise NotFound(f"there is no conversation {conversation_id!r}")


def get_conversation(board: TaskBoard, conversation_id: str) -> list[ChatMessage]:
    """Every message, oldest first, with the partial replies of executions that failed."""
    episode, messages = get_episode(board, conversation_id), []
    for execution in store_of(board).read(lambda view: list(executions_of(view, episode))):
        messages.append(ChatMessage("user", execution.message))
        if execution.text or execution.status == "completed":
            messages.append(ChatMessage("assistant", execution.text))
    return messages


def list_episodes(
    board: TaskBoard, agent_id: str | None = None, *, limit: int | None = 100
) -> list[Episode]:
    """The episodes of one agent or of all, the most recently active first."""
    episodes = _tidied(board).read(lambda view: read_all(view, Episode, EPISODES))
    episodes.sort(key=lambda episode: episode.updated_at, reverse=True)
    check_limit(limit)
    return [episode for episode in episodes if agent_id in (None, episode.agent_id)][:limit]


def search_episodes(
    board: TaskBoard, query: str, agent_id: str | None = None, *, limit: int | None = 100
) -> list[Episode]:
    """Like `list_episodes`, for those that hold each word of `query`, in any letter case, in
    their title, summary or messages."""

    def matches(view: View, episode: Episode) -> bool:
        said = (text for each in executions_of(view, episode) for text in (each.message, each.text))
        whole = "\n".join([episode.title, episode.summary, *said]).casefold()
        return all(word in whole for word in query.casefold().split())

    episodes, store = list_episodes(board, agent_id, limit=None), store_of(board)
    check_limit(limit)
    return list(islice((e for e in episodes if store.read(partial(matches, episode=e))), limit))


def prune_episodes(board: TaskBoard, older_than: Duration) -> int:
    """Delete the conversations that have been quiet for `older_than`, and count them."""
    store = store_of(board)
    cutoff = store.system.time() - to_seconds(older_than, "older_than")

    def drop(txn: Transaction, ids: list[str]) -> int:
        busy = {marker.get("conversation_id") for marker in txn.records(RUNNING).values()}
        episodes = (read(txn, Episode, EPISODES, name) for name in ids if name not in busy)
        quiet = [episode for episode in episodes if episode and episode.updated_at <= cutoff]
        for episode in quiet:
            for execution_id in episode.executions:
                txn.delete_record(EXECUTIONS, execution_id)
            txn.delete_record(EPISODES, episode.conversation_id)
        return len(quiet)

    old = [e.conversation_id for e in list_episodes(board, limit=None) if e.updated_at <= cutoff]
    steps = (old[at : at + _PRUNED_AT_ONCE] for at in range(0, len(old), _PRUNED_AT_ONCE))
    return sum(store.write(partial(drop, ids=step)) for step in steps)


def _tidied(board: TaskBoard) -> Store:
    """The board's store, after closing abandoned executions if this process can write to it."""
    store = store_of(board)
    with suppress(LockTimeout, StorageError):
        close_abandoned(store)
    return store
