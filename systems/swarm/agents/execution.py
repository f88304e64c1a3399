"""Asking an agent. Each call of its model is admitted, recorded, streamed and closed."""

import asyncio
import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from swarm._execution.event_loop import EventLoop
from swarm._execution.registry import agent_task_registry, register_agent_task
from swarm._operations import governing, limiting
from swarm._queries import authorization
from swarm._rules.transitions import MAX_ERROR_LENGTH
from swarm._storage import Presence, Transaction, View
from swarm._util.secrets import mask
from swarm._util.validation import check_name, storable
from swarm.agents import budgets, errors, records
from swarm.agents.client import MAX_TEXT, ChatClient, ChatRequest, Reply, Usage
from swarm.agents.errors import ExecutionCancelled, ExecutionError, InvalidReply
from swarm.agents.profiles import AGENTS, Agent, read, require_agent
from swarm.agents.prompt import chat_prompt, estimate_tokens, repair_messages
from swarm.agents.records import EPISODES, Episode, Execution, executions_of
from swarm.agents.schemas import OutputSchema, Schema
from swarm.errors import InvalidInput, LockTimeout, NotFound, PermissionDenied, SwarmError
from swarm.task import Task, new_id
from swarm.task_board import TaskBoard, store_of

T = TypeVar("T")

_NOT_THE_AGENTS_FAULT = (
    errors.AccessRefused,
    errors.EndpointDown,
    errors.ExecutionCancelled,
    errors.PromptTooLong,
    errors.QuotaExhausted,
    errors.RateLimited,
)
# The endpoint took the request, and may bill it even if no text came.
_MAY_BE_BILLED = (errors.BrokenStream, ExecutionCancelled, errors.ModelTimeout)
_UPDATE_SECONDS = 0.1  # between updates, and between checks for a cancellation
_LONGEST_WAIT_WITH_A_TASK = 2.0  # for a rate; beyond it, the task is better left to others


@dataclass(frozen=True)
class Question:
    """A message for an agent. Without a `schema`, that of the agent's role applies."""

    agent_id: str
    message: str
    conversation_id: str
    user_id: str | None = None
    task: Task | None = None
    schema: OutputSchema | None = None
    is_repair: bool = False


def default_client() -> ChatClient:
    """The client that uses the `openai` package. The first call is slow, as it imports that."""
    try:
        from swarm.agents.openai_client import OpenAIClient
    except ModuleNotFoundError as error:
        raise errors.missing_extra(error) from error
    return OpenAIClient()


async def execute_agent_chat(
    board: TaskBoard,
    agent_id: str,
    message: str,
    *,
    conversation_id: str | None = None,
    user_id: str | None = None,
    client: ChatClient | None = None,
    on_text: Callable[[str], object] | None = None,
    output_schema: Schema | None = None,
) -> Execution:
    """Send an agent a message, and return the completed execution, whose `text` is the reply.

    Args:
        conversation_id: The conversation to go on with, or to begin. None begins a new one.
        client: Reaches the model, in place of the `openai` client.
        on_text: Called on the event loop with each new stretch of the reply. It may be async.
        output_schema: A JSON Schema or a pydantic model for the execution's `data`, in place of
            the role's. A reply that does not follow it is sent back once for repair.

    Raises:
        PermissionDenied: The agent is unknown, or may not chat. The audit log records that.
        BudgetExhausted: The agent's budget or the board's is spent.
        ModelError: No whole, valid reply came. Its `execution` has the text that did.
        ExecutionCancelled: Through the registry or `cancel_executions`. Cancelling the caller
            raises CancelledError as usual, after the record is closed.
    """
    question = _chat(agent_id, message, conversation_id, user_id, output_schema)
    return (await ask(board, question, client, on_text))[-1]


