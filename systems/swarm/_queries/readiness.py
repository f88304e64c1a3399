"""What will become of a task if nobody steps in: whether it is stuck, or can be claimed."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from functools import cache

from swarm._queries import claims, finding, git_work
from swarm._queries.authorization import Verdict, decide
from swarm._queries.claims import Claimant
from swarm._queries.limits import Availability, Grant, Taken, pauses, scopes_over
from swarm._rules import resources, transitions
from swarm._storage import Graph, Obstacle, Row, Store, View, Wanted
from swarm.task import RUNNING, Task, TaskStatus

_MOST_PASSED_OVER = 1000  # by `demand`: tasks that cannot be claimed, each for a reason of its own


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
    graph, search = graph_of(view), view.search(claimant.wanted)
    is_permitted = _permission(view, claimant.agent_id)
    for row in search.unfinished():
        if claimant.accepts and not claimant.accepts(row):
            continue
        if row.has_needs and (task := view.task_at(row)) and not is_permitted(task.action):
            search.skip_alike(row)
        elif not graph.obstacle(row):
            return False
    return True


def pending(store: Store, types: Collection[str] | None, labels: Collection[str]) -> list[Task]:
    """All that can be claimed now, most urgent first."""
    unfinished = list(finding.tasks(store, {TaskStatus.PENDING, *RUNNING}, types, labels))
    return sorted(finding.in_steps(store, claimable, unfinished), key=lambda task: task.priority)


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


def demand(view: View, agent_id: str, wanted: Wanted, most: int) -> tuple[int, Counter[str | None]]:
    """How many tasks, up to `most`, could be claimed side by side, and how many each run holds.

    It reads few more than `most`, however long the backlog is.
    """
    is_permitted = _permission(view, agent_id)
    availability = availability_in(view)
    counted: Counter[str] = Counter()  # slots that the tasks counted so far would take

    def lacking(task: Task) -> str | None:
        if not isinstance(answer := availability.check(task), Grant):
            return answer.resource
        for name in map(resources.normalized, task.resources):
            limit = availability.limits.of(name)
            room = limit.concurrent if limit else 1
            taken = counted[name] + len(view.holdings.occupancy(name).slots)
            if counted[name] and room is not None and taken >= room:
                return name
        return None

    running = list(view.running())
    held = Counter(task.run_id for task in running)
    ours = [task for task in running if (row := view.row_at(task.sequence)) and wanted.matches(row)]
    abandoned = sum(is_permitted(task.action) for task in claimable(view, ours))
    if (allowed := view.unless_paused(wanted)) is None:
        return abandoned, held
    search, ready, passed_over = view.search(allowed), 0, 0
    for row in search.unfinished():
        if row.is_blocked or ready == most or passed_over == _MOST_PASSED_OVER:
            break
        if row.status in RUNNING or (task := view.task_at(row)) is None:
            continue
        if not row.is_ready and transitions.due_at(task) > view.now:
            break  # only later and blocked ones follow
        if not is_permitted(task.action):
            search.skip_alike(row)
        elif resource := lacking(task):
            search.skip_needing(row, resource)
        else:
            counted.update(map(resources.normalized, task.resources))
            ready += 1
            continue
        passed_over += 1
    return abandoned + ready, held


def _permission(view: View, agent_id: str) -> Callable[[str | None], bool]:
    """A test of whether governance lets the agent claim a task with some action, or with none."""

    @cache
    def is_permitted(action: str | None) -> bool:
        return not action or decide(view, agent_id, action).verdict is not Verdict.BLOCKED

    return is_permitted
