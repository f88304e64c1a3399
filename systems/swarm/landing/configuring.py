"""Turning landing on and off, and changing its settings."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from swarm._checkouts import Checkout
from swarm._operations import landing
from swarm._queries.git_work import lands, refuse_inside_claim
from swarm._util.validation import Duration, check_text, names, to_seconds
from swarm.errors import InvalidInput
from swarm.landing.errors import GitError, LandingWaits
from swarm.landing.git import Git
from swarm.landing.repository import LandingSettings, Repository, nearby, repository_of
from swarm.task_board import TaskBoard, store_of

_OLDEST_GIT = (2, 38)  # for `merge-tree --write-tree`


def settings(board: TaskBoard) -> LandingSettings | None:
    """How the board's work lands, or None if it does not."""
    return repository_of(board).settings if store_of(board).read(lands) else None


def set_up(
    board: TaskBoard,
    branch: str | None = None,
    verify: str | None = None,
    *,
    review: bool | None = None,
    verify_timeout: Duration | None = None,
    remote: str | None = None,
    setup: str | None = None,
    copy: str | Iterable[str] | None = None,
    protect: str | Iterable[str] | None = None,
    protect_check: bool | None = None,
) -> LandingSettings:
    """Have the board's work land on `branch`, once the shell command `verify` has passed.

    The repository is the one whose git directory holds the board, or else the one around the
    current folder. What is left out stays as it was set before, and an empty `remote`, `setup` or
    `copy` is removed. `protect` adds patterns, and `protect_check=False` forgets them.

    Raises InvalidInput, GitError, or PermissionDenied from inside a claim.
    """
    check_text("a branch, a remote or a command", branch, verify, remote, setup)
    store_of(board).read(lambda view: refuse_inside_claim(view, "change how work lands"))
    version = Git(Checkout(path := board.storage_path.resolve(), path, path))("version")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_GIT:
        raise GitError(f"landing needs git 2.38 or later, and this is {version}; upgrade it")
    repository = next(nearby(board), None)
    if repository is None:
        raise InvalidInput("work can land only in a git repository; run this from inside one")
    repository.require_trusted()
    if protect is not None:
        protect_check = protect_check is not False
    given = {
        "land": branch and branch.removeprefix("refs/heads/"),
        "verify": verify,
        "remote": remote,
        "setup": setup,
        "review": None if review is None else str(bool(review)).lower(),
        "protectcheck": None if protect_check is None else str(bool(protect_check)).lower(),
        "board": None if repository.is_boards else path,
    }
    if verify_timeout is not None:
        given["verifytimeout"] = f"{to_seconds(verify_timeout, 'the timeout', zero=False):f}"
    changes = {name: [str(value)] for name, value in given.items() if value is not None}
    if copy is not None:
        changes["copy"] = [_path_to_copy(repository, each) for each in names(copy) if each]
    if protect_check is False:
        changes["protect"] = []
    elif protect is not None:
        changes["protect"] = [*repository.values("swarm.protect"), *names(protect)]
    # They are tried before any is stored.
    repository.config.update({f"swarm.{name}": values for name, values in changes.items()})
    _check_settings(repository)
    for name, values in changes.items():
        _store(repository, name, values)
    stored = Repository(board, repository.common_dir)
    record = {"path": str(stored.folder), "settings": stored.gate_digest}
    stored.store.write(lambda txn: landing.turn_on(txn, record))
    return stored.settings


def turn_off(board: TaskBoard) -> None:
    """Let tasks complete without landing again. Branches and worktrees stay as they are.

    Work that waits in the queue is put on hold.
    """
    store_of(board).read(lambda view: refuse_inside_claim(view, "change how work lands"))
    for repository in nearby(board):
        if repository.is_boards:
            _store(repository, "land", [])
    store_of(board).write(landing.turn_off)


def is_configured_for(board: TaskBoard) -> bool:
    """Whether a repository's settings ask this board to land, as when it is made anew."""
    with suppress(GitError):
        return any(each.is_boards and each.value("swarm.land") for each in nearby(board))
    return False


def _store(repository: Repository, name: str, values: list[str]) -> None:
    git, key = repository.git, f"swarm.{name}"
    wanted = list(dict.fromkeys(filter(None, values)))
    if not wanted:
        git("config", "--local", "--unset-all", key, codes=(0, 5))
    for at, value in enumerate(wanted):
        git("config", "--local", "--add" if at else "--replace-all", "--", key, value)


def _check_settings(repository: Repository) -> None:
    if repository.folder == repository.common_dir and not repository.is_on("core.bare"):
        raise InvalidInput(
            f"the git directory {repository.common_dir} does not say where its work tree is; "
            'run `git config core.worktree "$PWD"` at the top of the work tree'
        )
    if not repository.value("swarm.land"):
        raise InvalidInput("name the branch on which work lands, as in --land main")
    if not (repository.value("swarm.verify") or "").strip():
        raise InvalidInput(
            "give the command that work must pass, as in --verify 'make test'; to land it "
            "unchecked, use --verify true"
        )
    git, branch, remote = repository.git, repository.settings.branch, repository.settings.remote
    if remote and remote not in git("remote").splitlines():
        raise InvalidInput(f"the repository has no remote {remote!r}; see `git remote`")
    try:
        repository.fetch()
    except LandingWaits as error:
        raise InvalidInput(
            f"cannot fetch {branch!r}. If it is not there yet, make it with "
            f"`git push {remote} HEAD:refs/heads/{branch}`. Git failed {error}"
        ) from None
    if not git("show-ref", "--verify", repository.main_ref, codes=(0, 1, 128)):
        raise InvalidInput(
            f"the repository has no branch {branch!r} with a commit on it; check the name with "
            "`git branch`, or make a first commit"
        )
    if git.resolve("refs/heads/swarm"):
        raise InvalidInput(
            "tasks get branches named swarm/..., which git cannot make beside your branch "
            "'swarm'; rename it with `git branch -m swarm NAME`"
        )


def _path_to_copy(repository: Repository, given: str) -> str:
    home = repository.folder
    path = Path(os.path.normpath(home / given))
    if home not in path.parents or path.is_relative_to(repository.common_dir):
        raise InvalidInput(f"only a file or folder inside {home} can be copied, not {given!r}")
    name = str(path.relative_to(home))
    if not path.exists():
        raise InvalidInput(f"there is no {name!r} to copy in {home}; name it from that folder")
    if repository.git.paths("ls-files", "--", name):
        raise InvalidInput(
            f"git tracks {name!r}, or files in it, so each worktree has those already; name only "
            "what git leaves out"
        )
    return name
