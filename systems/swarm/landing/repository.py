"""The repository in which a board's work lands, and the operator's settings in its git config.

The board only says *that* it lands. Where, and with which commands, is never read from it.
"""

import hashlib
import os
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from swarm import _checkouts
from swarm._checkouts import Checkout
from swarm._queries.git_work import COLLECTION, ENABLED
from swarm._util.validation import parse_seconds
from swarm.errors import InvalidState
from swarm.landing.errors import GitError, LandingWaits
from swarm.landing.git import Git, clean_environment, output_of, split
from swarm.landing.locks import Pause, clear_stale_git_locks, repository_lock
from swarm.task_board import TaskBoard, store_of

_DEFAULT_VERIFY_TIMEOUT = 2 * 3600.0
NETWORK_SECONDS = 600.0
WORKTREES = ".swarm-worktrees"
_HOW_TO_SET_UP = "`swarm init --land main --verify COMMAND`"
_GATE = ("land", "verify", "review", "remote", "setup", "copy", "protect", "protectcheck")


@dataclass(frozen=True)
class LandingSettings:
    """`branch` is where work lands, on `remote` if there is one, once it passes `verify`.

    Tasks' worktrees are made in the folder `worktrees`. Each gets the files in `copy`, and runs
    `setup`. With `protect_check`, a change to the check or to `protect` waits for review.
    """

    branch: str
    verify: str
    review: bool
    verify_timeout: float
    worktrees: Path
    remote: str | None = None
    setup: str | None = None
    copy: tuple[str, ...] = ()
    protect: tuple[str, ...] = ()
    protect_check: bool = True


