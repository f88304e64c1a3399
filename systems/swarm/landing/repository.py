"""The repository in which a board's work lands, and the operator's settings in its git config.

The board only says *that* it lands. Where, and with which command, is never read from it.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from swarm import _checkouts
from swarm._checkouts import Checkout
from swarm._queries.git_work import COLLECTION, ENABLED, lands
from swarm._storage import Transaction
from swarm._util.validation import check_seconds, check_text, parse_seconds
from swarm.errors import InvalidInput, InvalidState
from swarm.landing.errors import GitError
from swarm.landing.git import Git, split
from swarm.task_board import TaskBoard, store_of

DEFAULT_VERIFY_TIMEOUT = 2 * 3600.0
_OLDEST_GIT = (2, 38)  # for `merge-tree --write-tree`
_HOW_TO_SET_UP = "`swarm init --land main --verify COMMAND`"


@dataclass(frozen=True)
class LandingSettings:
    """`branch` is where work lands, and `verify` the shell command that it must pass.

    Tasks' worktrees are made in the folder `worktrees`.
    """

    branch: str
    verify: str
    review: bool
    verify_timeout: float
    worktrees: Path


class Repository:
    """A git repository in which a board's work lands, with its `swarm.*` settings."""

    def __init__(self, common_dir: Path) -> None:
        self.common_dir = common_dir
        self.state_dir = common_dir / "swarm-landing"
        self._config = _read_config(common_dir)
        self.git = Git(Checkout(self._first_folder(), common_dir, common_dir))

    @property
    def board_path(self) -> Path:
        """The one board that may land here."""
        return Path(self._config.get("swarm.board") or self.common_dir / "swarm").resolve()

    @property
    def settings(self) -> LandingSettings:
        config = self._config
        if not (config.get("swarm.land") and config.get("swarm.verify")):
            raise InvalidState(
                f"this board lands work, but swarm.land or swarm.verify is missing from "
                f"{self.common_dir}/config; run {_HOW_TO_SET_UP}, or `swarm init --no-land`"
            )
        timeout = config.get("swarm.verifytimeout")
        return LandingSettings(
            branch=config["swarm.land"],
            verify=config["swarm.verify"],
            review=config.get("swarm.review", "no").lower() not in ("false", "no", "off", "0"),
            verify_timeout=parse_seconds(timeout) if timeout else DEFAULT_VERIFY_TIMEOUT,
            worktrees=self._worktrees_folder(),
        )

    @property
    def main_ref(self) -> str:
        return f"refs/heads/{self.settings.branch}"

    def main_commit(self) -> str:
        if commit := self.git.resolve(self.main_ref):
            return commit
        raise InvalidState(
            f"the branch {self.settings.branch!r}, on which work lands, is gone; restore it, or "
            "name another with `swarm init --land BRANCH`"
        )

    def checkouts(self) -> Iterator[tuple[Checkout, str | None]]:
        """Each work tree that is there, with the ref that it has checked out."""
        listing = self.git("worktree", "list", "--porcelain", "-z").split("\0\0")
        for position, entry in enumerate(filter(None, listing)):
            facts = dict(line.partition(" ")[::2] for line in entry.split("\0"))
            found = self.checkout_at(Path(facts["worktree"])) if position else self.git.checkout
            if found and "bare" not in facts:
                yield found, facts.get("branch")

    def checkout_at(self, folder: Path) -> Checkout | None:
        """The work tree of this repository that contains `folder`."""
        with suppress(_checkouts.DanglingCheckout):
            for checkout in _checkouts.around(folder.resolve()):
                if checkout.common_dir == self.common_dir and checkout.folder != checkout.git_dir:
                    return checkout
        return None

    def _first_folder(self) -> Path:
        if work_tree := self._config.get("core.worktree"):
            return (self.common_dir / work_tree).resolve()
        is_plain = self.common_dir.name == ".git" and self._config.get("core.bare") != "true"
        return self.common_dir.parent if is_plain else self.common_dir

    def _worktrees_folder(self) -> Path:
        """The folder for tasks' worktrees.

        By default it is beside the repository: inside it, tools would also pick up the files of the
        enclosing checkout.
        """
        home = self.git.checkout.folder
        if chosen := self._config.get("swarm.worktrees"):
            return (home / os.path.expanduser(chosen)).resolve()
        beside = home.parent / f"{home.name}.swarm-worktrees"
        is_usable = os.access(beside if beside.exists() else home.parent, os.W_OK)
        return beside if is_usable else self.common_dir / "swarm-worktrees"


