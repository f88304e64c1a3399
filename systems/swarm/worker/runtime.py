"""The public Worker."""

import logging
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from inspect import signature
from itertools import count
from typing import Any

from swarm._execution.handlers import Handler
from swarm._util.validation import Duration, check_count, check_name, names, to_seconds
from swarm.errors import InvalidInput, InvalidState
from swarm.task_board import TaskBoard, store_of
from swarm.worker import channel
from swarm.worker.console import Console
from swarm.worker.log_records import OUR_LOGGERS, LoggingCopy, all_loggers
from swarm.worker.programs.relay import Relay
from swarm.worker.runner.forked import Inheritance
from swarm.worker.settings import Importer, NotTransferred, Routes, Settings, StartMethod
from swarm.worker.supervisor.loop import StopRequest, supervise

_GRACE, _AGENT_TIMEOUT = 2.0, 3600.0
_PRESET_GRACE = 60.0  # for an agent that has held its task to end, and to report what it used
_ordinals = count()
_log = logging.getLogger("swarm.worker")


class Worker:
    """Runs a board's tasks in supervised processes. `python -m swarm.worker` is one of these.

    Any callable can be a handler, closures too. What it changes in memory stays in its own process.
    A task may run more than once, and one result is accepted.

    Args:
        board: Its `claim_timeout` and `durability` are the worker's.
        handlers: From task type to a function, plain or async, that returns JSON data, or to a
            function's name, as "module:function".
        agent_id: The name on its claims; by default the host's name and the process id.
        program: A command line to run for each task that has no handler.
        preset: In place of `program`, a coding agent: "claude", "codex", "gemini" or a TOML
            file. It implies `prompt` and `worktree`.
        arguments: More arguments for the preset's command, or the program.
        outage_after: Rest, and give the attempts back, once the program has failed for one cause
            on this many tasks in a row. 0 is never.
        run_commands: Whether to run the `argv` that a task carries.
        worktree: Land the work of tasks' own commands too, as that of `program` does by itself.
        review: Have each program's verified work wait for approval. It implies `worktree`.
        prompt: Give programs their task as text for a coding agent, in place of JSON.
        later: If given, a program's exit code 75 releases its task for this many seconds, at no
            cost in attempts, and the worker claims nothing for as long.
        types: The task types to claim: by default the handlers', or all if it runs programs.
        labels: Claim only tasks with all of these.
        processes: How many processes run handlers.
        concurrency: How many tasks each of those runs at once, as coroutines or threads.
        batch: The most tasks claimed at once for each that can run. Only quick tasks are batched.
        timeout: Seconds allowed to a task that has no `timeout` of its own. With `prompt`, the
            default is an hour.
        grace: Seconds between telling a handler to stop and killing its process: by default 2,
            and 60 with a `preset`.
        max_memory: Resident bytes allowed to each process, with those that it starts.
        max_tasks_per_process: Replace each process after this many tasks, to contain a leak.
        start_method: With "spawn", each process starts fresh, and imports or unpickles the
            handlers. With "fork" it is a copy of this one. The default is "spawn", unless a handler
            uses something that cannot be pickled.
    """

    def __init__(
        self,
        board: TaskBoard,
        handlers: Mapping[str, Callable[..., Any] | str] | None = None,
        *,
        agent_id: str | None = None,
        program: str | Sequence[str] | None = None,
        preset: str | os.PathLike[str] | None = None,
        arguments: Sequence[str] = (),
        outage_after: int = 3,
        run_commands: bool = False,
        worktree: bool = False,
        review: bool = False,
        prompt: bool = False,
        later: Duration | None = None,
        types: str | Iterable[str] | None = None,
        labels: str | Iterable[str] = (),
        processes: int = 1,
        concurrency: int = 1,
        batch: int = 128,
        timeout: Duration | None = None,
        grace: Duration | None = None,
        max_memory: int | None = None,
        max_tasks_per_process: int | None = None,
        start_method: StartMethod | None = None,
        _importers: Sequence[Importer] = (),
        _owns_process: bool = False,
        _relay: Relay | None = None,
    ) -> None:
        store_of(board)  # refuses anything but a board
        own = None
        if program is not None or preset is not None or arguments:
            from swarm.worker.programs.handler import ExecProgram

            own = ExecProgram(program, preset, arguments, prompt)
        if own and own.is_agent:
            batch, timeout = 1, _AGENT_TIMEOUT if timeout is None else timeout
        if grace is None:
            grace = _GRACE if preset is None else _PRESET_GRACE
        if agent_id is None:
            prefix = f"{own.preset.name}-" if own and own.preset else ""
            agent_id = f"{prefix}{os.uname().nodename}-{os.getpid()}"
        self.board, self.agent_id = board, check_name(agent_id, "an agent id")
        asked = None if types is None else [check_name(t, "a task type") for t in names(types)]
        if asked == []:
            raise InvalidInput("types is empty, so nothing could be claimed; leave it out")
        routes = Routes.of(handlers, _importers)
        if own or run_commands:
            from swarm.worker.programs.handler import ProgramHandler

            programs = ProgramHandler(
                program=own,
                run_commands=run_commands,
                relay=_relay or Relay(),
                worktree=worktree or review or preset is not None,
                review=review,
                later=None if later is None else to_seconds(later, "later", zero=False),
            )
            programs.check(board)
            handler = Handler(programs, "*")
            routes = replace(
                routes,
                program=handler if own else None,
                commands=handler if run_commands else None,
                commands_land=worktree or review,
            )
        elif worktree or review or prompt or later is not None:
            raise InvalidInput(
                "worktree, review, prompt and later are for programs; name one, as with --exec"
            )
        if start_method not in (None, "fork", "spawn"):
            raise InvalidInput(f'start_method must be "fork" or "spawn", not {start_method!r:.80}')
        if start_method == "fork" or not routes.importers:
            routes = routes.imported(board)
            routes.types_to_claim(asked)
        self._settings = Settings(
            agent_id=self.agent_id,
            routes=routes,
            types=asked,
            labels=names(labels),
            program=own,
            outage_after=check_count(outage_after, "outage_after", 0),
            processes=_count(processes, "processes", most=1024),
            concurrency=_count(concurrency, "concurrency", most=10_000),
            batch=_count(batch, "batch", most=10_000),
            timeout=None if timeout is None else to_seconds(timeout, "timeout", zero=False),
            grace=to_seconds(grace, "grace"),
            max_memory=_limit(max_memory, "max_memory"),
            max_tasks_per_process=_limit(max_tasks_per_process, "max_tasks_per_process"),
            start_method=start_method,
            owns_process=_owns_process,
        )
        self._stop = StopRequest()
        self._running = threading.Lock()
        self._interrupted = False

    @property
    def interrupted(self) -> bool:
        """Whether SIGINT or SIGTERM stopped the latest `run`, which may then have left work."""
        return self._interrupted

    def run(self, *, drain: bool = False, max_tasks: int | None = None) -> int:
        """Work until stopped, and return how many tasks were run.

        With `drain`, also return once nothing that it could run is left or held by another. In the
        main thread, a first SIGTERM or SIGINT acts as `stop()`, and a second as `stop(now=True)`;
        `interrupted` then says so. If a handler raises StopWorker, the other running tasks are
        finished, and that error is raised here.
        """
        _limit(max_tasks, "max_tasks")
        if not self._running.acquire(blocking=False):
            raise InvalidState("this worker is already running; make another, or add processes")
        stop = self._stop

        def attempt(obstacle: str = "") -> int:
            settings, console = prepare(self.board, self._settings, obstacle)
            return supervise(self.board, settings, stop, console, drain=drain, max_tasks=max_tasks)

        try:
            return attempt()
        except NotTransferred as error:
            return attempt(str(error))
        finally:
            self._interrupted, self._stop = stop.was_signalled, StopRequest()
            self._running.release()

    def stop(self, *, now: bool = False) -> None:
        """Have `run` return once its claimed tasks finish.

        With `now`, kill and release them. It does not wait, and any thread may call it. If `run`
        has not begun, it returns at once.
        """
        self._stop.make(urgent=now)


