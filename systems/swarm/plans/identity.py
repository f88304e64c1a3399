"""Decides which steps of a plan are already on the board, and gives the others their ids.

A plan is known by its name, and a step by its exact title or its id. Every imported task carries
that as its Origin, so an export takes it along, and the import log keeps it once it is pruned.
"""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Set
from dataclasses import dataclass, field
from pathlib import Path

from swarm._checkouts import in_main_worktree
from swarm.errors import InvalidInput
from swarm.plans.known_tasks import BoardLookup, KnownTask, Origin
from swarm.plans.model import GENERATED, Plan, Step, digest, file_error, some_of
from swarm.task import DEFAULT_TYPE, WAITING

_GENERIC_NAMES = frozenset(["tasks", "plan", "todo", "phases", "planning", "trellis", "specs"])


@dataclass(slots=True)
class Naming:
    """How a plan's steps, by key, relate to the board."""

    name: str
    origins: dict[str, Origin]
    earlier_tasks: list[KnownTask]
    """The tasks of earlier imports of this plan."""
    matches: dict[str, KnownTask]
    """The task that each step already has."""
    ids: dict[str, str] = field(default_factory=dict)
    new: set[str] = field(default_factory=set)
    pruned: set[str] = field(default_factory=set)
    """The steps whose tasks have ended and gone. Their ids may be other tasks' by now."""
    earlier_ids: dict[str, str] = field(default_factory=dict)
    """The ids of the earlier tasks on the board, by their keys and those of their groups."""

    def group_id(self, group: str) -> str:
        return f"{self.name}-{_slug(group) or digest(group)[:8]}"


class PlanNamer:
    """Names the plans of one import in turn. No two get the same name, or the same ids."""

    def __init__(self, board: BoardLookup, plans: list[Plan], name: str | None) -> None:
        if name is not None and not (isinstance(name, str) and name and name == _slug(name)):
            raise InvalidInput(f"a plan's name has letters, digits and dashes, unlike {name!r:.80}")
        if name is not None and len(plans) > 1:
            raise InvalidInput("a name is for one plan, and this folder has several; give its file")
        self.board = board
        self._given_name = name and name.lower()
        self._unmatched = dict(board.plans)  # the earlier plans that none has been taken for yet
        self._used_names = set(board.plans)

    def name_steps(self, plan: Plan, *, update: bool) -> Naming:
        """Match the plan's steps to tasks, and reserve ids for the rest."""
        home = in_main_worktree(plan.home)
        origins = [_origin(step, plan.home, str(home)) for step in plan.steps]
        name = self._given_name or self._earlier_name(plan, origins, home, update=update)
        name = name or _unused(_label(home), lambda name: name.casefold() in self._used_names)
        self._used_names.add(name.casefold())
        before = self.board.tasks_of(name) if self._unmatched.pop(name, None) else []
        if origins and not os.path.isdir(plan.home):  # One file, by whatever link it was reached.
            before = [(origin._replace(file=origins[0].file), known) for origin, known in before]
        matches = _match(plan, origins, before)
        by_key = {origin.step: origin._replace(plan=name) for origin in origins}
        naming = Naming(name, by_key, [known for _, known in before], matches)
        namesakes = self.board.tasks(s.key for s in plan.steps if plan.keeps_ids and s.named)
        for step in plan.steps:
            if step.exported and step.key in matches and matches[step.key].pruned:
                # An export exists to restore tasks, so pruned ones are posted again.
                del matches[step.key]
            if match := matches.get(step.key) or _posted_without_import(step, plan, namesakes):
                matches[step.key], naming.ids[step.key] = match, match.task_id
                if match.pruned:
                    naming.pruned.add(step.key)
        for _, known in before:
            self.board.reserve(known.task_id)
        self._assign_ids(plan, naming)
        for origin, known in before:
            if not known.pruned:
                group = (known.parent_id or "").removeprefix(f"{name}-")
                naming.earlier_ids |= {group: known.task_id, origin.step: known.task_id}
        return naming

    def _earlier_name(
        self, plan: Plan, origins: list[Origin], home: Path, *, update: bool
    ) -> str | None:
        """The name under which this plan was imported before. Raises PlanError in doubt."""
        titles = {origin.title_digest for origin in origins}
        old = {name: list(by_id.values()) for name, by_id in self._unmatched.items()}
        shared = {name: len(titles & {o.title_digest for o in old[name]}) for name in old}
        here = [name for name in old if any(origin.home == str(home) for origin in old[name])]
        same = [n for n in here if shared[n] or not self._is_replaced(n, plan, origins, update)]
        copies = {
            name: _is_copy(plan, origins, old[name], home)
            for name in old
            if shared[name] and not same
        }
        same = same or [name for name, is_copy in copies.items() if is_copy]
        most = max((shared[name] for name in same), default=0)
        likeliest = [name for name in same if shared[name] == most]
        if len(likeliest) == 1 or (likeliest and not most):
            return likeliest[-1]
        if doubtful := likeliest or [name for name, is_copy in copies.items() if is_copy is None]:
            name = doubtful[0]
            raise file_error(
                plan.home,
                f"it shares {shared[name]:,} of its titles with the plan {name!r}, from "
                f"{old[name][0].home}; add --name {name} if it is that plan, or else a new name",
            )
        if here and plan.steps:
            plan.warn(plan.steps[0].location, "no title is as it was, so this is another plan")
        return None

    def _is_replaced(self, name: str, plan: Plan, origins: list[Origin], update: bool) -> bool:
        """Whether a file that has none of its old titles gives the old ids to other work."""
        # An update may change every title, unless that could hide new work behind old ids.
        if update and (
            plan.stable_ids or all(task.status in WAITING for _, task in self.board.tasks_of(name))
        ):
            return False
        files = {origin.step: origin.file for origin in origins}
        reused = [origin for origin in self._unmatched[name].values() if origin.step in files]
        return len(reused) > 1 or any(origin.file != files[origin.step] for origin in reused)

    def _assign_ids(self, plan: Plan, naming: Naming) -> None:
        board = self.board
        new = [step for step in plan.steps if step.key not in naming.ids]
        naming.new = {step.key for step in new}
        own_ids = [step for step in new if plan.keeps_ids and step.named]
        board.look_up_ids(step.key for step in own_ids)
        taken = [step for step in own_ids if board.is_used(step.key)]
        for step in own_ids:
            if step.exported or not board.is_used(step.key):
                naming.ids[step.key] = step.key
                board.reserve(step.key)
        wanted = {step.key: _made_id(step, naming) for step in new if step.key not in naming.ids}
        board.look_up_ids(wanted.values())
        for key, task_id in wanted.items():
            naming.ids[key] = _unused(task_id, board.is_used)
            board.reserve(naming.ids[key])
        if taken := [step for step in taken if not step.exported]:
            renamed = some_of([f"{step.key} is {naming.ids[step.key]}" for step in taken])
            plan.warn(taken[0].location, f"other tasks on the board have these ids, so {renamed}")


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