def repository_of(board: TaskBoard) -> Repository:
    """The repository in which the board's work lands.

    Raises InvalidState if the board lands no work, or its repository cannot be found.
    """
    record = store_of(board).read(lambda view: view.record(COLLECTION, ENABLED))
    if record is None:
        raise InvalidState(f"this board lands no work; set that up with {_HOW_TO_SET_UP}")
    for repository in _nearby(board):
        if repository.board_path == board.storage_path.resolve():
            return repository
    raise InvalidState(
        f"this board lands work in {record.get('path')}; run this from inside that repository, "
        f"or, if either has moved, run {_HOW_TO_SET_UP} there again"
    )


def settings(board: TaskBoard) -> LandingSettings | None:
    """How the board's work lands, or None if it does not."""
    return repository_of(board).settings if store_of(board).read(lands) else None


def set_up(
    board: TaskBoard,
    branch: str | None = None,
    verify: str | None = None,
    *,
    review: bool | None = None,
    verify_timeout: float | None = None,
) -> LandingSettings:
    """Have the board's work land on `branch`, once the shell command `verify` has passed.

    The repository is the one whose git directory holds the board, or else the one around the
    current folder. What is left out stays as it was set before. Raises InvalidInput or GitError.
    """
    check_text("a branch or a command", branch, verify)
    repository = next(_nearby(board), None)
    if repository is None:
        raise InvalidInput("work can land only in a git repository; run this from inside one")
    git, config = repository.git, repository._config
    _check_git(repository)
    branch = config.get("swarm.land") if branch is None else branch.removeprefix("refs/heads/")
    verify = config.get("swarm.verify") if verify is None else verify
    if not branch:
        raise InvalidInput("name the branch on which work lands, as in --land main")
    if not (verify and verify.strip()):
        raise InvalidInput(
            "give the command that work must pass, as in --verify 'make test'; to land it "
            "unchecked, use --verify true"
        )
    if not git.test("show-ref", "--quiet", "--verify", f"refs/heads/{branch}"):
        raise InvalidInput(
            f"the repository has no branch {branch!r} with a commit on it; check the name with "
            "`git branch`, or make a first commit"
        )
    if git.resolve("refs/heads/swarm"):
        raise InvalidInput(
            "tasks get branches named swarm/..., which git cannot make beside your branch "
            "'swarm'; rename it with `git branch -m swarm NAME`"
        )
    changes = {"land": branch, "verify": verify}
    if review is not None:
        changes["review"] = "true" if review else "false"
    if verify_timeout is not None:
        changes["verifyTimeout"] = f"{check_seconds(verify_timeout, 'the timeout', zero=False):f}"
    if (path := board.storage_path.resolve()) != repository.board_path:
        changes["board"] = str(path)
    for name, value in changes.items():
        git("config", "--local", "--replace-all", "--", f"swarm.{name}", value)

    def enable(txn: Transaction) -> None:
        if txn.record(COLLECTION, ENABLED) != (record := {"path": str(git.checkout.folder)}):
            txn.put_record(COLLECTION, ENABLED, record)

    store_of(board).write(enable)
    return Repository(repository.common_dir).settings


def turn_off(board: TaskBoard) -> None:
    """Let tasks complete without landing again. Branches and worktrees stay as they are."""
    for repository in _nearby(board):
        if repository.board_path == board.storage_path.resolve():
            repository.git.run("config", "--local", "--unset-all", "swarm.land", codes=(0, 5))
    store_of(board).write(lambda txn: txn.delete_record(COLLECTION, ENABLED))


def is_configured_for(board: TaskBoard) -> bool:
    """Whether a repository's settings ask this board to land, as when it is made anew."""
    with suppress(GitError):
        return any(
            "swarm.land" in each._config and each.board_path == board.storage_path.resolve()
            for each in _nearby(board)
        )
    return False


def _nearby(board: TaskBoard) -> Iterator[Repository]:
    holder = board.storage_path.resolve().parent
    if (holder / "HEAD").is_file() and (holder / "objects").is_dir():
        yield Repository(holder)
        return
    with suppress(FileNotFoundError, _checkouts.DanglingCheckout):
        for checkout in _checkouts.around(Path.cwd()):
            yield Repository(checkout.common_dir)


def _read_config(common_dir: Path) -> dict[str, str]:
    git = Git(Checkout(common_dir, common_dir, common_dir))
    wanted = r"^(swarm\.|core\.(worktree|bare)$)"
    found = git.run("config", "--local", "--includes", "-z", "--get-regexp", wanted, codes=(0, 1))
    return dict(entry.partition("\n")[::2] for entry in split(found.stdout))


def _check_git(repository: Repository) -> None:
    version = repository.git("version")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_GIT:
        raise GitError(f"landing needs git 2.38 or later, and this is {version}; upgrade it")
    has_no_folder = repository.git.checkout.folder == repository.common_dir
    if has_no_folder and repository._config.get("core.bare") != "true":
        raise InvalidInput(
            f"the git directory {repository.common_dir} does not say where its work tree is; "
            'run `git config core.worktree "$PWD"` at the top of the work tree'
        )
