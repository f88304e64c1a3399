"""Decides which steps of a plan are already on the board, and gives the others their ids.

A plan is known by its name, and a step by its exact title or its id. Every imported task carries
that as its Origin, so an export takes it along, and the import log keeps it once it is pruned.

The log is kept in numbered pages, since a record has a size limit. A page is written once, in the
commit that posts its tasks, so a number that is taken shows that another import came first. Only
the plan's own tasks are read, and imported tasks that the log lacks, such as those copied in.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Set
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from swarm._checkouts import in_main_worktree
from swarm._queries.finding import notice_unindexed
from swarm._storage import ORIGIN_FIELD, Store, Transaction, View
from swarm.errors import DuplicateTask, InvalidInput
from swarm.plans.model import CHOICES, GENERATED, Imported, Location, Origin, Plan, Step, digest
from swarm.plans.readers.checklist import DIALECTS
from swarm.task import DEFAULT_TYPE, ENDED, WAITING, Task

IMPORTS = "imports"
STEPS_PER_PAGE = 1000
_IDS_PER_READ = 500  # A longer read would often have to start again after others' commits.
_STEP_FIELDS = ("task_id", *Origin._fields[2:])  # The plan and its home are stored once a page.
_GENERIC_NAMES = frozenset(["tasks", "plan", "todo", "phases", "planning", "trellis", "specs"])


class ImportLog:
    """The origins of all the steps that a board was ever given, as they were at one moment."""

    def __init__(self, view: View) -> None:
        pages = view.records(IMPORTS)
        self._page_names = set(pages)
        self._origins: dict[tuple[str, str], Origin] = {}  # by plan and task id
        for name, page in sorted(pages.items()):  # An update's page outranks earlier ones.
            for step in page["steps"] if isinstance(page.get("steps"), list) else [None]:
                fields = page | step if isinstance(step, dict) else {}
                origin, task_id = _stored_origin(fields), fields.get("task_id")
                if origin is None or not isinstance(task_id, str):
                    raise InvalidInput(
                        f"the record {name!r} of imported steps cannot be read; mend its file in "
                        f'records/{IMPORTS}/, or set its "steps" to [] to forget them'
                    )
                self._origins[origin.plan, task_id] = origin
        self.unlogged = view.imported_except(self._origins)
        self.plans: dict[str, dict[str, Origin]] = defaultdict(dict)
        for (name, task_id), origin in self._origins.items():
            self.plans[name][task_id] = origin

    def add(self, txn: Transaction, tasks: Iterable[Task]) -> None:
        """Log tasks as they are posted or updated. Raises DuplicateTask if another came first."""
        plans = defaultdict(list)
        for task in tasks:
            origin = _origin_of(task)
            if origin and origin != self._origins.get((origin.plan, task.task_id)):
                step = dict(zip(_STEP_FIELDS, (task.task_id, *origin[2:]), strict=True))
                plans[origin.plan, origin.home].append(step)
        taken = set(self._page_names)
        for (plan, home), steps in plans.items():
            free = (name for number in count(1) if (name := f"{plan}-{number:06}") not in taken)
            for start in range(0, len(steps), STEPS_PER_PAGE):
                taken.add(name := next(free))
                if txn.record(IMPORTS, name) is not None:
                    raise DuplicateTask(f"others keep importing a plan called {plan!r}; try again")
                part = steps[start : start + STEPS_PER_PAGE]
                txn.put_record(IMPORTS, name, {"plan": plan, "home": home, "steps": part})


class Matcher:
    """Matches the plans of one import in turn. No two get the same name, or the same ids."""

    def __init__(self, store: Store, plans: list[Plan], name: str | None) -> None:
        if name is not None and not (isinstance(name, str) and name and name == _slug(name)):
            raise InvalidInput(f"a plan's name has letters, digits and dashes, unlike {name!r:.80}")
        if name is not None and len(plans) > 1:
            raise InvalidInput("a name is for one plan, and this folder has several; give its file")
        notice_unindexed(store)
        self.store, self._given_name = store, name and name.lower()
        # The log is read first, or a step that another import posts meanwhile would seem pruned.
        self.log = store.read(ImportLog)
        self._taken: set[str] = set()  # ids that were seen on the board or given out, case-folded
        self._unmatched = self.log.plans  # the earlier plans that none has been taken for yet
        for task in self.tasks(self.log.unlogged):
            if origin := _origin_of(task):
                self._unmatched[origin.plan][task.task_id] = origin
        self._names = set(self._unmatched)

    def tasks(self, task_ids: Iterable[str]) -> Iterator[Task]:
        """Those of these tasks that are on the board. Their ids are noted as taken."""

        def read(view: View, part: list[str]) -> list[Task | None]:
            rows = {task_id: row for task_id in part if (row := view.row(task_id))}
            self._taken.update(map(str.casefold, rows))  # The index ignores case.
            return [view.task_at(row) for task_id, row in rows.items() if row.task_id == task_id]

        ids = list(task_ids)
        for start in range(0, len(ids), _IDS_PER_READ):
            part = ids[start : start + _IDS_PER_READ]
            yield from filter(None, self.store.read(partial(read, part=part)))

    def look_up(self, task_ids: Iterable[str]) -> dict[str, Task]:
        return {task.task_id: task for task in self.tasks(task_ids)}

    def match(self, plan: Plan, *, update: bool) -> None:
        """Name the plan, find its steps' tasks, and reserve ids for the rest."""
        home = in_main_worktree(plan.home)
        for step in plan.steps:
            step.task_id, step.imported_as, step.task_status, step.displaces = "", None, None, ""
        # An export exists to restore tasks, pruned ones too, so its steps go by their ids alone.
        origins = {step: _origin(step, plan.home, home) for step in plan.steps if not step.exported}
        name = self._given_name or self._earlier_name(plan, [*origins.values()], home, update)
        plan.name = name or _unused(_label(home), lambda name: name in self._names)
        self._names.add(plan.name)
        for step, origin in origins.items():
            step.origin = origin._replace(plan=plan.name)
        plan.earlier = self._imported(plan.name)
        self._unmatched.pop(plan.name, None)
        self._taken.update(each.task_id.casefold() for each in plan.earlier)
        if origins and not os.path.isdir(plan.home):  # One file, by whatever link it was reached.
            file = next(iter(origins.values())).file
            for index, each in enumerate(plan.earlier):
                if each.origin.file != file:
                    plan.earlier[index] = each._replace(origin=each.origin._replace(file=file))
        _pair(plan, list(origins))
        if plan.format in DIALECTS:
            self._keep_resources(list(origins))
        self._give_ids(plan)

    def _keep_resources(self, steps: list[Step]) -> None:
        """A step whose text is unchanged keeps the files that an earlier version read from it."""
        differing = {
            step.task_id: step
            for step in steps
            if step.imported_as and step.imported_as.digest != step.origin.digest
        }
        for task in self.tasks(differing):
            step, before = differing[task.task_id], _origin_of(task)
            fields = step.fields | {"resources": task.resources}
            if before and before.digest == digest([step.description, step.needs, fields]):
                step.fields, step.origin = fields, step.origin._replace(digest=before.digest)

    def _imported(self, name: str) -> list[Imported]:
        """An earlier plan's tasks in posting order, and then those that were pruned."""
        logged, found = self._unmatched.get(name, {}), {}
        for task in self.tasks(logged):
            if (origin := _origin_of(task)) and origin.plan == name:
                choices = tuple(map(getattr(task, ORIGIN_FIELD).get, CHOICES))
                facts = task.status, task.parent_id, tuple(task.depends_on), choices
                found[task.task_id] = task.sequence, Imported(task.task_id, origin, *facts)
        pruned = (Imported(task_id, logged[task_id]) for task_id in logged if task_id not in found)
        return [*(each for _, each in sorted(found.values())), *pruned]

    def _earlier_name(self, plan: Plan, new: list[Origin], home: Path, update: bool) -> str | None:
        """The name under which this plan was imported before. Raises PlanError in doubt."""
        titles = {origin.title_digest for origin in new}
        old = {name: list(by_id.values()) for name, by_id in self._unmatched.items()}
        shared = {name: len(titles & {o.title_digest for o in old[name]}) for name in old}
        here = [name for name in old if any(origin.home == str(home) for origin in old[name])]
        same = [n for n in here if shared[n] or not self._is_replaced(n, plan, new, update)]
        copies = {n: _is_copy(plan, new, old[n], home) for n in old if shared[n] and not same}
        same = same or [name for name, is_copy in copies.items() if is_copy]
        most = max((shared[name] for name in same), default=0)
        likeliest = [name for name in same if shared[name] == most]
        if len(likeliest) == 1 or (likeliest and not most):
            return likeliest[-1]
        if doubtful := likeliest or [name for name, is_copy in copies.items() if is_copy is None]:
            name = doubtful[0]
            raise Location(plan.home).error(
                f"it shares {shared[name]:,} of its titles with the plan {name!r}, from "
                f"{old[name][0].home}; add --name {name} if it is that plan, or else a new name"
            )
        if here and plan.steps:
            plan.warn(plan.steps[0].location, "no title is as it was, so this is another plan")
        return None

    def _is_replaced(self, name: str, plan: Plan, new: list[Origin], update: bool) -> bool:
        """For a file with none of its old titles: whether it is a new plan that reuses the ids."""
        # An update may change every title, unless that could hide new work behind old ids.
        if update and (plan.stable_ids or all(e.status in WAITING for e in self._imported(name))):
            return False
        files = {origin.step: origin.file for origin in new}
        reused = [origin for origin in self._unmatched[name].values() if origin.step in files]
        return len(reused) > 1 or any(origin.file != files[origin.step] for origin in reused)

    def _give_ids(self, plan: Plan) -> None:
        own = [step for step in plan.steps if plan.keeps_ids and step.named and step.is_new]
        namesakes = self.look_up(step.key for step in own)
        for step in own:
            task = namesakes.get(step.key)
            work = step.fields.get("task_type", DEFAULT_TYPE), step.description
            is_alike = task and (task.task_type, task.description) == work
            if task and (step.exported or (is_alike and not _origin_of(task))):  # posted by hand
                step.task_status = task.status
            if task and step.exported and not is_alike:
                plan.warn(step.location, f"{step.key} differs on the board, and stays as it is")
            if step.exported or step.task_status or step.key.casefold() not in self._taken:
                step.task_id = step.key
                self._taken.add(step.key.casefold())

        wanted = {step: _made_id(plan, step) for step in plan.steps if not step.task_id}
        self.look_up(wanted.values())
        for step, task_id in wanted.items():
            step.task_id = _unused(task_id, partial(self._is_taken, looked_up=task_id))
            self._taken.add(step.task_id.casefold())
            if plan.keeps_ids and step.named:
                message = "other tasks on the board have these ids, so {}"
                plan.warn_of(f"{step.key} is {step.task_id}", step.location, message)

    def _is_taken(self, task_id: str, looked_up: str) -> bool:
        if task_id != looked_up:
            self.look_up([task_id])
        return task_id.casefold() in self._taken