def execute_agent_chat_sync(
    board: TaskBoard,
    agent_id: str,
    message: str,
    *,
    conversation_id: str | None = None,
    user_id: str | None = None,
    client: ChatClient | None = None,
    on_text: Callable[[str], object] | None = None,
    output_schema: Schema | None = None,
) -> Execution:
    """`execute_agent_chat`, blocking. It also works where a loop is running, as in a notebook."""
    question = _chat(agent_id, message, conversation_id, user_id, output_schema)
    with EventLoop() as loop:
        return loop.run(ask(board, question, client, on_text))[-1]


def _chat(
    agent_id: str, message: str, conversation: str | None, user: str | None, schema: Schema | None
) -> Question:
    wanted = None if schema is None else OutputSchema(schema)
    conversation = new_id() if conversation is None else conversation
    return Question(agent_id, message, conversation, user, schema=wanted)


def require_chat(board: TaskBoard, agent_id: str, **facts: object) -> Agent:
    """Return the agent if it may call its model. Otherwise audit and raise PermissionDenied."""

    def judge(view: View) -> Agent | str:
        decision = authorization.decide(view, agent_id, "chat")
        if decision.allowed or view.record(AGENTS, agent_id) is None:
            try:
                return require_agent(view, agent_id)
            except NotFound as error:
                return str(error)
        with suppress(InvalidInput):  # the reason already names the damaged file
            if standing := authorization.standing_of(view, agent_id):
                verb = "resume" if standing.paused else "level"
                return f"{decision.reason}; see `swarm agents {verb}`"
        return decision.reason

    check_name(agent_id, "an agent's name")
    if isinstance(verdict := store_of(board).read(judge), Agent):
        return verdict
    raise refusal(board, agent_id, "chat", verdict, **facts)


def refusal(board: TaskBoard, agent_id: str, action: str, reason: str, **facts: Any) -> Exception:
    """Audit a refusal, and return the error for it."""
    facts = {"action": action, "reason": reason, **facts}
    store_of(board).write(lambda txn: governing.audit(txn, "refused", agent_id, **facts))
    return PermissionDenied(f"{agent_id} may not {action}: {reason}")


async def ask(
    board: TaskBoard,
    question: Question,
    client: ChatClient | None,
    on_text: Callable[[str], object] | None = None,
) -> list[Execution]:
    """Ask a question, and once more if the reply needs repair. Returns the executions in order."""
    try:
        return [await ModelCall(board, question, client, on_text).execute()]
    except InvalidReply as error:
        invalid = error
    assert invalid.execution
    for message in repair_messages(question.message, invalid.execution.text, str(invalid)):
        repair = replace(question, message=message, is_repair=True)
        try:
            return [invalid.execution, await ModelCall(board, repair, client, on_text).execute()]
        except errors.PromptTooLong:
            continue
    raise invalid


