"""Turns a plan's written links and implied order into dependencies, in linear time."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set

from swarm.plans.model import DEEPEST_NESTING, Plan, Step
from swarm.task import TaskStatus

# Joining two stages pair by pair costs the product of their sizes. When both are wider than
# this, one step of the later stage waits for the earlier stage, and the rest wait for that step.
WIDEST_JOIN = 32

_WAITING_CYCLE = "dependency cycle, each waiting for the next: {}; remove one of these dependencies"
_PARENT_CYCLE = "the parents form a cycle: {}; remove one"


def link(plan: Plan, *, in_order: bool, completed: Set[Step]) -> None:
    """Set what each step waits for. Raises PlanError for a cycle.

    The steps in `completed` count as that whatever the plan says, so the order passes over them.
    """
    steps = {step.key: step for step in plan.steps}
    # Our own ids are exact: one that differs in case may well be another task on the board.
    loose = {} if plan.keeps_ids else {key.casefold(): key for key in steps} | plan.aliases
    for step in plan.steps:
        keys = [name if name in steps else loose.get(name.casefold(), name) for name in step.needs]
        step.waits_for = [steps[key] for key in (*keys, step.follows) if key in steps]
        step.outside = [key for key in keys if key not in steps]

    # An export is restored as it is, and a board does not mind what its parent ids form.
    parents = {s: [steps[s.parent]] for s in plan.steps if s.parent in steps and not s.exported}
    for step, parent in _links_that_close_cycles(plan, parents, _PARENT_CYCLE):
        plan.warn(step.location, f"{step.key} is not put under {parent.key}: that closes a cycle")
        step.parent = None
    if plan.parents_wait:
        _nest(plan, steps)
    for step, other in _links_that_close_cycles(plan, _all_waits(plan), _WAITING_CYCLE):
        plan.warn(step.location, f"{step.key} does not wait for {other.key}: that closes a cycle")
        step.waits_for = [each for each in step.waits_for if each is not other]

    listed = plan.stages
    if in_order:
        listed = plan.stages_in_order or listed or [[key] for key in steps]
    stages = _reconciled(plan, [[steps[key] for key in stage] for stage in listed])
    if not plan.is_plain_list:  # On the board, a cancelled task would block its dependents.
        for step in plan.steps:
            step.waits_for = [s for s in step.waits_for if s.status != TaskStatus.CANCELLED]
    _chain(stages, completed)


def _nest(plan: Plan, steps: dict[str, Step]) -> None:
    """Make a container wait for its children, and them for whatever else it waits for."""
    ancestors: dict[Step, list[Step]] = {step: [] for step in plan.steps}
    for step, above in ancestors.items():
        while parent := steps.get((above[-1] if above else step).parent or ""):
            if len(above) == DEEPEST_NESTING:
                raise step.location.error(f"{step.name} is nested over {len(above)} levels deep")
            above.append(parent)
        for own in set(step.waits_for).intersection(above):
            plan.warn(step.location, f"{step.name} is part of {own.key}, so does not wait for it")
        step.waits_for = [other for other in step.waits_for if other not in above]
    inherited = {s: [o for o in s.waits_for if s not in ancestors[o]] for s in plan.steps}
    for step, above in ancestors.items():
        step.waits_for += [other for ancestor in above for other in inherited[ancestor]]
        if above:
            above[0].waits_for.append(step)
            is_due = not step.is_finished and "optional" not in step.fields.get("labels", ())
            if is_due and above[0].is_finished:
                plan.warn_of(step.name, step.location, "open, though the parent is finished: {}")


def _all_waits(plan: Plan) -> dict[Step, list[Step]]:
    """What each step waits for, with a stand-in for the children that `after_children_of` names."""
    edges = {step: step.waits_for for step in plan.steps}
    groups: dict[str | None, Step] = {}
    for step in plan.steps:
        if parent := step.fields.get("after_children_of"):
            group = groups.setdefault(parent, Step(f"the children of {parent}", step.location, ""))
            edges[step], group.waits_for = [*step.waits_for, group], []
    for step in plan.steps:
        if step.parent in groups:
            groups[step.parent].waits_for.append(step)
    return edges | {group: group.waits_for for group in groups.values()}


def _links_that_close_cycles(
    plan: Plan, edges: Mapping[Step, Sequence[Step]], refusal: str
) -> Iterable[tuple[Step, Step]]:
    """The links to leave out of another tool's export. In any other plan a cycle is an error."""
    links: dict[tuple[Step, Step], None] = {}

    def on_cycle(path: list[Step], start: Step) -> None:
        if not plan.from_tool:
            names = [step.name for step in (*path[path.index(start) :], start)]
            if len(names) > 12:
                names[6:-5] = ["..."]
            raise start.location.error(refusal.format(" -> ".join(names)))
        links[path[-1], start] = None

    _walk(edges, lambda step: edges.get(step, ()), set(), on_cycle)
    return links


