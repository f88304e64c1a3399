"""An agent as a worker's handlers: a task becomes a message, and the reply becomes its result.

A planner's reply is a graph of steps, which become follow-ups of the task that set the goal.
"""

import asyncio
import logging
import random
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

from swarm._execution.context import current_task
from swarm._execution.outcomes import RetryLater
from swarm._queries.authorization import Verdict, decide
from swarm._rules.transitions import is_approved
from swarm._storage import View
from swarm._util.validation import check_count, check_name, names, storable
from swarm.agents import budgets, errors
from swarm.agents.client import ChatClient, api_key
from swarm.agents.definitions import AgentProfile
from swarm.agents.errors import EndpointDown, IncompleteReply, InvalidReply
from swarm.agents.execution import Question, ask, default_client, refusal, require_chat
from swarm.agents.profiles import AGENTS, Agent, assemble, get_agent, read_all
from swarm.agents.prompt import task_message
from swarm.agents.records import Execution
from swarm.agents.schemas import ChoiceSchema, OutputSchema, PlanSchema, Schema, plain_text
from swarm.errors import (
    FinalError,
    InvalidInput,
    InvalidState,
    NotFound,
    PermissionDenied,
    StopWorker,
)
from swarm.task import Task, new_id
from swarm.task_board import TaskBoard, store_of

TaskHandler = Callable[[Task], Coroutine[Any, Any, dict[str, Any]]]

_LONGEST_HOLD = 1.0  # seconds that a resting agent keeps a task before giving it back
_FIRST_DELAY, _LONGEST_DELAY = 0.5, 30.0  # between calls to an endpoint that is down
_FORGOTTEN_AFTER = 300.0
_QUOTED_TEXT = 4000
_LONGEST_VOTE = 1000
_IN_RESULT = ("text", "data", "agent_id", "execution_id", "conversation_id", "model")
# A step is governed, routed and retried like its goal. The model chooses none of this.
_INHERITED = ("action", "labels", "priority", "max_retries", "retry_delay")
_chance = random.SystemRandom().random  # forked workers must not share their jitter
_log = logging.getLogger("swarm.worker")


def agent_handlers(
    board: TaskBoard,
    name: str,
    *,
    client: ChatClient | None = None,
    output_schema: Schema | None = None,
) -> dict[str, TaskHandler]:
    """An async handler for each task type that the agent takes.

    A result has `text`, `data`, `vote`, `usage` and `cost`, and the execution's ids and model.
    `output_schema`, a JSON Schema or a pydantic model, takes the place of the role's.

    Raises PermissionDenied if the agent is unknown or may not chat, ModelError if its model's key
    is not set, and BudgetExhausted if its model lacks a price and its cost is capped.
    """
    agent = require_chat(board, name)
    if not agent.profile.capabilities:
        raise InvalidState(f"{name!r} takes no task types; create it with some capabilities")
    store_of(board).read(lambda view: budgets.require_prices(view, agent))
    if client is None:
        api_key(agent.model)  # fail now, before any task is claimed
    schema = None if output_schema is None else OutputSchema(output_schema)
    worker = _AgentWorker(board, name, client or default_client(), schema)
    return dict.fromkeys(agent.profile.capabilities, worker.handle)


class _Outage(NamedTuple):
    """Calls that failed one after another, from `began`. The next is due at `retry_at`."""

    began: float
    retry_at: float

    def is_stale(self, now: float) -> bool:
        """Whether no call was made for so long that the endpoint may have worked meanwhile."""
        return now > self.retry_at + _FORGOTTEN_AFTER


def _after_failure(
    outage: _Outage | None, called_at: float, now: float, retry_after: float | None, chance: float
) -> _Outage:
    """The outage after one more failed call.

    The delay grows with the outage's length, and not with the number of failures, so that
    concurrent failures do not multiply it.
    """
    began = now if outage is None or outage.is_stale(called_at) else outage.began
    backoff = min(_FIRST_DELAY + (now - began) / 2, _LONGEST_DELAY) * (1 + chance / 4)
    return _Outage(began, now + max(backoff, min(retry_after or 0.0, budgets.LONGEST_REST)))


