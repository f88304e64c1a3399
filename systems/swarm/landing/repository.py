"""The repository in which a board's work lands: its settings, its lock, and tasks' names in it.

The board only says *that* it lands. Where, and with which commands, is read from git's config.
"""

import hashlib
import os
import re
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

import portalocker

from swarm import _checkouts
from swarm._checkouts import Checkout
from swarm._queries.git_work import enabled
from swarm._util.validation import parse_seconds
from swarm.errors import InvalidState
from swarm.landing.errors import GitError, LandingWaits
from swarm.landing.git import NETWORK_SECONDS, Git, clean_environment, held_locks, output_of
from swarm.task import Task
from swarm.task_board import TaskBoard, store_of

Pause = Callable[[], None]  # is called during a wait, and raises if the wait should end

LOOK_SECONDS = 0.25  # how often a wait reads the board
WORKTREES = ".swarm-worktrees"
_HOW_TO_SET_UP = "`swarm init --land main --verify COMMAND`"
_GATE = ("land", "verify", "review", "remote", "setup", "copy", "protect", "protectcheck")
_OWN_SETTINGS = r"swarm\..*|core\.worktree|core\.bare"  # only the repository's own config counts
_PERSONS_SETTINGS = r"core\.hookspath|commit\.gpgsign|hook\..*|user\.(name|email)"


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
    """A git repository, with its settings as they are now, and the board that may land in it."""

    def __init__(self, board: TaskBoard, common_dir: Path) -> None:
        self.board, self.store, self.common_dir = board, store_of(board), common_dir
        self.state_dir, self.config = common_dir / "swarm-landing", _read_config(common_dir)
        if work_tree := self.value("core.worktree"):
            self.folder = (common_dir / work_tree).resolve()
        else:
            is_plain = common_dir.name == ".git" and not self.is_on("core.bare")
            self.folder = common_dir.parent if is_plain else common_dir
        self.git = Git(Checkout(self.folder, common_dir, common_dir))
        if self.value("user.name") and self.value("user.email"):
            self.git.committing = self.git  # it need not ask for an identity
        # The person's hooks, since a worktree's copy may be missing, or edited by its agent.
        *chosen, _ours = self.config["core.hookspath"]
        self.hooks = self.folder / os.path.expanduser(
            chosen[-1] if chosen else common_dir / "hooks"
        )

    def values(self, name: str) -> tuple[str, ...]:
        return tuple(filter(None, self.config[name]))

    def value(self, name: str) -> str | None:
        return next(reversed(self.values(name)), None)

    def is_on(self, name: str, default: str = "no") -> bool:
        return (self.value(name) or default).lower() not in ("false", "no", "off", "0")

    @property
    def is_boards(self) -> bool:
        """Whether its settings name this board. Only one may land here."""
        named = Path(self.value("swarm.board") or self.common_dir / "swarm")
        return named.resolve() == self.board.storage_path.resolve()

    @cached_property
    def settings(self) -> LandingSettings:
        branch, verify = self.value("swarm.land"), self.value("swarm.verify")
        if not (branch and verify):
            raise InvalidState(
                f"this board lands work, but swarm.land or swarm.verify is missing from "
                f"{self.common_dir}/config; run {_HOW_TO_SET_UP}, or `swarm init --no-land`"
            )
        # Coding agents may write only inside the project in which they were started.
        is_inside = self.folder != self.common_dir and not self.value("swarm.worktrees")
        return LandingSettings(
            branch=branch,
            verify=verify,
            review=self.is_on("swarm.review"),
            verify_timeout=parse_seconds(self.value("swarm.verifytimeout") or "2h"),
            worktrees=self.folder / WORKTREES if is_inside else self.outside_folder,
            remote=self.value("swarm.remote"),
            setup=self.value("swarm.setup"),
            copy=self.values("swarm.copy"),
            protect=self.values("swarm.protect"),
            protect_check=self.is_on("swarm.protectcheck", "yes"),
        )

    @property
    def gate_digest(self) -> str:
        """It changes with any setting that decides what may land."""
        return digest([self.values(f"swarm.{name}") for name in _GATE])

    @property
    def outside_folder(self) -> Path:
        """The folder for checks. Inside the project, tools would also find the files around it."""
        if chosen := self.value("swarm.worktrees"):
            return (self.folder / os.path.expanduser(chosen)).resolve()
        beside = self.folder.parent / f"{self.folder.name}{WORKTREES}"
        is_usable = os.access(beside if beside.exists() else beside.parent, os.W_OK)
        return beside if is_usable else self.common_dir / "swarm-worktrees"

    @property
    def local_ref(self) -> str:
        return f"refs/heads/{self.settings.branch}"

    @property
    def main_ref(self) -> str:
        """Where work starts and lands: the local branch, or the remote's as last fetched."""
        remote = self.settings.remote
        return f"refs/remotes/{remote}/{self.settings.branch}" if remote else self.local_ref

    def main_commit(self) -> str:
        if commit := self.git.find_commit(self.main_ref):
            return commit.id
        raise InvalidState(
            f"the branch {self.settings.branch!r}, on which work lands, is gone; restore it, or "
            "name another with `swarm init --land BRANCH`"
        )

    def fetch(self, timeout: float = NETWORK_SECONDS) -> None:
        """Bring `main_ref` up to date, if work lands on a remote. Raises LandingWaits."""
        if remote := self.settings.remote:
            options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
            refspec = f"+{self.local_ref}:{self.main_ref}"
            self.git.clear_stale_locks(self.main_ref)
            try:
                self.git.run("fetch", *options, "--", remote, refspec, timeout=timeout)
            except GitError as error:
                raise LandingWaits(f"for the remote {remote}: {error}") from None

    @contextmanager
    def locked(self, pause: Pause) -> Iterator[None]:
        """Hold the lock for changes to worktrees and branches. It is never held during a check.

        It is not the board's, so claims and notes go on meanwhile.
        """
        with self.open_lock("repository") as file:
            while not try_lock(file):
                pause()
                time.sleep(0.02)
            token = held_locks.set((file.fileno(),))
            try:
                yield
            finally:
                held_locks.reset(token)
                portalocker.unlock(file)  # a hook's background process may have the descriptor

    def open_lock(self, name: str) -> IO[bytes]:
        self.state_dir.mkdir(exist_ok=True)
        return (self.state_dir / f"{name}.lock").open("a+b")

    def checkout_at(self, folder: Path) -> Checkout | None:
        """The work tree of this repository that contains `folder`."""
        with suppress(_checkouts.DanglingCheckout):
            for checkout in _checkouts.around(folder.resolve()):
                if checkout.common_dir == self.common_dir and checkout.folder != checkout.git_dir:
                    return checkout
        return None

    def is_confirmed(self) -> bool:
        """Whether the settings are those of `swarm init`. Any agent can run `git config`."""
        record = self.store.read(enabled) or {}
        return record.get("settings") in (None, self.gate_digest)

    def require_trusted(self) -> None:
        """Apply git's `safe.directory`, which it skips for a git directory that is named to it."""
        command, environment = ["git", "rev-parse", "--git-dir"], clean_environment()
        asked = subprocess.run(command, capture_output=True, cwd=self.folder, env=environment)
        if asked.returncode and b"safe.directory" in asked.stderr:
            raise GitError(f"git does not trust this repository: {output_of(asked)}")


