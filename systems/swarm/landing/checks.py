"""Running the operator's commands: the check, the setup and the hooks."""

import os
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from swarm._execution.programs import Program
from swarm._util.secrets import Masker
from swarm.landing import submodules, worktrees
from swarm.landing.errors import GitError
from swarm.landing.git import clean_environment
from swarm.landing.repository import Pause, Repository

_OUTPUT_BYTES = 3000


def check(
    repository: Repository,
    commit: str,
    commands: Sequence[str],
    pause: Pause,
    report: Callable[[str], None],
) -> str | None:
    """Run the commands on `commit`, in a worktree of their own. Returns the failure, if any."""
    try:
        with worktrees.for_check(repository, commit, pause) as git:
            if (git.git_dir / "info/sparse-checkout").exists():  # git copies the person's
                git("sparse-checkout", "disable")
            submodules.check_out(git, repository.folder)
            copy_files(repository, git.folder, files_to_copy(repository, git.folder))
            for command in filter(None, (repository.settings.setup, *commands)):
                report(f"checking: {command}")
                if failure := run_shell(repository, command, git.folder, pause):
                    return failure
    except GitError as error:
        return f"the checkout for the check failed:\n{error}"
    return None


def files_to_copy(repository: Repository, folder: Path) -> list[str]:
    """Those of the `copy` setting that the person's checkout has, and `folder` lacks."""
    home, names = repository.folder, repository.settings.copy
    return [name for name in names if (home / name).exists() and not os.path.lexists(folder / name)]


def copy_files(repository: Repository, folder: Path, names: Sequence[str]) -> None:
    for name in names:
        source, target = repository.folder / name, folder / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, target, symlinks=True)
        else:
            shutil.copy2(source, target)


def run_shell(repository: Repository, command: str, folder: Path, pause: Pause) -> str | None:
    return run(repository, f"`{command[:300]}`", ["sh", "-c", command], folder, {}, pause)


def run(
    repository: Repository,
    label: str,
    argv: Sequence[str],
    folder: Path,
    variables: Mapping[str, str],
    pause: Pause,
) -> str | None:
    """Run a program within the check's time limit. Returns how it failed, with its last output."""
    timeout, output, masker = repository.settings.verify_timeout, b"", Masker()
    environment = {**clean_environment(), **_python_path(repository, folder), **variables}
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
    text = (output + masker.flush()).decode(errors="replace").strip()
    return f"{label} {ending}:\n{text or '(no output)'}"


def _python_path(repository: Repository, folder: Path) -> dict[str, str]:
    """A PYTHONPATH with the worktree's folders, where Python would import the person's checkout.

    The caller's own PYTHONPATH leads there, and so does an editable install in an active venv.
    """

    def moved(entry: str) -> str:
        if os.path.isabs(entry) and (checkout := repository.checkout_at(Path(entry))):
            twin = folder / Path(entry).resolve().relative_to(checkout.folder)
            return str(twin) if twin.is_dir() else entry
        return entry

    paths = [moved(each) for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
    if venv := os.environ.get("VIRTUAL_ENV"):
        for file in sorted(Path(venv).glob("lib/*/site-packages/*.pth")):
            lines = os.fsdecode(file.read_bytes()).splitlines()
            paths += [twin for line in lines if (twin := moved(line)) != line]
    return {"PYTHONPATH": os.pathsep.join(paths)} if paths else {}
