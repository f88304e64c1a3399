"""Where the board is, and what the caller is called, when nobody says.

A repository's board lies in its git directory, which all worktrees share and `git clean` spares.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from swarm import _checkouts
from swarm._frontend.errors import NoBoard
from swarm._operations.governing import AGENT_VARIABLE as AGENT_VARIABLE
from swarm._operations.governing import login_name
from swarm._storage import SUFFIX, Directory, System, explain, format
from swarm.errors import NotABoard, NotFound
from swarm.task_board import TaskBoard, store_of

BOARD_VARIABLE, RUN_VARIABLE, TOKEN_VARIABLE = "SWARM_BOARD", "SWARM_RUN_ID", "SWARM_CLAIM_TOKEN"
_IN_GIT, _OUTSIDE_GIT = "swarm", ".swarm"


class BoardLocation(NamedTuple):
    """`source` is "option", "environment", "git", "folder" or "state"."""

    path: Path
    source: str


def find(given: str | None) -> BoardLocation:
    """Locate a board that exists. Raises NoBoard."""
    location = choose(given)
    if is_board(location.path):
        return location
    if location.source == "folder" and is_board(apart := map_board()):
        return BoardLocation(apart, "state")
    if location.source in ("option", "environment"):
        whence = f", which {BOARD_VARIABLE} names" if location.source == "environment" else ""
        if any(location.path.glob(f"*{SUFFIX}")):
            raise NoBoard(
                f"there is no board at {location.path}{whence}: it has JSON files, but no .board/ "
                "folder, which git does not copy. If they are tasks, `swarm init --board PATH` "
                "makes a board of them"
            )
        raise NoBoard(
            f"there is no board at {location.path}{whence}; check the path, or create the board "
            "with `swarm init --board PATH`"
        )
    raise NoBoard(
        f"no board was found from {current_folder()}; create one with `swarm init`, or name "
        f"one with --board or {BOARD_VARIABLE}"
    )


def choose(given: str | None) -> BoardLocation:
    """Where the board is, or else where a new one belongs."""
    if named := given or os.environ.get(BOARD_VARIABLE):
        path = Path(os.path.abspath(os.path.expanduser(named)))
        return BoardLocation(path, "option" if given else "environment")
    here = current_folder()
    checkouts = []
    for checkout in _checkouts.around(here):
        if is_board(checkout.common_dir / _IN_GIT):
            return BoardLocation(checkout.common_dir / _IN_GIT, "git")
        checkouts.append(checkout)
    outermost = min((c.folder for c in checkouts if here.is_relative_to(c.folder)), default=None)
    for folder in (here, *here.parents):
        if is_board(folder):
            return BoardLocation(folder, "folder")
        if is_board(path := folder / _OUTSIDE_GIT):
            if checkouts:
                raise NotABoard(
                    f"the board {path} is in a work tree, where other worktrees miss it and `git "
                    f"clean` deletes it; move it to {checkouts[0].common_dir / _IN_GIT}, or name "
                    "it with --board"
                )
            return BoardLocation(path, "folder")
        if folder == outermost:
            break
    if checkouts:
        return BoardLocation(checkouts[0].common_dir / _IN_GIT, "git")
    return BoardLocation(here / _OUTSIDE_GIT, "folder")


def find_or_choose(given: str | None) -> Path:
    """The board for `swarm map`, which need not exist yet.

    A new one does not go into the current folder, where the next `find .` would feed it to a map.
    """
    path, source = choose(given)
    if source == "folder" and not is_board(path):
        path = map_board()
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    elif not is_board(path) and any(path.glob(f"*{SUFFIX}")):
        find(given)  # refuses a folder of other JSON files
    return path


def map_board() -> Path:
    """Where `swarm map` keeps its board for the current folder, while that has no other."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    digest = hashlib.blake2b(os.fsencode(current_folder()), digest_size=6).hexdigest()
    return Path(state, "swarm", digest).absolute()


def check_writable(board: TaskBoard) -> None:
    store_of(board).write(lambda txn: None)


def is_board(path: Path) -> bool:
    try:
        return format.is_board(Directory(path, System(None)))
    except OSError as error:
        raise explain(error, str(path)) from error


def current_folder() -> Path:
    """The current folder, or $PWD if it was deleted, as a worktree is once it has landed."""
    try:
        return Path.cwd()
    except FileNotFoundError:
        if os.path.isabs(former := os.environ.get("PWD", "")):
            return Path(former)
        raise NoBoard("the current folder was deleted; change to the repository's") from None


def default_agent() -> str:
    """SWARM_AGENT, else the name that goes with the linked worktree, else the user's."""
    if name := os.environ.get(AGENT_VARIABLE):
        return name
    with suppress(NotFound, OSError):
        for checkout in _checkouts.around(current_folder()):
            if checkout.is_linked:
                return checkout.agent
    return login_name("agent")
