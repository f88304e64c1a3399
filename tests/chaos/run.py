"""Producers, workers and a pruner on one board, while processes are killed and files are damaged.

The seed fixes the blows and their order; the kernel's scheduling still differs from run to run.
"""

import argparse
import json
import logging
import os
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random

from swarm import TaskBoard
from tests.chaos import actors, checker

_PAUSE = 0.06  # the mean time between kills
_DRAIN_SECONDS = 60


class Chaos:
    def __init__(self, folder, options):
        self.options, self.random = options, Random(options.seed)
        self.board, self.ledgers = folder / "board", folder / "ledgers"
        self.ledgers.mkdir()
        os.environ["CHAOS_LEDGERS"] = str(self.ledgers)
        self.roles, self.stopped, self.blows = {}, {}, Counter()
        self.stale = {}

    def open(self, locking=True):
        return TaskBoard(
            self.board,
            claim_timeout=actors.CLAIM_TIMEOUT,
            durability=self.options.durability,
            _system=None if locking else actors.NoLocking(),
        )

    def spawn(self, role):
        """By fork alone, since a new interpreter would spend most of its short life importing."""
        seed = self.random.getrandbits(48)
        if pid := os.fork():
            with suppress(PermissionError):  # it has done so itself, and gone on to `exec`
                os.setpgid(pid, pid)
            self.roles[pid] = role
            return
        try:
            os.setpgid(0, 0)
            role(self.open(self.options.locking), Random(seed), f"{role.__name__}-{seed:x}")
        except Exception:
            actors.note("error", error=traceback.format_exc(limit=-4))
        finally:
            os._exit(1)

    def command(self, board, random, name):
        """The real worker command, with its own pool of processes."""
        quiet = os.open(os.devnull, os.O_WRONLY)
        os.dup2(quiet, 1)
        os.dup2(quiet, 2)
        arguments = [sys.executable, "-m", "swarm.worker", str(self.board), "--agent-id", name]
        arguments += ["--handler", "chaos=tests.chaos.actors:handle", "--claim-timeout", "1"]
        os.execv(sys.executable, [*arguments, "--durability", self.options.durability])

    def storm(self):
        options, random = self.options, self.random
        self.open().close()
        roles = [actors.produce] * 2 + [actors.prune] + [self.command] * options.commands
        for role in roles + [actors.work] * (options.workers - options.commands):
            self.spawn(role)
        for _ in range(options.kills):
            time.sleep(random.uniform(0, 2 * _PAUSE))
            for pid in [pid for pid, until in self.stopped.items() if until < time.monotonic()]:
                del self.stopped[pid]
                os.kill(pid, signal.SIGCONT)
            # The command is spared more often, or it would seldom get as far as a task.
            weights = [0.2 if role == self.command else 1 for role in self.roles.values()]
            victim, sleeper = random.choices(list(self.roles), weights, k=2)
            if random.random() < 0.05:
                os.kill(sleeper, signal.SIGSTOP)
                self.stopped[sleeper] = time.monotonic() + 1.5 * actors.CLAIM_TIMEOUT
                self.blows["stops"] += 1
            if random.random() < 0.5:
                with suppress(FileNotFoundError):
                    self.damage(Random(random.random()))
            self.spawn(self.kill(victim))
            self.blows["kills"] += 1

    def kill(self, pid):
        with suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
        status = os.waitpid(pid, 0)[1]
        if not os.WIFSIGNALED(status) and self.roles[pid] == self.command:
            actors.note("error", error=f"the worker command exited with {os.WEXITSTATUS(status)}")
        self.stopped.pop(pid, None)
        return self.roles.pop(pid)

    def damage(self, random):
        """Without the lock, as a careless person would, and most often where the work is."""
        files = sorted(self.board.glob("*.json"), key=os.path.getmtime)
        if not files:
            return
        path = random.choice(random.choice([files[-10:], files]))
        harm = random.choices(["cut", "garbage", "delete", "stale", "index"], [5, 5, 5, 5, 1])[0]
        if harm == "index":
            (self.board / ".board/index/tree").unlink()
        elif harm == "delete":
            path.unlink()
        elif harm == "stale" and not self.stale:
            self.stale[path] = path.read_bytes()  # an editor opens it, to save it much later
            return
        else:
            data = path.read_bytes()[:100] if harm == "cut" else random.randbytes(300)
            if harm == "stale":
                path, data = self.stale.popitem()
            with open(path, "r+b", buffering=0) as file:  # a task that was pruned stays so
                file.write(data)
                file.truncate()
        self.blows["files damaged"] += 1

    def settle(self):
        """Finish the backlog, and mend the damaged files that no one has happened to read."""
        with self.open() as board:
            for problem in board.check().problems:
                if problem.kind not in ("damaged", "missing"):
                    actors.note("error", error=str(problem))
            board.check(repair=True)
            deadline = time.monotonic() + (_DRAIN_SECONDS if self.options.locking else 1)
            while not board.is_drained("last") and time.monotonic() < deadline:
                if task := board.claim_next("last", wait=0.1):
                    actors.finish(board, task, actors.handle(task))

    def run(self):
        try:
            self.storm()
        finally:
            for pid in list(self.roles):
                self.kill(pid)
        try:
            self.settle()
        except Exception:
            actors.note("error", error=traceback.format_exc(limit=-4))
        done, wrong = checker.judge(self.board, self.ledgers)
        return self.blows | Counter(done), wrong


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--workers", type=int, default=16)
    parser.add_argument("--commands", type=int, default=2, help="how many are swarm.worker")
    parser.add_argument("--seed", type=int, default=Random().randrange(10**6))
    parser.add_argument("--durability", choices=["power", "process"], default="power")
    parser.add_argument("--no-locking", dest="locking", action="store_false")
    parser.add_argument("--folder", type=Path, help="an empty folder, to keep the evidence")
    options = parser.parse_args()
    logging.getLogger("swarm").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory(prefix="swarm-chaos-") as folder:
        done, wrong = Chaos(options.folder or Path(folder), options).run()
    counts = {way: len(names) for way, names in wrong.items()}
    print(json.dumps({"seed": options.seed, **done, **counts}, indent=2))
    for way, names in wrong.items():
        for name in names[:5]:
            print(f"{way}: {name}", file=sys.stderr)
    return int(any(counts.values()) or not done["posted"])


if __name__ == "__main__":
    sys.exit(main())
