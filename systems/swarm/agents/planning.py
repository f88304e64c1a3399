"""A planner's reply is a graph of steps, which become follow-ups of the task that set the goal."""

from collections import Counter
from graphlib import CycleError, TopologicalSorter
from typing import Any

from swarm._operations import governing
from swarm._queries import authorization
from swarm._queries.authorization import Verdict
from swarm._rules import transitions
from swarm._storage import Store, View
from swarm._util.validation import check_count, check_name, names
from swarm.agents.definitions import AgentProfile
from swarm.agents.errors import InvalidReply
from swarm.agents.profiles import AGENTS, Agent, assemble, read_all
from swarm.agents.schemas import OutputSchema, closed_object
from swarm.errors import InvalidInput, PermissionDenied
from swarm.task import Task

_ACTION = "post"
_DEFAULT_TYPE = "question"
# A step is governed, routed and retried like its goal. The model chooses none of this.
_INHERITED = ("action", "labels", "priority", "max_retries", "retry_delay")


class PlanSchema(OutputSchema):
    """At most `max_tasks` steps of the given types, whose dependencies form no cycle."""

    def __init__(self, types: list[str], max_tasks: int) -> None:
        text = {"type": "string", "minLength": 1}
        step = {
            "id": text,
            "task_type": {"type": "string", "enum": types},
            "description": text,
            "depends_on": {"type": "array", "items": text, "maxItems": max_tasks - 1},
        }
        steps = {"type": "array", "items": closed_object(step)}
        super().__init__(closed_object({"tasks": steps | {"minItems": 1, "maxItems": max_tasks}}))

    def parse(self, text: str, is_repair: bool) -> Any:
        data = super().parse(text, is_repair)
        ids = Counter(step["id"] for step in data["tasks"])
        if repeated := [name for name, count in ids.items() if count > 1]:
            raise InvalidReply(f"the plan uses the id {repeated[0]!r:.80} twice")
        if blank := [step["id"] for step in data["tasks"] if step["description"].isspace()]:
            raise InvalidReply(f"the plan's task {blank[0]!r:.80} has no description")
        graph = {step["id"]: step["depends_on"] for step in data["tasks"]}
        if unknown := [other for needs in graph.values() for other in needs if other not in ids]:
            raise InvalidReply(f"the plan depends on {unknown[0]!r:.80}, the id of no task in it")
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            raise InvalidReply(f"the plan has a cycle: {' -> '.join(error.args[1]):.300}") from None
        return data


def plan_schema(view: View, planner: Agent, goal: Task) -> PlanSchema:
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
    given = names(payload.get("task_types") or sorted(served) or _DEFAULT_TYPE)
    types = [check_name(kind, "each of task_types") for kind in given]
    if endless := goals.intersection(types):
        raise InvalidInput(
            f"a planner takes {min(endless)!r} tasks, so a plan with them might never end; "
            "leave that out of task_types"
        )
    return PlanSchema(types, max_tasks)


def require_posting(store: Store, agent_id: str, goal: Task) -> None:
    """Raise PermissionDenied, and audit that, unless the agent may post this goal's steps."""
    decision = store.read(lambda view: authorization.decide(view, agent_id, _ACTION))
    is_approved = decision.verdict is Verdict.NEEDS_APPROVAL and transitions.is_approved(goal)
    if not (decision.allowed or is_approved):
        refusal = {"action": _ACTION, "reason": decision.reason, "task_id": goal.task_id}
        store.write(lambda txn: governing.audit(txn, "refused", agent_id, **refusal))
        raise PermissionDenied(f"{agent_id} may not {_ACTION}: {decision.reason}")


def follow_ups(goal: Task, plan: dict[str, Any], prefix: str) -> list[Task]:
    """The tasks of a valid plan. Their ids are ours, so a plan cannot name any other task."""
    ids = {step["id"]: f"{prefix}-{number}" for number, step in enumerate(plan["tasks"], 1)}
    inherited = {name: getattr(goal, name) for name in _INHERITED}
    if goal.action == _ACTION:  # that governs the planning, and the steps post nothing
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