def group_id(plan: Plan, group: str) -> str:
    """The parent id of the steps in a group that is no task itself."""
    return group if plan.keeps_ids else f"{plan.name}-{_slug(group) or digest(group)[:8]}"


def _made_id(plan: Plan, step: Step) -> str:
    ending = _slug(step.key) if step.named else digest([step.key, step.origin.digest])[:8]
    return f"{plan.name}-{ending}"


def _is_copy(plan: Plan, new: list[Origin], old: list[Origin], home: Path) -> bool | None:
    """Whether a file continues a plan that was imported from another path. None if it may.

    It does if steps were only added, or only removed. Likeness never decides: it only leads to a
    question, since a wrong answer would skip new work or repeat old work.
    """
    if plan.from_tool and plan.stable_ids:  # Each export of a tracker is saved under a new name.
        titles = {o.step: o.title_digest for o in old if not o.step.startswith(GENERATED)}
        if agree := {titles[o.step] == o.title_digest for o in new if o.step in titles}:
            return None if len(agree) > 1 else agree.pop()
    elif plan.keeps_ids and _nested(*({(o.step, o.digest) for o in each} for each in (new, old))):
        return True
    homes = {origin.home for origin in old}
    has_moved = not any(map(os.path.exists, homes))
    is_namesake = any(_label(Path(each)) == _label(home) for each in homes)
    if not (has_moved or is_namesake or plan.from_tool):
        return False
    now, before = ({origin.title_digest for origin in each} for each in (new, old))
    if _nested(now, before):
        return True
    return None if 2 * len(now & before) > min(len(now), len(before)) else False


