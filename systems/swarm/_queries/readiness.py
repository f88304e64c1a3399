"""What will become of a task if nobody steps in: whether it is stuck, and why it is not running."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import cache
from itertools import islice

from swarm._queries import authorization, claims, git_work
from swarm._queries.availability import Availability, Grant, Taken, TooSoon
from swarm._queries.claims import Claimant
from swarm._queries.pauses import pauses, scopes_over
from swarm._rules import schedules, transitions
from swarm._rules.causes import error_of, last_setback
from swarm._rules.permissions import Verdict
from swarm._storage import SCHEDULES, Graph, Obstacle, Row, View
from swarm.task import ENDED, RUNNING, WAITING, Task, TaskStatus

_NAMED = 5


def graph_of(view: View, stuck: dict[str, Obstacle] | None = None) -> Graph:
    """The dependency graph. A task is also stuck if its landing is, or if only a review or such a
    landing can free its resources.
    """
    landings = {task.sequence for task in git_work.stuck(view)}
    if not (landings or view.counts()[TaskStatus.HELD]):
        return view.graph(stuck)

    @cache
    def in_review() -> dict[int, Row]:
        """The holders that wait for review. This walks every holder, so it is done lazily."""
        rows = filter(None, map(view.row_at, view.holdings.all_holders()))
        waiting = (row for row in rows if row.status is TaskStatus.HELD or row.sequence in landings)
        return {row.sequence: row for row in waiting}

    availability = Availability(view, stands=lambda sequence: sequence in in_review())

    def held_back(row: Row) -> Obstacle | None:
        if row.sequence in landings:
            return Obstacle("task", row)
        if row.status is not TaskStatus.PENDING or not row.has_needs or not in_review():
            return None
        task = view.task_at(row)
        if task and isinstance(taken := availability.check_holders(task), Taken):
            return Obstacle("review", in_review()[taken.holders[0]])
        return None

    return view.graph(stuck, held_back)


def is_drained(view: View, claimant: Claimant) -> bool:
    """Whether every unfinished task that the claimant could take is stuck.

    A task that a pause, a limit or a rest holds back is not stuck: its turn will come.
    """
    graph = graph_of(view)
    may_take: dict[str | None, bool] = {None: True}

    def is_permitted(row: Row) -> bool:
        task = view.task_at(row) if row.has_needs else None
        action = task.action if task else None
        if action and action not in may_take:
            decision = authorization.decide(view, claimant.agent_id, action)
            may_take[action] = decision.verdict is not Verdict.BLOCKED
        return may_take[action]

    search = view.search(claimant.wanted)
    for row in search.unfinished():
        if claimant.accepts and not claimant.accepts(row):
            continue
        if not is_permitted(row):
            search.skip_alike(row)
        elif not graph.obstacle(row):
            return False
    return True


def claimable(view: View, tasks: Iterable[Task]) -> list[Task]:
    """Those of the tasks that the next claim of a suitable agent could get."""
    availability = availability_in(view)
    paused = {(each.agent_id, each.task_type) for each in pauses(view)}

    def can_be_claimed(task: Task) -> bool:
        if task.status in RUNNING:
            if not claims.is_abandoned(view, task) or transitions.next_loss_fails(task):
                return False
        elif task.status is not TaskStatus.PENDING or transitions.due_at(task) > view.now:
            return False
        if task.depends_on or task.after_children_of:
            row = view.row_at(task.sequence)
            if row is None or row.has_unmet_dependencies:
                return False
        return paused.isdisjoint(scopes_over(task)) and (
            not task.resources or isinstance(availability.check(task), Grant)
        )

    return list(filter(can_be_claimed, tasks))


def availability_in(view: View) -> Availability:
    """An Availability for a reader, in which an abandoned claim holds no resource."""

    @cache
    def stands(sequence: int) -> bool:
        holder = view.task_numbered(sequence)
        return holder is not None and not claims.is_abandoned(view, holder)

    return Availability(view, stands)


def put_off_until(view: View, task: Task) -> float:
    """The earliest start that a waiting task's delay, and its resources' rates and rests, allow."""
    refusals = filter(None, map(Availability(view, bool).too_soon, task.resources))
    return max([transitions.due_at(task), *(refusal.until for refusal in refusals)])


def why(view: View, task: Task) -> str:
    """What keeps the task from running, and then which posts it keeps off the board."""
    return "; ".join([_cause(view, task), *_posts_prevented(view, task)])


def _posts_prevented(view: View, task: Task) -> Iterator[str]:
    if task.unique and task.status in WAITING:
        yield f"while it waits, a post with the unique key {task.unique!r} adds nothing"
    if task.status not in ENDED and (name := schedules.name_in(task.task_id)):
        schedule = view.indexed_record(SCHEDULES, name) or {}
        if schedule.get("last_task_id") == task.task_id and not schedule.get("overlap"):
            yield f"the schedule {name!r} skips its ticks until this task ends"


def _cause(view: View, task: Task) -> str:
    if task.status in ENDED:
        return (
            f"it is {task.status}: {error}" if (error := error_of(task)) else f"it is {task.status}"
        )
    if task.status is TaskStatus.HELD:
        return f"it is HELD: {task.hold_reason or 'no reason was given'}"
    if transitions.is_landing(task):
        return f"its work is handed in: {task.progress.message if task.progress else 'landing'}"
    if task.status in RUNNING:
        if why := claims.why_abandoned(view, task):
            return f"{why}, and the next claim takes it over"
        return f"it is claimed by {task.claimed_by} until {moment(transitions.due_at(task))}"
    reasons = list(_hindrances(view, task))
    paused = [  # other agents may take it, but none may be running
        str(each)
        for each in pauses(view)
        if each.agent_id and not task.assignee and each.task_type in (None, task.task_type)
    ][:_NAMED]
    if paused and not reasons:
        return f"it is ready to be claimed, but {'; '.join(paused)}"
    return "; ".join(reasons + paused) or "nothing: it is ready to be claimed"


def _hindrances(view: View, task: Task) -> Iterator[str]:
    graph = graph_of(view)
    how = " to end, in any way" if task.wait_for == "ended" else ""
    row = view.row_at(task.sequence)
    obstacle = graph.obstacle(row) if row else None
    named_below = obstacle.row.task_id if obstacle and obstacle.row else None
    unmet = (other for other in graph.unmet_dependencies(task) if other != named_below)
    if named := list(islice(unmet, _NAMED)):
        states = [f"{other!r} ({_state(view.row(other))})" for other in named]
        more = sum(1 for _ in unmet)
        yield f"it waits for {', '.join(states)}" + (f" and {more} more" if more else "") + how
    if graph.waits_for_children(task):
        counts = view.counts(parent := task.after_children_of)
        done = ENDED if task.wait_for == "ended" else {TaskStatus.COMPLETED}
        left = sum(count for status, count in counts.items() if status not in done)
        yield f"it waits for {left} of the children of {parent!r}{how}"
    if obstacle:
        yield f"it is stuck behind {_describe(obstacle)}"
    if (due := transitions.due_at(task)) > view.now:
        cause = "delayed" if due == task.run_at else "backing off (delayed)"
        setback = last_setback(task) if due != task.run_at else None
        yield f"it is {cause} until {moment(due)}" + (f", after {setback}" if setback else "")
    if task.resources and not isinstance(refusal := availability_in(view).check(task), Grant):
        yield _explain(view, refusal)
    yield from (str(each) for each in pauses(view) if each.holds_back(task))
    if task.assignee:
        yield f"it is reserved for its assignee, {task.assignee}"
    if task.action:
        yield f"it needs an agent that is allowed the action {task.action!r}"


def _explain(view: View, refusal: Taken | TooSoon) -> str:
    needs, limit = f"it needs the resource {refusal.resource!r}", refusal.limit
    if isinstance(refusal, TooSoon):
        when = f"{moment(refusal.until)} (in {refusal.until - view.now:,.1f} s)"
        if limit and refusal.cause == "rate":
            return f"{needs}, whose rate limit of {limit.rate} allows no start until {when}"
        return f"{needs}, which is resting until {when}"
    rows = filter(None, map(view.row_at, refusal.holders[:_NAMED]))
    holders = ", ".join(repr(row.task_id) for row in rows)
    if limit is None:
        return f"{needs}, and {holders} holds {refusal.held!r}"
    if (more := len(refusal.holders) - _NAMED) > 0:
        holders += f" and {more} more"
    return f"{needs}, whose limit of {limit.concurrent} at once leaves no slot (held by {holders})"


def _describe(obstacle: Obstacle) -> str:
    if obstacle.row and obstacle.row.status in RUNNING:
        return f"{obstacle.row.task_id!r}, whose landing waits"
    if obstacle.row and obstacle.kind == "review":
        return f"{obstacle.row.task_id!r}, which keeps its resources while it awaits review"
    if obstacle.row:
        return f"{obstacle.row.task_id!r}, which is {obstacle.row.status}"
    if obstacle.kind == "cycle":
        return "a cycle of dependencies"
    return "a task that is missing or damaged"


def _state(row: Row | None) -> str:
    return row.status if row else "missing"


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(min(seconds, 2.5e11), UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