class ModelCall:
    """Makes one execution. It is used once."""

    # Set by `_prepare`.
    _agent: Agent
    _request: ChatRequest

    def __init__(
        self,
        board: TaskBoard,
        question: Question,
        client: ChatClient | None,
        on_text: Callable[[str], object] | None,
    ) -> None:
        message, task, user_id = question.message, question.task, question.user_id
        if not isinstance(message, str) or not message.strip():
            raise InvalidInput("the message must be text, and not empty")
        if len(message) > MAX_TEXT:
            raise InvalidInput(f"the message is over the limit of {MAX_TEXT:,} characters")
        self._board, self._store = board, store_of(board)
        self._question, self._schema = question, question.schema
        self._client, self._on_text = client, on_text
        self._record = Execution(
            execution_id=new_id(),
            conversation_id=check_name(question.conversation_id, "a conversation id"),
            agent_id=check_name(question.agent_id, "an agent's name"),
            task_id=task.task_id if task else None,
            user_id=None if user_id is None else check_name(user_id, "a user id"),
            model="",
            message=storable(mask(message), MAX_TEXT),
        )
        self._reply, self._published, self._shown = Reply(), 0, 0
        self._presence: Presence | None = None  # held while the record is open
        self._began = 0.0

    async def execute(self) -> Execution:
        """Call the model, and return the closed record."""
        # In an asyncio task of its own, so that the registry never cancels the caller's.
        record, task = self._record, asyncio.create_task(self._perform())
        entry = register_agent_task(record.agent_id, record.execution_id, task, record.user_id)
        try:
            try:
                await task
            except asyncio.CancelledError:
                if (caller := asyncio.current_task()) and caller.cancelling():
                    raise
                if self._record.status != "completed":  # otherwise the cancellation came too late
                    raise _cancelled() from None
        except ExecutionError as error:
            error.execution = self._record if self._presence else None
            raise
        finally:
            agent_task_registry.unregister_task(entry)
        return self._record

    async def _perform(self) -> None:
        client = await _on_thread(self._prepare)
        try:
            while delay := await _on_thread(self._open):
                await asyncio.sleep(delay)
            await self._stream(client)
            # A plain chat accepts a reply that was cut short, since a person can see that.
            question, schema = self._question, self._schema
            is_plain_chat = question.task is None and schema is None
            self._reply.check_whole(is_plain_chat or self._agent.profile.accept_cut_replies)
            data = schema.parse(self._reply.text, question.is_repair) if schema else None
        except BaseException as error:
            failure = _cancelled() if isinstance(error, asyncio.CancelledError) else error
            with suppress(SwarmError):  # raise the first error; `close_abandoned` retries
                await _on_thread(lambda: self._close(None, failure))
            raise
        await _on_thread(lambda: self._close(data, None))

    def _prepare(self) -> ChatClient:
        record = self._record
        ids = {"task_id": record.task_id, "user_id": record.user_id}
        self._agent = agent = require_chat(self._board, record.agent_id, **ids)
        if not agent.model.available:
            raise errors.ModelUnavailable(f"the model {agent.model.name!r} is marked unavailable")
        if self._schema is None and agent.role.output_schema is not None:
            self._schema = OutputSchema(agent.role.output_schema)
        message = record.message + (f"\n\n{self._schema.instruction}" if self._schema else "")
        self._request = ChatRequest(
            agent.model,
            self._store.read(lambda view: chat_prompt(agent, message, self._exchanges(view))),
            agent.profile.temperature if agent.model.supports_temperature else None,
            agent.profile.max_tokens,
            self._schema.json_schema if self._schema and agent.model.supports_schema else None,
        )
        return self._client or default_client()

    def _exchanges(self, view: View) -> Iterator[tuple[str, str]]:
        """The conversation's completed ones, newest first. It must be with this agent."""
        episode = read(view, Episode, EPISODES, self._record.conversation_id)
        if episode and episode.agent_id != self._record.agent_id:
            taken = f"the conversation {episode.conversation_id!r} is with {episode.agent_id!r}"
            raise InvalidInput(f"{taken}; choose another id")
        earlier = executions_of(view, episode, backwards=True) if episode else ()
        return ((each.message, each.text) for each in earlier if each.status == "completed")

    def _open(self) -> float:
        """Open the record and return 0, or return the seconds to wait before trying again."""
        records.close_abandoned(self._store)
        agent = self._agent
        start = {"model": agent.model.model_name, "started_at": self._store.system.time()}
        record, question = self._record.model_copy(update=start), self._question
        title = storable(mask(question.task.description), MAX_TEXT) if question.task else ""
        # A repair waits as a chat does, since giving the task back would waste the first reply.
        task = None if question.is_repair else question.task
        longest_wait = _LONGEST_WAIT_WITH_A_TASK if task else agent.model.timeout
        held = task.resources if task else ()
        presence = self._board.presence(agent.name)

        def begin(txn: Transaction) -> float:
            self._exchanges(txn)  # Another agent may have begun the conversation meanwhile.
            open_calls = list(txn.records(records.RUNNING).values())
            if not (delay := budgets.take_turn(txn, agent, open_calls, longest_wait, held)):
                records.begin(txn, record, self._request, presence.run_id, title)
            return delay

        try:
            with self._store.faults():
                presence.announce(execution_id=record.execution_id)
            if not (delay := self._store.write(begin)):
                self._record, self._presence, self._began = record, presence, time.monotonic()
        finally:
            if self._presence is None:
                presence.close()
        return delay

    async def _stream(self, client: ChatClient) -> None:
        model = self._agent.model

        def take_rate() -> float:
            return self._store.write(lambda txn: budgets.take_rate(txn, model, model.timeout))

        async def before_resend() -> None:
            while model.limit and (delay := await _on_thread(take_rate)):
                await asyncio.sleep(delay)

        collecting = asyncio.create_task(self._reply.collect(client, self._request, before_resend))
        try:
            while not (await asyncio.wait([collecting], timeout=_UPDATE_SECONDS))[0]:
                await self._show()
                if await _on_thread(self._update):
                    raise _cancelled()
        finally:
            collecting.cancel()
            await asyncio.gather(collecting, return_exceptions=True)
        await self._show()
        collecting.result()

    async def _show(self) -> None:
        if self._on_text and (delta := self._reply.streamed[self._shown :]):
            self._shown += len(delta)
            if inspect.isawaitable(shown := self._on_text(delta)):
                await shown

    def _update(self) -> bool:
        """Publish what is new, and say whether to stop. A busy board only delays the update."""
        if delta := self._reply.streamed[self._published :]:
            piece = self._record, delta, self._published
            with suppress(LockTimeout):
                self._store.write(lambda txn: records.update(txn, *piece), _UPDATE_SECONDS)
                self._published += len(delta)
        return self._store.read(lambda view: records.should_stop(view, self._record.execution_id))

    def _close(self, data: Any, error: BaseException | None) -> None:
        if self._presence is None:
            return
        reply, name, model = self._reply, self._agent.name, self._agent.model
        facts: dict[str, object] = {
            "status": "completed",
            "text": reply.text,
            "reasoning": reply.reasoning,
            "data": data,
            "model": reply.model or model.model_name,
            "finish_reason": reply.finish_reason,
            "usage": reply.usage,
            "cost": reply.usage.cost(model) if reply.usage else None,
            "duration": time.monotonic() - self._began,
        }
        if error is not None:
            facts["status"] = "cancelled" if isinstance(error, ExecutionCancelled) else "failed"
            facts["error"] = storable(str(error) or repr(error), MAX_ERROR_LENGTH)
            facts["error_code"] = error.code if isinstance(error, SwarmError) else SwarmError.code
        closed = self._record.model_copy(update=facts)
        written = closed.reasoning + closed.text
        usage = reply.usage or Usage(records.prompt_tokens(self._request), estimate_tokens(written))

        def close(txn: Transaction) -> None:
            records.update(txn, closed, reply.streamed[self._published :], self._published)
            if records.end(txn, closed) and (reply.has_begun or isinstance(error, _MAY_BE_BILLED)):
                budgets.charge(txn, name, usage, usage.cost(model), reply.usage is None)
            if model.limit and isinstance(error, errors.RateLimited):
                limiting.rest(txn, model.limit, budgets.rest_seconds(error.retry_after))
            if self._affects_confidence(error):
                governing.record_outcome(txn, name, error is None)

        with self._presence:
            self._store.write(close)
            self._record = closed

    def _affects_confidence(self, error: BaseException | None) -> bool:
        """Whether this outcome changes the agent's confidence, which happens once for each attempt.

        The board itself records the outcomes of tasks that name an action.
        """
        task = self._question.task
        will_be_repaired = isinstance(error, InvalidReply) and not self._question.is_repair
        if task is None or task.action or will_be_repaired:
            return False
        return not isinstance(error, _NOT_THE_AGENTS_FAULT)


async def _on_thread(call: Callable[[], T]) -> T:
    """Run `call` on a thread. A cancellation waits for it, so that commits keep their order."""
    done = asyncio.get_running_loop().run_in_executor(None, call)
    cancelled = None
    while not done.done():
        try:
            await asyncio.wait([done])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled from done.exception()
    return done.result()


def _cancelled() -> ExecutionCancelled:
    return ExecutionCancelled("the execution was cancelled")