class _AgentWorker:
    """One agent in one process. It remembers the endpoint's recent failures."""

    def __init__(
        self, board: TaskBoard, name: str, client: ChatClient, schema: OutputSchema | None
    ) -> None:
        self._board, self._name, self._client, self._schema = board, name, client, schema
        self._resting_until = 0.0
        self._rest_cause: Exception | None = None
        self._outage: _Outage | None = None  # since the endpoint last answered
        self._task_outages: dict[str, _Outage] = {}  # since each task first met a fault

    async def handle(self, task: Task) -> dict[str, Any]:
        await self._wait_out_rest()
        called_at = self._now()
        try:
            result = await self._answer(task)
        except EndpointDown as error:
            raise await self._after_outage(task, error, called_at) from error
        except errors.RateLimited as error:
            raise RetryLater(self._rest(error.retry_after, error)) from error
        except (errors.QuotaExhausted, errors.AccessRefused, errors.UnpricedModel) as error:
            raise StopWorker(str(error)) from error
        except errors.BudgetExhausted as error:
            await asyncio.to_thread(store_of(self._board).write, budgets.update_pauses)
            # The pause is for the agent's name. A worker may claim under another, so it rests too.
            self._rest(_LONGEST_HOLD, error)
            raise RetryLater(0) from error
        except (PermissionDenied, NotFound, errors.ModelUnavailable) as error:
            self._rest(None, error)  # no fault of the task's
            raise RetryLater(0) from error
        except (errors.PromptTooLong, InvalidInput, errors.ExecutionCancelled) as error:
            raise FinalError(str(error)) from error
        except (IncompleteReply, InvalidReply) as error:
            self._outage = None
            raise _with_text(error) from None
        self._outage = None
        self._task_outages.pop(task.task_id, None)
        return result

    async def _answer(self, task: Task) -> dict[str, Any]:
        question = await asyncio.to_thread(self._question, task)
        executions = await ask(self._board, question, self._client)
        result = _result(executions, question)
        if isinstance(question.schema, PlanSchema):
            # Asked again, as the agent may have been paused while its model was writing.
            await asyncio.to_thread(self._require_posting, task)
            steps = _follow_ups(task, result["data"], result["execution_id"])
            current_task().follow_up(*steps)
            result["task_ids"] = [step.task_id for step in steps]
        return result

    def _question(self, task: Task) -> Question:
        agent = get_agent(self._board, self._name)
        schema = self._schema_for(agent, task)
        failures = self._board.dependency_failures(task).items()
        results = {name: f"It failed: {error}" for name, error in failures}
        results = self._board.dependency_results(task) | results
        message = task_message(agent, task, results, schema.instruction if schema else "")
        return Question(self._name, message, new_id(), task=task, schema=schema)

    def _schema_for(self, agent: Agent, task: Task) -> OutputSchema | None:
        store, role, choices = store_of(self._board), agent.role, task.payload.get("choices")
        if role.max_follow_ups:
            self._require_posting(task)
            return store.read(lambda view: _plan_schema(view, agent, task))
        if (schema := task.payload.get("output_schema")) is not None:
            # If the worker was given the same schema as a model, its validators then run too.
            is_own = self._schema and self._schema.json_schema == schema
            return self._schema if is_own else OutputSchema(schema)
        if isinstance(choices, list) and choices:
            return ChoiceSchema(choices, agent.profile.max_tokens)
        if self._schema or role.output_schema is None:
            return self._schema
        return OutputSchema(role.output_schema)

    def _require_posting(self, goal: Task) -> None:
        decision = store_of(self._board).read(lambda view: decide(view, self._name, "post"))
        has_approval = decision.verdict is Verdict.NEEDS_APPROVAL and is_approved(goal)
        if not (decision.allowed or has_approval):
            raise refusal(self._board, self._name, "post", decision.reason, task_id=goal.task_id)

    async def _after_outage(self, task: Task, error: EndpointDown, called_at: float) -> Exception:
        """Back off after an outage, and return the exception for the handler to raise.

        If the endpoint answers no task for `outage_timeout`, the worker stops. If it answers all
        but this one, the attempt fails.
        """
        model = (await asyncio.to_thread(get_agent, self._board, self._name)).model
        now, known = self._now(), self._task_outages
        fault = called_at, now, error.retry_after, _chance()
        outage = _after_failure(self._outage, *fault)
        own = _after_failure(known.pop(task.task_id, None), *fault)
        if now - outage.began >= model.outage_timeout:
            self._outage = None
            return StopWorker(f"no answer for {now - outage.began:.0f} s: {error}")
        self._outage = outage
        self._rest(outage.retry_at - now, error)
        if own.began < outage.began and now - own.began >= model.outage_timeout:
            return EndpointDown(f"this task got no answer for {now - own.began:.0f} s: {error}")
        self._task_outages = {name: each for name, each in known.items() if not each.is_stale(now)}
        self._task_outages[task.task_id] = own
        return RetryLater(max(own.retry_at, outage.retry_at) - now)

    def _rest(self, seconds: float | None, cause: Exception) -> float:
        """Call nothing for a while, and return how long that is."""
        seconds = budgets.rest_seconds(seconds)
        self._resting_until = max(self._resting_until, self._now() + seconds)
        self._rest_cause = cause
        _log.warning("%s waits %.1f s: %s", self._name, seconds, cause, extra={"event": "waiting"})
        return seconds

    async def _wait_out_rest(self) -> None:
        """Wait out a short rest, or raise RetryLater after a pause if the rest is longer.

        Giving tasks back at full speed would delay the whole backlog, for every other worker too.
        """
        until = self._resting_until
        if (left := until - self._now()) > 0:
            await asyncio.sleep(min(left, _LONGEST_HOLD))
            if left > _LONGEST_HOLD or self._resting_until > until:
                raise RetryLater(_LONGEST_HOLD) from self._rest_cause

    def _now(self) -> float:
        return store_of(self._board).system.time()


