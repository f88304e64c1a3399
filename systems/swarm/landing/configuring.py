"""Turning landing on and off, and changing its settings."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from swarm._operations import landing
from swarm._queries.git_work import COLLECTION, ENABLED, lands, refuse_inside_claim
from swarm._util.validation import Duration, check_text, names, to_seconds
from swarm.errors import InvalidInput, InvalidState
from swarm.landing.errors import GitError
from swarm.landing.repository import LandingSettings, Repository, naming, nearby, repository_of
from swarm.task_board import TaskBoard, store_of

_OLDEST_GIT = (2, 38)  # for `merge-tree --write-tree`
_CHANGE = "change how work lands"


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
    store_of(board).read(lambda view: refuse_inside_claim(view, _CHANGE))
    repository = next(nearby(board), None)
    if repository is None:
        raise InvalidInput("work can land only in a git repository; run this from inside one")
    _check_git(repository)
    branch = repository.value("swarm.land") if branch is None else branch
    verify = repository.value("swarm.verify") if verify is None else verify
    if not branch:
        raise InvalidInput("name the branch on which work lands, as in --land main")
    if not (verify and verify.strip()):
        raise InvalidInput(
            "give the command that work must pass, as in --verify 'make test'; to land it "
            "unchecked, use --verify true"
        )
    branch = branch.removeprefix("refs/heads/")
    _check_branch(repository, branch, remote)

    changes = {"land": [branch], "verify": [verify]}
    for name, text in (("remote", remote), ("setup", setup)):
        if text is not None:
            changes[name] = [text]
    if copy is not None:
        changes["copy"] = [_path_to_copy(repository, path) for path in names(copy) if path]
    if protect is not None:
        changes["protect"] = [*repository.values("swarm.protect"), *names(protect)]
        protect_check = protect_check is not False
    if protect_check is False:
        changes["protect"] = []
    for name, flag in (("review", review), ("protectCheck", protect_check)):
        if flag is not None:
            changes[name] = ["true" if flag else "false"]
    if verify_timeout is not None:
        changes["verifyTimeout"] = [f"{to_seconds(verify_timeout, 'the timeout', zero=False):f}"]
    if (path := board.storage_path.resolve()) != repository.board_path:
        changes["board"] = [str(path)]
    for name, values in changes.items():
        _store(repository, name, values)
    repository = Repository(repository.common_dir)
    record = {"path": str(repository.git.folder), "settings": repository.gate_digest}
    store_of(board).write(lambda txn: landing.turn_on(txn, record))
    return repository.settings


def turn_off(board: TaskBoard) -> None:
    """Let tasks complete without landing again. Branches and worktrees stay as they are.

    Work that waits in the queue is put on hold.
    """
    store_of(board).read(lambda view: refuse_inside_claim(view, _CHANGE))
    if repository := naming(board):
        _store(repository, "land", [])
    store_of(board).write(landing.turn_off)


def is_configured_for(board: TaskBoard) -> bool:
    """Whether a repository's settings ask this board to land, as when it is made anew."""
    with suppress(GitError):
        return bool((repository := naming(board)) and repository.value("swarm.land"))
    return False


def require_unaltered(board: TaskBoard, repository: Repository) -> None:
    """Raises InvalidState if the settings were changed with `git config`, as any agent can."""
    record = store_of(board).read(lambda view: view.record(COLLECTION, ENABLED)) or {}
    if record.get("settings") not in (None, repository.gate_digest):
        raise InvalidState(
            "the landing's settings were changed without `swarm init`; read `git config "
            "--get-regexp ^swarm`, and confirm them with `swarm init`"
        )


def _store(repository: Repository, name: str, values: list[str]) -> None:
    git, key = repository.git, f"swarm.{name}"
    wanted = list(dict.fromkeys(filter(None, values)))
    if not wanted:
        git.run("config", "--local", "--unset-all", key, codes=(0, 5))
    for at, value in enumerate(wanted):
        git("config", "--local", "--add" if at else "--replace-all", "--", key, value)


def _check_git(repository: Repository) -> None:
    version = repository.git("version")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_GIT:
        raise GitError(f"landing needs git 2.38 or later, and this is {version}; upgrade it")
    repository.require_trusted()
    if repository.git.folder == repository.common_dir and repository.value("core.bare") != "true":
        raise InvalidInput(
            f"the git directory {repository.common_dir} does not say where its work tree is; "
            'run `git config core.worktree "$PWD"` at the top of the work tree'
        )


def _check_branch(repository: Repository, branch: str, remote: str | None) -> None:
    git = repository.git
    if remote := repository.value("swarm.remote") if remote is None else remote:
        if remote not in git("remote").splitlines():
            raise InvalidInput(f"the repository has no remote {remote!r}; see `git remote`")
        try:
            repository.fetch_branch(remote, branch)
        except GitError as error:
            raise InvalidInput(
                f"cannot fetch {branch!r} from {remote}. If it is not there yet, make it with "
                f"`git push {remote} HEAD:refs/heads/{branch}`. {error}"
            ) from None
    elif git.run("show-ref", "--verify", f"refs/heads/{branch}", codes=(0, 1, 128)).returncode:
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
    home = repository.git.folder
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