def _made_id(step: Step, naming: Naming) -> str:
    origin = naming.origins[step.key]
    ending = _slug(step.key) if step.named else digest([step.key, origin.digest])[:8]
    return f"{naming.name}-{ending}"


def _posted_without_import(step: Step, plan: Plan, tasks: dict[str, KnownTask]) -> KnownTask | None:
    """The task on the board that has this row's id, though no import of this plan posted it."""
    known = tasks.get(step.key)
    if known is None:
        return None
    alike = known.content_hash == hash(
        (step.fields.get("task_type", DEFAULT_TYPE), step.description)
    )
    if step.exported and not alike:
        plan.warn(step.location, f"{step.key} differs on the board, and stays as it is there")
    return known if step.exported or (alike and known.origin is None) else None


def _match(
    plan: Plan, origins: list[Origin], before: list[tuple[Origin, KnownTask]]
) -> dict[str, KnownTask]:
    """Pair steps with tasks, surest evidence first, so an inserted step takes no other's place."""
    counts = Counter(origin.title_digest for origin in origins)
    old_counts = Counter(origin.title_digest for origin, _ in before)

    def by_key(origin: Origin) -> Hashable:
        # A key that was generated, from the title and a count, is no evidence.
        return None if origin.step.startswith(GENERATED) and not plan.is_data_set else origin.step

    def by_unique_title(origin: Origin) -> Hashable:
        unique = counts[origin.title_digest] == old_counts[origin.title_digest] == 1
        return (origin.file, origin.title_digest) if unique else None

    def by_repeated_title(origin: Origin) -> Hashable:
        as_many = counts[origin.title_digest] == old_counts[origin.title_digest]
        in_turn = plan.stable_ids or as_many
        return (origin.file, origin.title_digest) if in_turn and not plan.is_plain_list else None

    matches: dict[str, KnownTask] = {}
    if plan.stable_ids:  # Another id is other work, however alike.
        with_ids = {origin.step: known for origin, known in before if by_key(origin)}
        matches = {each.step: with_ids[each.step] for each in origins if each.step in with_ids}
        before = [(origin, known) for origin, known in before if not by_key(origin)]
    signs: tuple[Callable[[Origin], Hashable], ...] = (
        lambda origin: (origin.step, origin.digest),
        lambda origin: (origin.file, origin.digest),
        by_unique_title,
        by_key,
        by_repeated_title,
    )
    for sign in signs:
        matched = {known.task_id for known in matches.values()}
        unmatched: dict[Hashable, list[KnownTask]] = defaultdict(list)
        for origin, known in reversed(before):
            if known.task_id not in matched:
                unmatched[sign(origin)].append(known)
        unmatched.pop(None, None)
        for origin in origins if unmatched else ():
            if origin.step not in matches and (tasks := unmatched.get(sign(origin))):
                matches[origin.step] = tasks.pop()
    return matches


def _origin(step: Step, home: Path, shared_home: str) -> Origin:
    description, fields = step.identity or (step.description, step.fields)
    try:
        content = digest([description, step.needs, fields])
    except (TypeError, ValueError, RecursionError):
        # It is not JSON data, which is reported when its task is built.
        content = ""
    title = description.partition("\n")[0].casefold()
    file = step.location.path.name if step.location.path.name != home.name else ""
    return Origin("", shared_home, file, step.key, digest(title) if title else content, content)


def _label(home: Path) -> str:
    """What people would call the plan: `auth` for specs/auth/tasks.md."""
    names = (_slug(name).lower()[:32].rstrip(".-") for name in (home.stem, *home.parts[-2:0:-1]))
    return next((name for name in names if name and name not in _GENERIC_NAMES), "plan")


def _slug(text: str) -> str:
    slug = re.sub(r"[^\w.]+", "-", text).encode()[:80].decode(errors="ignore")
    return slug.strip(".-")


def _unused(name: str, is_used: Callable[[str], bool]) -> str:
    candidate, number = name, 1
    while is_used(candidate):
        number += 1
        candidate = f"{name}_{number}"
    return candidate