def _result(executions: list[Execution], question: Question) -> dict[str, Any]:
    """`usage` and `cost` include a repair, and are None if a count is missing."""
    last = executions[-1]
    result = last.model_dump(mode="json", include={*_IN_RESULT, "finish_reason"})
    result |= {"usage": None, "cost": None}
    if isinstance(question.schema, ChoiceSchema):
        result["vote"] = last.data and last.data["choice"]
    elif question.schema:
        result["vote"] = last.data
    else:
        result["vote"] = plain_text(last.text)[:_LONGEST_VOTE] or None
    if len(counts := [each.usage for each in executions if each.usage]) == len(executions):
        result["usage"] = {key: sum(getattr(c, key) for c in counts) for key in vars(counts[0])}
        result["cost"] = sum(each.cost or 0.0 for each in executions)
    return result


def _with_text(error: IncompleteReply | InvalidReply) -> IncompleteReply | InvalidReply:
    """Add the model's text to the error's message, which is all that an attempt keeps.

    The text goes between the first line and the last, since failures are grouped by those two.
    """
    if execution := error.execution:
        text = storable(execution.text or execution.reasoning, _QUOTED_TEXT)
        wrote = f"The model wrote:\n{text}" if text else "The model wrote nothing."
        error.args = (f"{error}\n{wrote}\n(execution {execution.execution_id})",)
    return error


def _plan_schema(view: View, planner: Agent, goal: Task) -> PlanSchema:
    """Raises InvalidInput if the goal's payload asks for what the role does not allow."""
    role, payload = planner.role, goal.payload
    max_tasks = check_count(payload.get("max_tasks", role.max_follow_ups), "max_tasks", 1)
    if max_tasks > role.max_follow_ups:
        raise InvalidInput(
            f"max_tasks is {max_tasks}, and the role {role.name!r} allows {role.max_follow_ups}; "
            "lower it, or raise the role's max_follow_ups"
        )
    agents = [assemble(view, profile) for profile in read_all(view, AgentProfile, AGENTS)]
    goals = {kind for a in agents if a.role.max_follow_ups for kind in a.profile.capabilities}
    served = {kind for a in agents for kind in a.profile.capabilities} - goals
    given = names(payload.get("task_types") or sorted(served) or "question")
    types = [check_name(kind, "each of task_types") for kind in given]
    if endless := goals.intersection(types):
        raise InvalidInput(
            f"a planner takes {min(endless)!r} tasks, so a plan with them might never end; "
            "leave that out of task_types"
        )
    return PlanSchema(types, max_tasks)


def _follow_ups(goal: Task, plan: dict[str, Any], prefix: str) -> list[Task]:
    """The tasks of a valid plan. Their ids are ours, so a plan cannot name any other task."""
    ids = {step["id"]: f"{prefix}-{number}" for number, step in enumerate(plan["tasks"], 1)}
    inherited = {name: getattr(goal, name) for name in _INHERITED}
    if goal.action == "post":  # a permission that only the planner needs
        del inherited["action"]
    return [
        Task(
            task_id=ids[step["id"]],
            task_type=step["task_type"],
            description=step["description"],
            depends_on=[ids[other] for other in dict.fromkeys(step["depends_on"])],
            parent_id=goal.task_id,
            payload={"goal": goal.description},
            **inherited,
        )
        for step in plan["tasks"]
    ]