def _reconciled(plan: Plan, listed: list[list[Step]]) -> list[list[Step]]:
    """The stages, rearranged so that no step comes before one that it explicitly depends on."""
    staged = {step for stage in listed for step in stage}
    placed: set[Step] = set()
    stages: list[list[Step]] = []
    for stage in listed:
        order = [step for step in _walk(stage, lambda s: s.waits_for, placed) if step in staged]
        early = set(order).difference(stage)
        for step in early:
            plan.warn(step.location, f"{step.name} runs earlier than it is listed: a step needs it")
        stages += [[step] for step in order] if early else [order]
    return stages


def _walk(
    roots: Iterable[Step],
    edges: Callable[[Step], Iterable[Step]],
    placed: set[Step],
    on_cycle: Callable[[list[Step], Step], None] = lambda path, start: None,
) -> list[Step]:
    """Place the roots, each after all that it leads to, and return the newly placed in order.

    `on_cycle` gets the current path, and the step on it that its end leads to. There is no
    recursion, since chains are long.
    """
    order = []
    for root in roots:
        unvisited = {} if root in placed else {root: iter(edges(root))}
        path = list(unvisited)
        while path:
            step = next((step for step in unvisited[path[-1]] if step not in placed), None)
            if step is None:
                del unvisited[path[-1]]
                placed.add(path[-1])
                order.append(path.pop())
            elif step in unvisited:
                on_cycle(path, step)
            else:
                unvisited[step] = iter(edges(step))
                path.append(step)
    return order


def _chain(stages: list[list[Step]], completed: Set[Step]) -> None:
    # A finished step waits for nothing, so it cannot pass the order on: whatever is still
    # unfinished before it is carried over to the next unfinished steps.
    previous: list[Step] = []
    unfinished: list[Step] = []
    for stage in stages:
        done = [step for step in stage if step in completed or step.is_done]
        rest = [step for step in stage if step not in completed]
        first_done, last_done = _ends(done)
        first_open, last_open = _ends([step for step in rest if not step.is_finished])
        _join([step for step in rest if step.status == TaskStatus.CANCELLED], previous)
        _join(first_done, previous)
        if first_open:
            _join(first_open, list(dict.fromkeys(unfinished + previous)))
            unfinished = last_open
        previous = last_done + last_open


def _ends(steps: list[Step]) -> tuple[list[Step], list[Step]]:
    """Of these steps, those that wait for no other, and those that no other waits for."""
    members, awaited = set(steps), {other for step in steps for other in step.waits_for}
    first = [step for step in steps if members.isdisjoint(step.waits_for)]
    return first, [step for step in steps if step not in awaited]


def _join(later: list[Step], earlier: list[Step]) -> None:
    if min(len(later), len(earlier)) > WIDEST_JOIN:
        later[0].waits_for += earlier
        later, earlier = later[1:], later[:1]
    for step in later:
        step.waits_for += earlier
