"""Who is working a board now: where, on what, and at what cost."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from swarm._storage import Store, View, presence

CALLER = "(caller)"  # the agent id of a run that only waits for a map, and is no worker

_SAMPLE_SECONDS = 0.1


@dataclass(frozen=True, kw_only=True)
class WorkerInfo:
    """A live run: a worker, or anything else that holds a presence lock.

    `cpu_percent` (100 is one core) and `memory_bytes` (resident) cover the processes that it has
    started too. They are None for a process that cannot be seen from here, as on another host.
    """

    run_id: str
    agent_id: str
    host: str
    pid: int
    started_at: float
    task_ids: list[str]
    cpu_percent: float | None
    memory_bytes: int | None


def workers(store: Store) -> list[WorkerInfo]:
    """The live workers, oldest first. It takes 0.1 s to sample CPU use if any is on this host."""
    runs = _alive(store)
    if not runs:
        return []
    held = store.read(_holdings)
    usage = _usage({run["pid"] for run in runs if _is_here(run)})
    found = []
    for run in sorted(runs, key=lambda run: run["started_at"]):
        cpu, memory = usage.get(run["pid"] if _is_here(run) else 0, (None, None))
        facts = {name: run[name] for name in _FACTS}
        task_ids = held.get(run["run_id"], [])
        found.append(WorkerInfo(**facts, task_ids=task_ids, cpu_percent=cpu, memory_bytes=memory))
    return found


def count(store: Store) -> int:
    return len(_alive(store))


def any_alive(store: Store) -> bool:
    """Whether `workers` would list any. It does not wait to sample their CPU."""
    return bool(_alive(store))


def resting(store: Store) -> list[dict[str, Any]]:
    """The workers that claim nothing for now: `agent_id`, `run_id`, the `reason`, and `until`,
    which is None where the rest lasts until someone acts."""
    return [
        {"agent_id": run["agent_id"], "run_id": run["run_id"]}
        | {"reason": str(rest.get("reason")), "until": rest.get("until")}
        for run in _alive(store)
        if isinstance(rest := run.get("resting"), dict)
    ]


def _alive(store: Store) -> list[dict[str, Any]]:
    with store.faults():
        runs = [run for run in presence.runs(store.directory) if _is_whole(run)]
    # A model's reply holds a presence lock too, inside its worker or a chat.
    return [run for run in runs if "execution_id" not in run and run["agent_id"] != CALLER]


_FACTS = {"run_id": str, "agent_id": str, "host": str, "pid": int, "started_at": float}


def _is_whole(run: dict[str, Any]) -> bool:
    return all(isinstance(run.get(name), kind) for name, kind in _FACTS.items())


def _is_here(run: dict[str, Any]) -> bool:
    return (run["host"], run.get("pid_space")) == (os.uname().nodename, presence.pid_space())


def _holdings(view: View) -> dict[str | None, list[str]]:
    held: dict[str | None, list[str]] = {}
    for task in view.running():
        held.setdefault(task.run_id, []).append(task.task_id)
    return held


def _usage(pids: set[int]) -> dict[int, tuple[float, int]]:
    import psutil

    trees = {}
    for pid in pids:
        with suppress(psutil.Error):
            head = psutil.Process(pid)
            trees[pid] = [head, *head.children(recursive=True)]

    def sample(tree: list[psutil.Process]) -> tuple[float, int]:
        cpu, memory = 0.0, 0
        for process in tree:
            with suppress(psutil.Error):
                cpu += process.cpu_percent()  # since its previous call
                memory += process.memory_info().rss
        return round(cpu, 1), memory

    for tree in trees.values():
        sample(tree)
    if trees:
        time.sleep(_SAMPLE_SECONDS)
    return {pid: sample(tree) for pid, tree in trees.items()}