def _nested(one: Set[Hashable], other: Set[Hashable]) -> bool:
    return one <= other or other <= one


def _pair(plan: Plan, steps: list[Step]) -> None:
    """Give steps their earlier tasks, surest evidence first, so no new step takes another's."""
    counts = Counter(step.origin.title_digest for step in steps)
    old_counts = Counter(each.origin.title_digest for each in plan.earlier)

    def by_key(origin: Origin) -> Hashable:
        # A key that was generated, from the title and a count, is no evidence.
        return None if origin.step.startswith(GENERATED) and not plan.is_data_set else origin.step

    def by_unique_title(origin: Origin) -> Hashable:
        is_unique = counts[origin.title_digest] == old_counts[origin.title_digest] == 1
        return (origin.file, origin.title_digest) if is_unique else None

    def by_repeated_title(origin: Origin) -> Hashable:
        in_turn = plan.stable_ids or counts[origin.title_digest] == old_counts[origin.title_digest]
        return (origin.file, origin.title_digest) if in_turn and not plan.is_plain_list else None

    def pair_by(sign: Callable[[Origin], Hashable]) -> None:
        alike = defaultdict(list)
        for each in reversed(unpaired.values()):
            alike[sign(each.origin)].append(each)
        alike.pop(None, None)
        for step in steps if alike else ():
            if step.is_new and (found := alike.get(sign(step.origin))):
                step.task_id, step.imported_as, step.task_status, *_ = found.pop()
                del unpaired[step.task_id]

    unpaired = {each.task_id: each for each in plan.earlier}
    if plan.stable_ids:  # Another id is other work, however alike.
        pair_by(by_key)
        unpaired = {task_id: each for task_id, each in unpaired.items() if not by_key(each.origin)}
    pair_by(lambda origin: (origin.step, origin.digest))
    pair_by(lambda origin: (origin.file, origin.digest))
    pair_by(by_unique_title)
    pair_by(by_key)
    pair_by(by_repeated_title)
    # An open step under the id of an ended task may be that task reworded, or other work.
    for step in () if plan.stable_ids else steps:
        is_retitled = step.imported_as and step.imported_as.title_digest != step.origin.title_digest
        if is_retitled and not step.is_finished and step.task_status in (*ENDED, None):
            step.displaces = step.task_id
            step.task_id, step.imported_as, step.task_status = "", None, None