def repository_of(board: TaskBoard) -> Repository:
    """Raises InvalidState if the board lands no work, or its repository cannot be found."""
    if (record := store_of(board).read(enabled)) is None:
        raise InvalidState(f"this board lands no work; set that up with {_HOW_TO_SET_UP}")
    for repository in nearby(board):
        if repository.is_boards:
            repository.require_trusted()
            return repository
    raise InvalidState(
        f"this board lands work in {record.get('path')}; run this from inside that repository, "
        f"or, if either has moved, run {_HOW_TO_SET_UP} there again"
    )


def nearby(board: TaskBoard) -> Iterator[Repository]:
    """The repository whose git directory holds the board, or else those around this folder."""
    holder = board.storage_path.resolve().parent
    if (holder / "HEAD").is_file() and (holder / "objects").is_dir():
        yield Repository(board, holder)
        return
    with suppress(FileNotFoundError, _checkouts.DanglingCheckout):
        for checkout in _checkouts.around(Path.cwd()):
            yield Repository(board, checkout.common_dir)


def name_of(task: Task) -> str:
    """A name for the task's branch and folders that git and every file system accept.

    The digest keeps apart ids that look alike, and a task from an earlier one with the same id.
    """
    words = re.sub(r"[^a-z0-9]+", "-", task.task_id.lower())[:40].strip("-")
    identity = f"{task.task_id} {task.created_at:.3f}".encode()
    return f"{words or 'task'}-{hashlib.blake2b(identity, digest_size=4).hexdigest()}"


def ref_of(name: str) -> str:
    return f"refs/heads/swarm/{name}"


def base_ref(name: str) -> str:
    """It descends from each state of main that the task was given."""
    return f"refs/swarm/{name}/main"


def change_ref(name: str) -> str:
    """It keeps the commit that was handed in from `git gc`."""
    return f"refs/swarm/{name}/change"


def digest(value: object) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=16).hexdigest()


def try_lock(file: IO[bytes], kind: portalocker.LockFlags = portalocker.LOCK_EX) -> bool:
    try:
        portalocker.lock(file, kind | portalocker.LOCK_NB)
    except portalocker.AlreadyLocked:
        return False
    return True


def _read_config(common_dir: Path) -> defaultdict[str, list[str]]:
    git, config = Git(Checkout(common_dir, common_dir, common_dir)), defaultdict(list)
    wanted = f"^({_OWN_SETTINGS}|{_PERSONS_SETTINGS})$"
    fields = git.paths("config", "--show-scope", "--get-regexp", wanted)
    for scope, entry in zip(fields[::2], fields[1::2], strict=True):
        name, has_value, value = entry.partition("\n")
        if scope == "local" or not re.fullmatch(_OWN_SETTINGS, name):
            config[name].append(value if has_value else "true")
    return config
