"""Looking at executions, stopping them, and clearing old ones away, from any process."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TypeVar

from swarm._storage import Store, Transaction, View
from swarm._util.validation import Duration, to_seconds
from swarm.agents import records
from swarm.agents.client import ChatMessage
from swarm.agents.profiles import read, read_all
from swarm.agents.records import EPISODES, EXECUTIONS, Episode, Execution, executions_of
from swarm.errors import InvalidInput, LockTimeout, NotFound, StorageError
from swarm.messaging.paging import check_limit
from swarm.task_board import TaskBoard, store_of

T = TypeVar("T")

_STEP = 100


def get_execution(board: TaskBoard, execution_id: str) -> Execution:
    """The execution with this id. Raises NotFound."""
    if found := _store_after_cleanup(board).read(
        lambda view: read(view, Execution, EXECUTIONS, execution_id)
    ):
        return found
    raise NotFound(f"there is no execution {execution_id!r}")


def running_executions(board: TaskBoard, agent_id: str | None = None) -> list[Execution]:
    """The executions under way in all processes, oldest first."""

    def look(view: View) -> list[Execution | None]:
        return [read(view, Execution, EXECUTIONS, name) for name in view.records(records.RUNNING)]

    found = (
        each
        for each in _store_after_cleanup(board).read(look)
        if each and agent_id in (None, each.agent_id)
    )
    return sorted(found, key=lambda each: each.started_at)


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
    return _store_after_cleanup(board).write(
        lambda txn: records.request_cancellation(txn, **wanted)
    )


def get_episode(board: TaskBoard, conversation_id: str) -> Episode:
    """The episode of this conversation. Raises NotFound."""
    if found := _store_after_cleanup(board).read(
        lambda view: read(view, Episode, EPISODES, conversation_id)
    ):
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
    episodes = _store_after_cleanup(board).read(lambda view: read_all(view, Episode, EPISODES))
    episodes.sort(key=lambda episode: episode.updated_at, reverse=True)
    return _first((episode for episode in episodes if agent_id in (None, episode.agent_id)), limit)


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
    return _first((e for e in episodes if store.read(partial(matches, episode=e))), limit)


def prune_episodes(board: TaskBoard, older_than: Duration) -> int:
    """Delete the conversations that have been quiet for `older_than`, and count them."""
    store = store_of(board)
    cutoff = store.system.time() - to_seconds(older_than, "older_than")

    def drop(txn: Transaction, ids: list[str]) -> int:
        busy = {marker.get("conversation_id") for marker in txn.records(records.RUNNING).values()}
        episodes = (read(txn, Episode, EPISODES, name) for name in ids if name not in busy)
        quiet = [episode for episode in episodes if episode and episode.updated_at <= cutoff]
        for episode in quiet:
            for execution_id in episode.executions:
                txn.delete_record(EXECUTIONS, execution_id)
            txn.delete_record(EPISODES, episode.conversation_id)
        return len(quiet)

    old = [e.conversation_id for e in list_episodes(board, limit=None) if e.updated_at <= cutoff]
    steps = (old[at : at + _STEP] for at in range(0, len(old), _STEP))
    return sum(store.write(partial(drop, ids=step)) for step in steps)


def _store_after_cleanup(board: TaskBoard) -> Store:
    """The board's store, after closing abandoned executions if this process can write to it."""
    store = store_of(board)
    with suppress(LockTimeout, StorageError):
        records.close_abandoned(store)
    return store


def _first(items: Iterable[T], limit: int | None) -> list[T]:
    check_limit(limit)
    return list(islice(items, limit))