def prepare(board: TaskBoard, settings: Settings, obstacle: str = "") -> tuple[Settings, Console]:
    """Decide how one run's runners start, and take what they need from this program.

    `obstacle` is the text of a NotTransferred that ended an earlier try before it began any task.
    """
    levels = {name: logging.getLogger(name).getEffectiveLevel() for name in OUR_LOGGERS}
    settings = replace(settings, log_levels=levels, ordinal=next(_ordinals))
    routes, method = settings.routes, settings.start_method
    channel.flush_output()  # what the program has printed comes before what handlers print
    if not routes.has_handlers:
        return replace(settings, start_method=method or "fork"), Console()
    if settings.owns_process and method != "fork" and not routes.handlers:
        return replace(settings, start_method="spawn"), Console()
    from swarm.worker.snapshot.program import take

    loggers = LoggingCopy([] if settings.owns_process else all_loggers())
    console = Console(loggers.handlers)
    if method != "fork" and not obstacle:
        try:
            data, needs_trial = take(board, routes.handlers, loggers, is_lenient=method == "spawn")
        except Exception as error:
            obstacle = str(error) or type(error).__name__
        else:
            settings = replace(settings, routes=replace(routes, handlers={}), start_method="spawn")
            return replace(settings, snapshot=data, needs_trial=needs_trial), console
    cause = f"the handlers cannot go to a fresh process: {obstacle}" if obstacle else "you asked"
    if method == "spawn":
        raise InvalidInput(f"{cause}; leave out start_method, and they are forked")
    _log.info("runners are forks, since %s", cause, extra={"event": "forking"})
    settings = replace(settings, routes=routes.imported(board), start_method="fork")
    return replace(settings, inherited=Inheritance(loggers, cause)), console


def check_options(options: Iterable[str]) -> None:
    """For those who pass options on to `Worker`. Raises InvalidInput for one that it lacks."""
    parameters = signature(Worker).parameters.values()
    known = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
    if unknown := set(options).difference(known):
        public = ", ".join(name for name in known if not name.startswith("_"))
        raise InvalidInput(f"swarm.Worker has no option {min(unknown)!r}; use one of {public}")


def _count(value: int, what: str, most: int) -> int:
    if isinstance(value, int) and 1 <= value <= most:
        return value
    raise InvalidInput(f"{what} must be a whole number, from 1 to {most:,}, not {value!r}")


def _limit(value: int | None, what: str) -> int | None:
    return None if value is None else check_count(value, what, 1)
