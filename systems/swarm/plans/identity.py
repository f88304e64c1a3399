"""Decides which steps of a plan are already on the board, and gives the others their ids.

Every imported task carries its Origin, so an export takes the knowledge along, and the ledger
keeps it once the task is pruned. Neither a plan's path nor a step's number can be trusted alone:
plans are moved and overwritten, and steps are renumbered.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from swarm.plans.form import MADE_UP, Plan, Step, some_of
from swarm.plans.ledger import Ledger, Origin, origin_of
from swarm.plans.sources import Source, shared_home
from swarm.task import DEFAULT_TYPE, ENDED, Task

_SAYS_NOTHING = frozenset(["tasks", "plan", "todo", "phases", "planning", "trellis", "specs"])


class Known(NamedTuple):
    """What is remembered of a task that is on the board, or was until it was pruned."""

    task_id: str
    ended: bool
    parent_id: str | None
    gist: int
    origin: Origin | None
    pruned: bool = False


@dataclass(slots=True)
class Naming:
    name: str
    ids: dict[str, str]
    """The task id of every step, by key."""
    new: dict[str, Origin]
    """The steps that the board lacks."""
    earlier: dict[str, str]
    """The ids of this plan's other tasks on the board, by their keys and those of their groups."""
    pruned: set[str] = field(default_factory=set)
    """The steps whose tasks have ended and gone. Their ids may be other tasks' by now."""

    def group_id(self, group: str) -> str:
        return f"{self.name}-{_slug(group)}"


class Register:
    """The tasks on a board, and the ids and plan names that are in use."""

    def __init__(self, ledger: Ledger, tasks: Iterable[Task]) -> None:
        self._tasks: dict[str, Known] = {}
        self._plans: dict[str, list[tuple[Origin, Known]]] = defaultdict(list)
        for task in tasks:
            gist = hash((task.task_type, task.description))
            known = Known(task.task_id, task.status in ENDED, task.parent_id, gist, origin_of(task))
            self._tasks[task.task_id] = known
            if known.origin:
                self._plans[known.origin.plan].append((known.origin, known))
        for task_id, origin in ledger.entries:
            if task_id not in self._tasks or self._tasks[task_id].origin != origin:
                gone = Known(task_id, True, None, 0, origin, pruned=True)
                self._plans[origin.plan].append((origin, gone))
        self._used_ids = {task_id.casefold() for task_id in self._tasks}
        self.parents = {known.parent_id for known in self._tasks.values()}
        self._used_names = set(self._plans)

    def __contains__(self, task_id: str) -> bool:
        return task_id in self._tasks

    def has_ended(self, task_id: str) -> bool:
        return self._tasks[task_id].ended

    def name_steps(self, source: Source) -> Naming:
        """Match the plan's steps to tasks, reserve ids for the rest, and warn of differences."""
        plan, home = source.plan, shared_home(source.home)
        origins = [_origin(step, source.home, str(home)) for step in plan.steps]
        name = self._recognise(plan, origins, home) or _unused(_label(home), self._used_names)
        before = self._plans.pop(name, [])
        matches = _match(origins, before)
        naming = Naming(name, {}, {}, {})
        for step in plan.steps:
            if step.exported and step.key in matches and matches[step.key].pruned:
                del matches[step.key]  # To restore what has gone is what an export is for.
            if known := matches.get(step.key) or self._posted_otherwise(step, plan):
                naming.ids[step.key] = known.task_id
                if known.pruned:
                    naming.pruned.add(step.key)
        self._used_ids.update(known.task_id.casefold() for _, known in before)
        self._assign_ids(plan, origins, naming)
        for origin, known in before:
            if not known.pruned:
                group = (known.parent_id or "").removeprefix(f"{name}-")
                naming.earlier |= {group: known.task_id, origin.step: known.task_id}
        _report_changes(plan, origins, before, matches)
        return naming

    def _recognise(self, plan: Plan, origins: list[Origin], home: Path) -> str | None:
        """The name under which this plan was imported before, if it was."""
        titles = {origin.title_digest for origin in origins}
        digests = {(origin.step, origin.digest) for origin in origins}
        files = {origin.step: origin.file for origin in origins}
        candidates = []
        for name, tasks in self._plans.items():
            old = [origin for origin, _ in tasks]
            homes = {origin.home for origin in old}
            old_titles = {origin.title_digest for origin in old}
            shared = len(titles & old_titles)
            if str(home) in homes:
                # Steps of the same numbers, and not one title alike: another plan took its place.
                reused = [origin for origin in old if origin.step in files]
                same = shared > 0 or (
                    len(reused) < 2 and all(o.file == files[o.step] for o in reused)
                )
            else:
                alike = 2 * shared > min(len(titles), len(old_titles))
                moved = not any(map(os.path.exists, homes))
                copied = any(_label(Path(each)) == _label(home) for each in homes)
                if plan.native:
                    old_digests = {(origin.step, origin.digest) for origin in old}
                    copied = old_digests <= digests or digests <= old_digests
                same = alike and (moved or copied)
            if same:
                candidates.append((str(home) in homes, shared, name))
        return max(candidates)[-1] if candidates else None

    def _posted_otherwise(self, step: Step, plan: Plan) -> Known | None:
        """The task that a row of our own form stands for, though no import of this plan made it."""
        known = self._tasks.get(step.key) if plan.native and step.named else None
        if known is None:
            return None
        alike = known.gist == hash((step.fields.get("task_type", DEFAULT_TYPE), step.description))
        if step.exported and not alike:
            plan.warn(step.place, f"{step.key} differs on the board, and stays as it is there")
        return known if step.exported or (alike and known.origin is None) else None

    def _assign_ids(self, plan: Plan, origins: list[Origin], naming: Naming) -> None:
        new = [
            (step, origin._replace(plan=naming.name))
            for step, origin in zip(plan.steps, origins, strict=True)
            if step.key not in naming.ids
        ]
        naming.new = {step.key: origin for step, origin in new}
        own_ids = [step for step, _ in new if plan.native and step.named]
        taken = [step for step in own_ids if step.key.casefold() in self._used_ids]
        for step in own_ids:
            if step.exported or step.key.casefold() not in self._used_ids:
                naming.ids[step.key] = step.key
                self._used_ids.add(step.key.casefold())
        for step, origin in new:
            if step.key not in naming.ids:
                ending = _slug(step.key) if step.named else _digest([step.key, origin.digest])[:8]
                naming.ids[step.key] = _unused(f"{naming.name}-{ending}", self._used_ids)
        if taken := [step for step in taken if not step.exported]:
            renamed = some_of((f"{s.key} is {naming.ids[s.key]}" for s in taken), len(taken))
            plan.warn(taken[0].place, f"other tasks on the board have these ids, so {renamed}")


