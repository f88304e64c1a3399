"""Finding the git checkouts around a folder.

It reads git's own files, because starting git would cost more than a claim.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from swarm.errors import NotFound

AGENT_FILE = "swarm-agent"  # in the git directory of a worktree that was made for a claim


class DanglingCheckout(NotFound):
    """A `.git` file names a git directory that is not there."""

    code = "dangling_worktree"


class Checkout(NamedTuple):
    """A work tree, or a bare repository."""

    folder: Path
    git_dir: Path  # its own HEAD and index are here
    common_dir: Path  # the git directory that all worktrees of the repository share

    @property
    def is_linked(self) -> bool:
        """Whether `git worktree add` made it."""
        return self.git_dir != self.common_dir

    @property
    def agent(self) -> str:
        """Who works in a linked worktree: the agent that it was made for, else its own name."""
        return first_line(self.git_dir / AGENT_FILE) or self.git_dir.name

    @property
    def main_folder(self) -> Path:
        """The repository's first work tree, or its git directory if that does not lie in one."""
        return _first_folder(self.common_dir) if self.is_linked else self.folder


def around(start: Path) -> Iterator[Checkout]:
    """The checkout that contains `start`, then, while that is a submodule, its superproject.

    Raises DanglingCheckout on reaching a broken one.
    """
    checkout = nearest(start)
    while checkout:
        yield checkout
        checkout = _superproject(checkout)


def nearest(start: Path) -> Checkout | None:
    """The innermost checkout that contains `start`, or None. Raises DanglingCheckout."""
    return next(filter(None, map(at, (start, *start.parents))), None)


def in_main_worktree(path: Path) -> Path:
    """The same place in the repository's first work tree, if `path` is in a linked one."""
    try:
        checkout = nearest(path)
    except (DanglingCheckout, OSError):
        return path
    return checkout.main_folder / path.relative_to(checkout.folder) if checkout else path


def first_line(path: Path) -> str:
    """A file's first line, stripped. Empty if there is no such file."""
    if not os.path.isfile(path):
        return ""
    with path.open("rb") as file:
        return os.fsdecode(file.readline(8192)).strip()


def at(folder: Path) -> Checkout | None:
    """The checkout whose top is `folder`, or None. Raises DanglingCheckout."""
    marker = folder / ".git"
    if os.path.isfile(marker / "HEAD"):
        return Checkout(folder, marker, marker)
    if git_dir := git_dir_of(folder):
        common_dir = _common_dir(git_dir)
        if not (os.path.isfile(git_dir / "HEAD") and os.path.isdir(common_dir / "objects")):
            raise DanglingCheckout(
                f"{marker} points to the git directory {git_dir}, which is not there. If the "
                "repository was moved, run `git worktree repair` in it; in a container, mount it "
                "at that path; or name the board with --board"
            )
        return Checkout(folder, git_dir, common_dir)
    if os.path.isfile(folder / "HEAD") and os.path.isdir(folder / "objects"):
        return Checkout(folder, folder, folder)
    return None


def git_dir_of(folder: Path) -> Path | None:
    """The git directory that the folder's `.git` file names, whether or not it is there."""
    key, _, pointer = first_line(folder / ".git").partition(":")
    return (folder / pointer.strip()).resolve() if key == "gitdir" else None


def _common_dir(git_dir: Path) -> Path:
    return (git_dir / first_line(git_dir / "commondir")).resolve()


def _superproject(inner: Checkout) -> Checkout | None:
    """The checkout of which `inner` is a submodule. Merely lying inside another does not count."""
    for outer_dir in inner.common_dir.parents:
        # Git keeps a submodule's git directory in its superproject's, under `modules`.
        if outer_dir.name == "modules" and os.path.isfile(outer_dir.parent / "HEAD"):
            around_it = None if inner.is_linked else nearest(inner.folder.parent)
            common_dir = _common_dir(outer_dir.parent)
            return around_it or Checkout(_first_folder(common_dir), common_dir, common_dir)
    folder = inner.main_folder
    outer = nearest(folder.parent) if folder != folder.parent else None
    return outer if outer and folder in _submodule_folders(outer) else None


def _first_folder(common_dir: Path) -> Path:
    return common_dir.parent if common_dir.name == ".git" else common_dir


def _submodule_folders(checkout: Checkout) -> set[Path]:
    listing = checkout.folder / ".gitmodules"
    lines = os.fsdecode(listing.read_bytes()).splitlines() if os.path.isfile(listing) else []
    settings = (line.partition("=") for line in lines)
    paths = (value.strip().strip('"') for key, _, value in settings if key.strip() == "path")
    return {checkout.folder / path for path in paths}
