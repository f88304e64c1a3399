"""Starts real workers, and watches them through the board and their handlers' files."""

import os
import signal
import sys
from contextlib import suppress

import psutil

from swarm import Task
from swarm.cli.worker import main
from swarm.worker.runner.forked import disown_parent
from tests.support import until
from tests.swarm.worker import sample_handlers


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Running:
    """The command in a process of its own. A fork spares each test an interpreter's start-up."""

    def __init__(self, arguments, log):
        self._log, self._status = log, None
        log.touch()
        self.pid = os.fork()
        if not self.pid:
            status = 70
            try:
                os.setsid()
                disown_parent()  # or runners would run pytest's hooks
                sys.stdout = sys.stderr = log.open("a", buffering=1)
                status = main(arguments)
            finally:
                os._exit(status)
        self.process = psutil.Process(self.pid)

    def signal(self, number):
        os.kill(self.pid, number)

    def log(self):
        return self._log.read_text()

    def has_exited(self):
        if self._status is None and (found := os.waitpid(self.pid, os.WNOHANG))[0]:
            self._status = os.waitstatus_to_exitcode(found[1])
        return self._status is not None

    def wait(self):
        until(self.has_exited)
        return self._status

    def close(self):
        if not self.has_exited():
            descendants = self.process.children(recursive=True)
            self.signal(signal.SIGKILL)
            self.wait()
            for member in descendants:
                with suppress(psutil.NoSuchProcess):
                    member.kill()


class Rig:
    def __init__(self, board, folder):
        self.board, self.folder, self._workers = board, folder, []

    def post(self, task_type, task_id=None, **fields):
        return self.board.post(Task(task_id=task_id or task_type, task_type=task_type, **fields))

    def post_quick(self, count, prefix="q"):
        tasks = (Task(task_id=f"{prefix}{n}", task_type="quick") for n in range(count))
        return self.board.post_many(tasks)

    def start(self, handlers, *flags):
        """`handlers` names functions of sample_handlers.py, each the handler of its own name."""
        arguments = [str(self.board.storage_path), "--durability", "process", *map(str, flags)]
        for name in handlers.split():
            arguments += ["--handler", f"{name}={sample_handlers.__name__}:{name}"]
        worker = Running(arguments, self.folder / f"worker{len(self._workers)}.log")
        self._workers.append(worker)
        return worker

    def drain(self, handlers, *flags):
        worker = self.start(handlers, "--drain", *flags)
        assert worker.wait() == 0, worker.log()
        return worker

    def runs(self, task_id, name="ran"):
        """The id of the process of each run so far."""
        path = self.folder / f"{task_id}.{name}"
        return [int(pid) for pid in path.read_text().split()] if path.exists() else []

    def await_run(self, task_id, name="ran"):
        return until(lambda: self.runs(task_id, name))[0]

    def await_end(self, task_id):
        return self.board.wait([task_id], timeout=60)[0]

    def outcomes(self, task_id):
        return [attempt.outcome for attempt in self.board.get(task_id).attempts]

    def open_gate(self):
        (self.folder / "go").touch()

    def close(self):
        for worker in self._workers:
            worker.close()
