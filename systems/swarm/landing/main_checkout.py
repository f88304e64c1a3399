"""Updating a checkout of main when main moves, without overwriting a person's changes there.

We hold git's own `index.lock` from before main moves until the files have followed. A commit made
in between would be built on the old index, and would undo the landing.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from swarm.landing import changes
from swarm.landing.errors import GitError, LandingWaits
from swarm.landing.git import Git, name_some, output_of
from swarm.landing.repository import Repository

# Our index.lock is a symbolic link to this text, so that one left by a kill is known to be ours.
_OUR_LOCK = "swarm is landing; if it was killed, run: swarm status"


def find(repository: Repository) -> list[Git]:
    """The checkouts of the local main. Raises LandingWaits if one is rebasing it."""
    found = []
    listing = repository.git("worktree", "list", "--porcelain", "-z").split("\0\0")
    for position, entry in enumerate(filter(None, listing)):
        facts = dict(line.partition(" ")[::2] for line in entry.split("\0"))
        folder = Path(facts["worktree"])
        checkout = repository.checkout_at(folder) if position else repository.git.checkout
        if checkout is None or "bare" in facts or (position and not checkout.is_linked):
            continue
        if changes.being_rebased(git := Git(checkout)) == repository.local_ref:
            raise LandingWaits(f"for the rebase in {git.folder} to end")
        if facts.get("branch") == repository.local_ref:
            found.append(git)
    return found


class Obstacles:
    """What keeps changes from landing in the checkouts of main, as they are at this moment.

    With a remote nothing does: a checkout that cannot follow stays behind.
    """

    def __init__(self, repository: Repository) -> None:
        followers = [] if repository.settings.remote else find(repository)
        self._uncommitted = [(git, git.uncommitted_paths()) for git in followers]

    def to(self, old: str, new: str) -> str | None:
        found = (_obstacle(git, old, new, uncommitted) for git, uncommitted in self._uncommitted)
        return next(filter(None, found), None)


def require_updatable(git: Git, old: str, new: str) -> None:
    """Raises LandingWaits unless the checkout can go from `old` to `new` and lose nothing."""
    if os.path.lexists(_lock_path(git)):
        raise _busy(git)
    if obstacle := _obstacle(git, old, new, git.uncommitted_paths()):
        raise LandingWaits(obstacle)
    with _scratch_index(git) as (scratch, _):
        trial = scratch.run("read-tree", "--dry-run", "-m", "-u", old, new, codes=(0, 128))
    if trial.returncode:
        raise LandingWaits(f"because git cannot update {git.folder}: {output_of(trial)}")


def _obstacle(git: Git, old: str, new: str, uncommitted: list[str]) -> str | None:
    if changes.being_merged(git):
        return f"for the merge in {git.folder} to end"
    changed = set(git.changed_paths(old, new))
    in_the_way = changed.intersection(uncommitted)
    # Git would silently replace ignored files, so whatever lies on a new path counts.
    for path in git.changed_paths(old, new, "--diff-filter=A"):
        in_the_way.update(_occupants(git.folder, path, changed))
    if in_the_way:
        paths = name_some(in_the_way)
        return f"for uncommitted changes in {git.folder}: commit, stash or move {paths}"
    return None


def lock(git: Git) -> None:
    """Take the checkout's `index.lock`. Raises LandingWaits if another git holds it."""
    try:
        _lock_path(git).symlink_to(_OUR_LOCK)
    except FileExistsError:
        if not _is_ours(_lock_path(git)):
            raise _busy(git) from None


def unlock_all(repository: Repository) -> None:
    for git_dir in (repository.common_dir, *(repository.common_dir / "worktrees").glob("*")):
        if _is_ours(path := git_dir / "index.lock"):
            path.unlink()


def follow(git: Git, old: str, new: str) -> None:
    """Update the index and the files, under `lock`, after `require_updatable`."""
    try:
        with _scratch_index(git) as (scratch, path):
            scratch("read-tree", "-m", "-u", old, new)
            path.replace(git.checkout.git_dir / "index")
    except GitError:  # a file was saved since `require_updatable`
        catch_up(git, old, new)


def catch_up(git: Git, old: str, new: str) -> None:
    """Finish a `follow` that was cut short at any point. Later edits stay as they are."""
    with _scratch_index(git) as (scratch, path):
        moved_on = set(scratch.paths("diff-index", "--cached", "--name-only", old))
        behind = set(git.changed_paths(old, new)) - moved_on
        not_old = {*scratch.paths("diff-files", "--name-only")}
        not_old.update(git.changed_paths(old, new, "--diff-filter=A"))
        edited = {name for name in behind & not_old if not _is_half_written(git, new, name)}
        for names, where in ((behind - edited, ["--worktree"]), (edited, [])):
            if names:
                options = ("--staged", *where, "--pathspec-from-file=-", "--pathspec-file-nul")
                scratch("restore", f"--source={new}", *options, stdin="\0".join(names))
        path.replace(git.checkout.git_dir / "index")


def _is_half_written(git: Git, new: str, name: str) -> bool:
    """Whether git was killed while writing the file: it is missing, or a prefix of the new one."""
    path = git.folder / name
    if path.is_symlink() or not path.is_file():
        return not os.path.lexists(path)
    wanted = git.run("cat-file", "--filters", f"{new}:{name}", codes=(0, 128))
    return wanted.returncode == 0 and wanted.stdout.startswith(path.read_bytes())


def _occupants(folder: Path, name: str, changed: set[str]) -> Iterator[str]:
    """The files at, above or below a new path, other than those that the change removes."""
    path = folder / name
    if path.is_dir() and not path.is_symlink():
        below = (str(each.relative_to(folder)) for each in path.rglob("*") if not each.is_dir())
        yield from (each for each in below if each not in changed)
    elif os.path.lexists(path):
        yield name
    for parent in map(str, Path(name).parents):
        if (folder / parent).is_file() and parent not in changed:
            yield parent


@contextmanager
def _scratch_index(git: Git) -> Iterator[tuple[Git, Path]]:
    """A refreshed copy of the index, beside it."""
    with TemporaryDirectory(dir=git.checkout.git_dir, prefix="swarm-index-") as folder:
        path = Path(folder, "index")
        with suppress(FileNotFoundError):
            # Keep its modification time, which git compares with the files' to notice very recent
            # edits.
            shutil.copy2(git.checkout.git_dir / "index", path)
        scratch = git.with_index(path)
        scratch.run("update-index", "-q", "--refresh", codes=(0, 1))
        yield scratch, path


def _busy(git: Git) -> LandingWaits:
    return LandingWaits(
        f"for another git in {git.folder}; if none is running, remove {_lock_path(git)}"
    )


def _lock_path(git: Git) -> Path:
    return git.checkout.git_dir / "index.lock"


def _is_ours(path: Path) -> bool:
    return path.is_symlink() and os.readlink(path) == _OUR_LOCK
