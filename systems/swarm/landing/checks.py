"""Running the operator's commands, and remembering what a check has shown."""

import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from swarm._execution.programs import Program
from swarm._util.secrets import Masker
from swarm.errors import SwarmError
from swarm.landing import submodules, worktrees
from swarm.landing.errors import GitError
from swarm.landing.git import Git, clean_environment
from swarm.landing.locks import Pause
from swarm.landing.repository import Repository

_OUTPUT_BYTES = 3000
_VERDICTS_KEPT = 200


class Failure(NamedTuple):
    """A command that failed: how it ended, and its last output."""

    what: str
    output: str

    def describe(self, where: str = "") -> str:
        return f"{self.what}{where}:\n{self.output.strip() or '(no output)'}"


def check(
    repository: Repository,
    commit: str,
    commands: Sequence[str],
    pause: Pause,
    report: Callable[[str], None],
) -> Failure | None:
    """Run the commands on `commit`, in a worktree that is made and prepared for this alone."""
    place = repository.outside_folder
    try:
        with repository.locked(pause):
            worktrees.sweep(repository)
            checkout = worktrees.create(repository, place, "check", "--detach", commit)
            protection = worktrees.protect_from_sweeps(repository, checkout)
        with protection:
            git, setup = Git(checkout), repository.settings.setup
            if (checkout.git_dir / "info/sparse-checkout").exists():  # git copies the person's
                git("sparse-checkout", "disable")
            submodules.check_out(git, repository.git.folder)
            copy_files(repository, git.folder, files_to_copy(repository, git.folder))
            for command in filter(None, (setup, *commands)):
                report(f"checking: {command}")
                if failure := run_shell(repository, command, git.folder, pause):
                    return failure
            return None
    except GitError as error:
        return Failure("the checkout for the check failed", str(error))
    finally:
        with suppress(SwarmError, OSError), repository.locked(pause):  # or the next sweep will
            worktrees.sweep(repository)
            place.rmdir()


def files_to_copy(repository: Repository, folder: Path) -> list[str]:
    """Those of the `copy` setting that the person's checkout has, and `folder` lacks."""
    home, names = repository.git.folder, repository.settings.copy
    return [name for name in names if (home / name).exists() and not os.path.lexists(folder / name)]


def copy_files(repository: Repository, folder: Path, names: Sequence[str]) -> None:
    for name in names:
        source, target = repository.git.folder / name, folder / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, target, symlinks=True)
        else:
            shutil.copy2(source, target)


def run_shell(repository: Repository, command: str, folder: Path, pause: Pause) -> Failure | None:
    argv = ["sh", "-c", command]
    return run(repository, f"`{command[:300]}`", argv, folder, clean_environment(), pause)


def run(
    repository: Repository,
    label: str,
    argv: Sequence[str],
    folder: Path,
    environment: Mapping[str, str],
    pause: Pause,
) -> Failure | None:
    """Run a program within the check's time limit. It ends if this process does."""
    timeout, output, masker = repository.settings.verify_timeout, b"", Masker()
    deadline = time.monotonic() + timeout
    with Program(argv, cwd=folder, env=environment, joins_output=True, guarded=True) as program:
        for _, chunk in program.output():
            output = (output + masker.feed(chunk))[-_OUTPUT_BYTES:]
            pause()
            if time.monotonic() > deadline:
                ending = f"was stopped after {timeout:g} s (see --verify-timeout)"
                break
        else:
            if program.status == 0:
                return None
            ending = f"exited with {program.status}"
    return Failure(f"{label} {ending}", (output + masker.flush()).decode(errors="replace"))


class Verdict(NamedTuple):
    at: float
    failure: Failure | None


class Verdicts:
    """What the latest checks have shown. They outlast a kill, and all processes share them."""

    def __init__(self, repository: Repository) -> None:
        self._path = repository.state_dir / "verdicts.json"
        try:
            stored = json.loads(self._path.read_bytes()).items()
        except (FileNotFoundError, ValueError):  # they only save work
            stored = []
        self._all = {key: Verdict(at, fail and Failure(*fail)) for key, (at, fail) in stored}

    def get(self, question: object) -> Verdict | None:
        return self._all.get(_key(question))

    def put(self, question: object, failure: Failure | None) -> None:
        self._all.pop(key := _key(question), None)
        self._all[key] = Verdict(time.time(), failure)
        self._store()

    def forget_failures(self) -> None:
        self._all = {key: verdict for key, verdict in self._all.items() if not verdict.failure}
        self._store()

    def _store(self) -> None:
        latest = dict(list(self._all.items())[-_VERDICTS_KEPT:])
        self._path.write_text(json.dumps(latest))


def _key(question: object) -> str:
    return hashlib.blake2b(ascii(question).encode(), digest_size=16).hexdigest()
