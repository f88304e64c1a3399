"""Running the `git` program in one checkout."""

import copy
import os
import subprocess
from collections.abc import Collection, Iterable
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from typing import Self

from swarm._checkouts import Checkout
from swarm.landing.errors import GitError

# Descriptors of held locks. Git inherits them, so that a command that outlives a killed caller
# ends before anyone else gets the lock.
held_locks: ContextVar[tuple[int, ...]] = ContextVar("swarm_landing_locks", default=())

# A caller inside a git hook has these set, and they would send commands to its checkout.
_REDIRECTING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
# The tests of a project that uses swarm must not reach this board, or this claim.
_WITHHELD = ("SWARM_BOARD", "SWARM_AGENT", "SWARM_CLAIM_TOKEN", "SWARM_RUN_ID", "SWARM_TASK_ID")
_SETTINGS = (
    "core.fsync=committed",  # so that a commit that the board names survives a power cut
    "core.fsmonitor=false",  # this and the next two start daemons, which would inherit the locks
    "gc.auto=0",
    "maintenance.auto=false",
    "core.ignoreStat=false",  # it hides edits
    "core.splitIndex=false",  # together with index.skipHash, it loses the index
    "core.quotePath=false",
    "log.showSignature=false",
    "submodule.recurse=false",
    "rerere.enabled=false",  # it would leave a failed merge with no conflict to report
)
_STAND_IN = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "swarm"), ("EMAIL", "swarm@localhost"))
}


class Git:
    """Runs git in one checkout, with no hooks unless `hooks` names their folder.

    Each command names the checkout's git directory, so it never reaches an enclosing repository.
    """

    def __init__(self, checkout: Checkout) -> None:
        self.checkout, self.folder = checkout, checkout.folder
        self._variables: dict[str, str] = {}

    def __call__(self, *arguments: str, stdin: str = "") -> str:
        """Run a command, and return its output without the last newline. Raises GitError."""
        return os.fsdecode(self.run(*arguments, stdin=stdin).stdout).removesuffix("\n")

    def run(
        self,
        *arguments: str,
        stdin: str = "",
        codes: Collection[int] = (0,),
        hooks: Path | None = None,
        timeout: float | None = None,
    ) -> subprocess.CompletedProcess[bytes]:
        """Run a command. Raises GitError if its exit code is not among `codes`."""
        try:
            done = subprocess.run(
                self.command(*arguments, hooks=hooks),
                input=os.fsencode(stdin),
                capture_output=True,
                cwd=self.folder,
                env=self.environment,
                pass_fds=held_locks.get(),
                start_new_session=True,  # Ctrl-C cuts no write short, and nothing can prompt
                timeout=timeout,
            )
        except OSError as error:
            raise GitError(f"cannot run git in {self.folder}: {error}") from None
        except subprocess.TimeoutExpired:
            raise GitError(f"`git {arguments[0]}` did not end within {timeout:g} s") from None
        if done.returncode not in codes:
            raise GitError(f"`git {arguments[0]}` failed in {self.folder}: {output_of(done)}")
        return done

    def command(self, *arguments: str, hooks: Path | None = None) -> list[str]:
        command = ["git", f"--git-dir={self.checkout.git_dir}"]
        if self.folder != self.checkout.git_dir:
            command.append(f"--work-tree={self.folder}")
        if hooks is None:  # a hook would inherit this, and its patterns would match nothing
            command.append("--literal-pathspecs")
        for setting in (*_SETTINGS, f"core.hooksPath={hooks or os.devnull}"):
            command += ["-c", setting]
        return [*command, *arguments]

    @property
    def environment(self) -> dict[str, str]:
        return clean_environment() | self._variables

    def ask(self, *arguments: str) -> str | None:
        """The output of a command that exits with 1 if there is none."""
        return os.fsdecode(self.run(*arguments, codes=(0, 1)).stdout).strip() or None

    def paths(self, subcommand: str, *arguments: str) -> list[str]:
        """The output of a command that lists paths under `-z`."""
        return split(self.run(subcommand, "-z", *arguments).stdout)

    def with_index(self, path: Path) -> Self:
        return self._with({"GIT_INDEX_FILE": str(path)})

    @cached_property
    def committing(self) -> Self:
        """A copy that can commit: it has a placeholder identity if git has none configured."""
        has_identity = self.run("var", "GIT_COMMITTER_IDENT", codes=(0, 128)).returncode == 0
        return self if has_identity else self._with(_STAND_IN)

    def resolve(self, name: str) -> str | None:
        """The object that `name` stands for, or None."""
        return self.ask("rev-parse", "--quiet", "--verify", name)

    def current_ref(self) -> str | None:
        """The branch that is checked out, as `refs/heads/NAME`."""
        return self.ask("symbolic-ref", "--quiet", "HEAD")

    def tree_of(self, commit: str) -> str:
        return self("rev-parse", "--verify", f"{commit}^{{tree}}")

    def is_ancestor(self, commit: str, descendant: str) -> bool:
        question = ("merge-base", "--is-ancestor", commit, descendant)
        return commit == descendant or self.run(*question, codes=(0, 1)).returncode == 0

    def changed_paths(self, old: str, new: str, *options: str) -> list[str]:
        listing = ("-r", "--name-only", "--ignore-submodules=none")
        return self.paths("diff-tree", *listing, *options, old, new)

    def uncommitted_paths(self) -> list[str]:
        """Changed, staged or untracked, but not ignored. It takes none of git's locks."""
        quiet = self._with({"GIT_OPTIONAL_LOCKS": "0"})
        entries = quiet.paths("status", "--porcelain", "--no-renames", "--untracked-files=all")
        return [entry[3:] for entry in entries]

    def commit(self, tree: str, parents: Iterable[str], message: str, *options: str) -> str:
        """Make a commit that no branch points to yet."""
        words = [word for parent in dict.fromkeys(parents) for word in ("-p", parent)]
        return self.committing("commit-tree", *options, *words, tree, stdin=message)

    def message_of(self, commit: str) -> str:
        return self("log", "-1", "--format=%B", commit, "--").strip()

    def _with(self, variables: dict[str, str]) -> Self:
        other = copy.copy(self)
        other._variables = self._variables | variables
        return other


def clean_environment() -> dict[str, str]:
    hidden = _REDIRECTING + _WITHHELD
    return {name: value for name, value in os.environ.items() if name not in hidden}


def output_of(done: subprocess.CompletedProcess[bytes]) -> str:
    return (done.stdout + done.stderr).decode(errors="replace").strip()[-2000:]


def split(output: bytes) -> list[str]:
    return [os.fsdecode(entry) for entry in output.split(b"\0") if entry]


def name_some(paths: Collection[str]) -> str:
    """Up to ten of the paths, as text for a message."""
    shown = ", ".join(sorted(paths)[:10]).encode(errors="backslashreplace").decode()
    return f"{shown} and {len(paths) - 10} more" if len(paths) > 10 else shown