def _match(origins: list[Origin], before: list[tuple[Origin, Known]]) -> dict[str, Known]:
    """Pair steps with tasks, surest evidence first: so an inserted step takes no other's place."""
    counts = Counter(origin.title_digest for origin in origins)
    old_counts = Counter(origin.title_digest for origin, _ in before)

    def by_unique_title(origin: Origin) -> Hashable:
        unique = counts[origin.title_digest] == old_counts[origin.title_digest] == 1
        return (origin.file, origin.title_digest) if unique else None

    signs: tuple[Callable[[Origin], Hashable], ...] = (
        lambda origin: (origin.step, origin.digest),
        lambda origin: (origin.file, origin.digest),
        by_unique_title,
        # A key that was made up, from the title and a count, is no evidence.
        lambda origin: None if origin.step.startswith(MADE_UP) else origin.step,
    )
    matches: dict[str, Known] = {}
    for sign in signs:
        waiting: dict[Hashable, list[Known]] = defaultdict(list)
        for origin, known in reversed(before):
            waiting[sign(origin)].append(known)
        waiting.pop(None, None)
        for origin in origins:
            if tasks := waiting.get(sign(origin)):
                matches[origin.step] = tasks.pop()
        matched = {known.task_id for known in matches.values()}
        origins = [origin for origin in origins if origin.step not in matches]
        before = [(origin, known) for origin, known in before if known.task_id not in matched]
    return matches


def _report_changes(
    plan: Plan, origins: list[Origin], before: list[tuple[Origin, Known]], matches: dict[str, Known]
) -> None:
    edited, finished, retitled = [], [], []
    for step, origin in zip(plan.steps, origins, strict=True):
        known = matches.get(step.key)
        if known is None or known.origin is None:
            continue
        if known.ended:
            if known.pruned and known.origin.title_digest != origin.title_digest:
                retitled.append((step.place, known.task_id))
        elif step.is_finished:
            finished.append((step.place, known.task_id))
        elif known.origin.digest != origin.digest:
            edited.append((step.place, known.task_id))
    matched = {known.task_id for known in matches.values()}
    places = {origin.file: step.place for step, origin in zip(plan.steps, origins, strict=True)}
    removed = [
        (places[origin.file]._replace(line=1), known.task_id)
        for origin, known in before
        if origin.file in places and known.task_id not in matched and not known.ended
    ]
    left = "but left unchanged on the board"
    for tasks, change in (
        (edited, f"edited in the plan, {left}"),
        (finished, f"finished in the plan, {left}"),
        (removed, f"no longer in the plan, {left}"),
        (retitled, "retitled in the plan, but already ended and pruned, so not added again"),
    ):
        if tasks:
            names = some_of((task_id for _, task_id in tasks), len(tasks))
            plan.warn(tasks[0][0], f"{change}: {names}")


def _origin(step: Step, home: Path, shared: str) -> Origin:
    digest = _digest([step.description, step.needs, step.fields])
    title = _digest(step.title.casefold()) if step.title else digest
    file = step.place.path.name if step.place.path.name != home.name else ""
    return Origin("", shared, file, step.key, title, digest)


def _digest(value: object) -> str:
    return hashlib.blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=6).hexdigest()


def _label(home: Path) -> str:
    """What people would call the plan: `auth` for specs/auth/tasks.md."""
    names = (_slug(name).lower()[:32].rstrip(".-") for name in (home.stem, *home.parts[-2:0:-1]))
    return next((name for name in names if name and name not in _SAYS_NOTHING), "plan")


def _slug(text: str) -> str:
    slug = re.sub(r"[^\w.]+", "-", text).encode()[:80].decode(errors="ignore")
    return slug.strip(".-")


def _unused(name: str, used: set[str]) -> str:
    candidate, number = name, 1
    while candidate.casefold() in used:
        number += 1
        candidate = f"{name}_{number}"
    used.add(candidate.casefold())
    return candidate
