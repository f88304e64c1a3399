"""Who is working a board now: where, on what, and at what cost."""

import os
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from swarm._storage import Store, presence

CALLER = "(caller)"  # the agent id of a run that only waits for a map, and is no worker
_SAMPLE_SECONDS = 0.1
_FACTS = {"run_id": str, "agent_id": str, "host": str, "pid": int, "started_at": float}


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


def alive(store: Store) -> list[dict[str, Any]]:
    """What each live worker says of itself in its presence file."""
    with store.faults():
        return [
            run
            for run in presence.runs(store.directory)
            if all(isinstance(run.get(name), kind) for name, kind in _FACTS.items())
            # A model's reply holds a presence lock too, inside its worker or a chat.
            and "execution_id" not in run
            and run["agent_id"] != CALLER
        ]


def workers(store: Store) -> list[WorkerInfo]:
    """The live workers, oldest first. It takes 0.1 s to sample CPU use if any is on this host."""
    runs, found = sorted(alive(store), key=lambda run: run["started_at"]), []
    held = defaultdict(list)
    for task in store.read(lambda view: list(view.running())) if runs else ():
        held[task.run_id].append(task.task_id)
    here = os.uname().nodename, presence.pid_space()
    usage = _usage({r["run_id"]: r["pid"] for r in runs if (r["host"], r.get("pid_space")) == here})
    for run in runs:
        cpu, memory = usage.get(run["run_id"], (None, None))
        facts = {name: run[name] for name in _FACTS}
        task_ids = held[run["run_id"]]
        found.append(WorkerInfo(**facts, task_ids=task_ids, cpu_percent=cpu, memory_bytes=memory))
    return found


def resting(store: Store) -> list[dict[str, Any]]:
    """The workers that claim nothing for now. `until` is None if that lasts until someone acts."""
    return [
        {"agent_id": run["agent_id"], "run_id": run["run_id"]}
        | {"reason": str(rest.get("reason")), "until": rest.get("until")}
        for run in alive(store)
        if isinstance(rest := run.get("resting"), dict)
    ]


def _usage(pids: dict[str, int]) -> dict[str, tuple[float, int]]:
    import psutil

    trees = {}
    for run_id, pid in pids.items():
        with suppress(psutil.Error):
            head = psutil.Process(pid)
            trees[run_id] = [head, *head.children(recursive=True)]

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
    return {run_id: sample(tree) for run_id, tree in trees.items()}