class Repository:
    """A git repository in which a board's work lands, with its `swarm.*` settings."""

    def __init__(self, common_dir: Path) -> None:
        self.common_dir = common_dir
        self.state_dir = common_dir / "swarm-landing"
        self._config = _read_config(common_dir)
        self.git = Git(Checkout(self._first_folder(), common_dir, common_dir))

    def values(self, name: str) -> tuple[str, ...]:
        return tuple(filter(None, self._config.get(name, ())))

    def value(self, name: str) -> str | None:
        return next(reversed(self.values(name)), None)

    @property
    def board_path(self) -> Path:
        """The one board that may land here."""
        return Path(self.value("swarm.board") or self.common_dir / "swarm").resolve()

    @cached_property
    def settings(self) -> LandingSettings:
        branch, verify = self.value("swarm.land"), self.value("swarm.verify")
        if not (branch and verify):
            raise InvalidState(
                f"this board lands work, but swarm.land or swarm.verify is missing from "
                f"{self.common_dir}/config; run {_HOW_TO_SET_UP}, or `swarm init --no-land`"
            )
        timeout = self.value("swarm.verifytimeout")
        # Coding agents may write only inside the project in which they were started.
        is_inside = self.git.folder != self.common_dir and not self.value("swarm.worktrees")
        return LandingSettings(
            branch=branch,
            verify=verify,
            review=_is_on(self.value("swarm.review") or "no"),
            verify_timeout=parse_seconds(timeout) if timeout else _DEFAULT_VERIFY_TIMEOUT,
            worktrees=self.git.folder / WORKTREES if is_inside else self.outside_folder,
            remote=self.value("swarm.remote"),
            setup=self.value("swarm.setup"),
            copy=self.values("swarm.copy"),
            protect=self.values("swarm.protect"),
            protect_check=_is_on(self.value("swarm.protectcheck") or "yes"),
        )

    @property
    def gate_digest(self) -> str:
        """It changes with any setting that decides what may land."""
        chosen = ascii([self.values(f"swarm.{name}") for name in _GATE])
        return hashlib.blake2b(chosen.encode(), digest_size=8).hexdigest()

    @property
    def outside_folder(self) -> Path:
        """The folder for checks. Inside the project, tools would also find the files around it."""
        home = self.git.folder
        if chosen := self.value("swarm.worktrees"):
            return (home / os.path.expanduser(chosen)).resolve()
        beside = home.parent / f"{home.name}{WORKTREES}"
        is_usable = os.access(beside if beside.exists() else home.parent, os.W_OK)
        return beside if is_usable else self.common_dir / "swarm-worktrees"

    @cached_property
    def hooks(self) -> Path:
        """The person's hooks. A worktree's copy may be missing, or edited by its agent."""
        chosen = self.git.run("config", "-z", "--type=path", "--get-all", "core.hooksPath")
        *configured, _ours = split(chosen.stdout)
        return self.git.folder / configured[-1] if configured else self.common_dir / "hooks"

    @property
    def local_ref(self) -> str:
        return f"refs/heads/{self.settings.branch}"

    @property
    def main_ref(self) -> str:
        """Where work starts and lands: the local branch, or the remote's as last fetched."""
        remote = self.settings.remote
        return f"refs/remotes/{remote}/{self.settings.branch}" if remote else self.local_ref

    def main_commit(self) -> str:
        if commit := self.git.resolve(self.main_ref):
            return commit
        raise InvalidState(
            f"the branch {self.settings.branch!r}, on which work lands, is gone; restore it, or "
            "name another with `swarm init --land BRANCH`"
        )

    def fetch(self, timeout: float = NETWORK_SECONDS) -> None:
        """Bring `main_ref` up to date, if work lands on a remote. Raises LandingWaits."""
        if remote := self.settings.remote:
            try:
                self.fetch_branch(remote, self.settings.branch, timeout)
            except GitError as error:
                raise LandingWaits(f"for the remote {remote}: {error}") from None

    def fetch_branch(self, remote: str, branch: str, timeout: float = NETWORK_SECONDS) -> None:
        ref = f"refs/remotes/{remote}/{branch}"
        clear_stale_git_locks([self.common_dir / f"{ref}.lock"])
        options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
        refspec = f"+refs/heads/{branch}:{ref}"
        self.git.committing.run("fetch", *options, "--", remote, refspec, timeout=timeout)

    def locked(self, pause: Pause) -> AbstractContextManager[None]:
        return repository_lock(self.state_dir, pause)

    def checkout_at(self, folder: Path) -> Checkout | None:
        """The work tree of this repository that contains `folder`."""
        with suppress(_checkouts.DanglingCheckout):
            for checkout in _checkouts.around(folder.resolve()):
                if checkout.common_dir == self.common_dir and checkout.folder != checkout.git_dir:
                    return checkout
        return None

    def require_trusted(self) -> None:
        """Apply git's `safe.directory`, which it skips for a git directory that is named to it."""
        asked = subprocess.run(
            ["git", "rev-parse", "--git-dir"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd=self.git.folder,
            env=clean_environment(),
        )
        if asked.returncode and b"safe.directory" in asked.stderr:
            raise GitError(f"git does not trust this repository: {output_of(asked)}")

    def _first_folder(self) -> Path:
        if work_tree := self.value("core.worktree"):
            return (self.common_dir / work_tree).resolve()
        is_plain = self.common_dir.name == ".git" and self.value("core.bare") != "true"
        return self.common_dir.parent if is_plain else self.common_dir


def repository_of(board: TaskBoard) -> Repository:
    """The repository in which the board's work lands.

    Raises InvalidState if the board lands no work, or its repository cannot be found.
    """
    record = store_of(board).read(lambda view: view.record(COLLECTION, ENABLED))
    if record is None:
        raise InvalidState(f"this board lands no work; set that up with {_HOW_TO_SET_UP}")
    if repository := naming(board):
        repository.require_trusted()
        return repository
    raise InvalidState(
        f"this board lands work in {record.get('path')}; run this from inside that repository, "
        f"or, if either has moved, run {_HOW_TO_SET_UP} there again"
    )


def naming(board: TaskBoard) -> Repository | None:
    """The nearby repository whose settings name this board."""
    path = board.storage_path.resolve()
    return next((each for each in nearby(board) if each.board_path == path), None)


def nearby(board: TaskBoard) -> Iterator[Repository]:
    """The repository whose git directory holds the board, or else those around this folder."""
    holder = board.storage_path.resolve().parent
    if (holder / "HEAD").is_file() and (holder / "objects").is_dir():
        yield Repository(holder)
        return
    with suppress(FileNotFoundError, _checkouts.DanglingCheckout):
        for checkout in _checkouts.around(Path.cwd()):
            yield Repository(checkout.common_dir)


def _read_config(common_dir: Path) -> dict[str, list[str]]:
    git = Git(Checkout(common_dir, common_dir, common_dir))
    wanted = r"^(swarm\.|core\.(worktree|bare)$)"
    found = git.run("config", "--local", "--includes", "-z", "--get-regexp", wanted, codes=(0, 1))
    config = defaultdict(list)
    for entry in split(found.stdout):
        name, _, value = entry.partition("\n")
        config[name].append(value)
    return config


def _is_on(value: str) -> bool:
    return value.lower() not in ("false", "no", "off", "0")
