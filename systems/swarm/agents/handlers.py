"""An agent as a worker's handlers: a task becomes a message, and the reply becomes its result."""

import asyncio
import re
import time
from collections.abc import Callable, Coroutine
from typing import Any

from swarm.agents.client import ChatClient, api_key, default_client
from swarm.agents.errors import ExecutionCancelled, ModelUnavailable, PromptTooLong, RateLimited
from swarm.agents.execution import Run, admit
from swarm.agents.profiles import get_agent
from swarm.agents.prompt import room, task_message
from swarm.agents.records import Execution
from swarm.context import RetryLater
from swarm.errors import FinalError, InvalidInput, InvalidState, NotFound, PermissionDenied
from swarm.task import Task
from swarm.task_board import TaskBoard

Handler = Callable[[Task], Coroutine[Any, Any, dict[str, Any]]]

_USUAL_REST, _SHORTEST_REST, _LONGEST_REST = 10.0, 0.1, 3600.0
_LONGEST_HOLD = 1.0
_LONGEST_VOTE = 1000


def agent_handlers(
    board: TaskBoard, name: str, *, client: ChatClient | None = None
) -> dict[str, Handler]:
    """An async handler for each task type that the agent takes.

    A result has `text` and `vote`, and the run's ids, model and usage. Raises PermissionDenied if
    the agent is unknown or may not chat, and ModelError if its model's key is not set.
    """
    agent = admit(board, name)
    if not agent.profile.capabilities:
        raise InvalidState(f"{name!r} takes no task types; create it with some capabilities")
    if client is None:
        api_key(agent.model)  # or the backlog would fail task by task, and the agent be demoted
    worker = _AgentWorker(board, name, client or default_client())
    return dict.fromkeys(agent.profile.capabilities, worker.handle)


def vote_of(text: str, choices: object = None) -> Any:
    """What a reply stands for: the first of `choices` that it names, or without any, its words
    in one spelling. None abstains."""
    said = _plain(text)
    if not isinstance(choices, list) or not choices:
        return said[:_LONGEST_VOTE] or None
    mentions = [
        (found.start(), -len(found[0]), number)
        for number, choice in enumerate(choices)
        if (word := _plain(str(choice)))
        and (found := re.search(rf"(?<!\w)(?<!\d\.){re.escape(word)}(?!\w|\.\d)", said))
    ]
    return choices[min(mentions)[2]] if mentions else None


def _plain(text: str) -> str:
    return " ".join(text.casefold().split()).lstrip("\"'`* ").rstrip("\"'`*.! ")


class _AgentWorker:
    def __init__(self, board: TaskBoard, name: str, client: ChatClient) -> None:
        self._board, self._name, self._client = board, name, client
        self._resting_until = 0.0

    async def handle(self, task: Task) -> dict[str, Any]:
        # While it rests, the agent calls nothing and gives tasks back slowly: at full speed it
        # would put off the whole backlog, for every other worker too.
        if self._rest_left():
            await asyncio.sleep(min(self._rest_left(), _LONGEST_HOLD))
            if self._rest_left():
                raise RetryLater(min(self._rest_left(), _LONGEST_HOLD))
        try:
            execution = await self._answer(task)
        except RateLimited as error:
            raise RetryLater(self._rest(error.retry_after)) from error
        except (PermissionDenied, NotFound, ModelUnavailable) as error:  # no fault of the task's
            self._rest(None)
            raise RetryLater(0) from error
        except (PromptTooLong, InvalidInput, ExecutionCancelled) as error:
            raise FinalError(str(error)) from error
        ids = {"agent_id", "execution_id", "conversation_id", "model", "finish_reason", "usage"}
        return {
            "text": execution.text,
            "vote": vote_of(execution.text, task.payload.get("choices")),
            **execution.model_dump(mode="json", include=ids),
        }

    async def _answer(self, task: Task) -> Execution:
        message = await asyncio.to_thread(self._message, task)
        return await Run(self._board, self._name, message, client=self._client, task=task).execute()

    def _message(self, task: Task) -> str:
        tokens = room(get_agent(self._board, self._name))
        return task_message(task, self._board.dependency_results(task), tokens)

    def _rest(self, seconds: float | None) -> float:
        asked = _USUAL_REST if seconds is None else seconds
        seconds = min(max(asked, _SHORTEST_REST), _LONGEST_REST)
        self._resting_until = max(self._resting_until, time.monotonic() + seconds)
        return seconds

    def _rest_left(self) -> float:
        return max(0.0, self._resting_until - time.monotonic())