def _origin(step: Step, home: Path, shared_home: Path) -> Origin:
    description, fields = step.identity or (step.description, step.fields)
    try:
        content = digest([description, step.needs, fields])
    except (TypeError, ValueError, RecursionError):  # Reported when its task is built.
        content = ""
    title = description.partition("\n")[0].casefold()
    file = step.location.path.name if step.location.path.name != home.name else ""
    title_digest = digest(title) if title else content
    return Origin("", str(shared_home), file, step.key, title_digest, content)


def _origin_of(task: Task) -> Origin | None:
    return _stored_origin(getattr(task, ORIGIN_FIELD, None))


def _stored_origin(fields: Any) -> Origin | None:
    values = [fields.get(name) for name in Origin._fields] if isinstance(fields, dict) else [None]
    return Origin._make(values) if all(isinstance(value, str) for value in values) else None


def _label(home: Path) -> str:
    """What people would call the plan: `auth` for specs/auth/tasks.md."""
    names = (_slug(name).lower()[:32].rstrip(".-") for name in (home.stem, *home.parts[-2:0:-1]))
    return next((name for name in names if name and name not in _GENERIC_NAMES), "plan")


def _slug(text: str) -> str:
    return re.sub(r"[^\w.]+", "-", text).encode()[:80].decode(errors="ignore").strip(".-")


def _unused(name: str, is_used: Callable[[str], bool]) -> str:
    candidates = (f"{name}_{number}" if number > 1 else name for number in count(1))
    return next(each for each in candidates if not is_used(each))
