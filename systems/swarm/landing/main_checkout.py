"""Moving the local main and its checkouts, without overwriting a person's changes there.

We hold git's own `index.lock` from before main moves until the files have followed. A commit made
in between would be built on the old index, and would undo the landing.
"""

import os
from collections.abc import Container, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from swarm.landing.errors import GitError, LandingWaits
from swarm.landing.git import ABSENT, Git, name_some, output_of
from swarm.landing.repository import Repository

# Our index.lock is a symbolic link to this text, so that one left by a kill is known to be ours.
_OUR_LOCK = "swarm is landing; if it was killed, run: swarm status"


def find(repository: Repository) -> Iterator[Git]:
    """The checkouts of the local main. Raises LandingWaits if one is rebasing it."""
    listing = repository.git("worktree", "list", "--porcelain", "-z").split("\0\0")
    for position, entry in enumerate(filter(None, listing)):
        facts = dict(line.partition(" ")[::2] for line in entry.split("\0"))
        folder = Path(facts["worktree"])
        checkout = repository.checkout_at(folder) if position else repository.git.checkout
        if checkout is None or "bare" in facts or (position and not checkout.is_linked):
            continue
        if (git := Git(checkout)).being_rebased() == repository.local_ref:
            raise LandingWaits(f"for the rebase in {git.folder} to end")
        if facts.get("branch") == repository.local_ref:
            yield git


def obstacle(git: Git, changed: dict[str, tuple[str, str]], uncommitted: list[str]) -> str | None:
    """What the checkout would lose by taking in these `differences`, in words."""
    if git.being_merged():
        return f"for the merge in {git.folder} to end"
    in_the_way = changed.keys() & uncommitted
    for path, (before, _) in changed.items():
        if before.startswith(ABSENT):  # git would silently replace ignored files there
            in_the_way.update(_occupants(git.folder, path, changed))
    if in_the_way:
        paths = name_some(in_the_way)
        return f"for uncommitted changes in {git.folder}: commit, stash or move {paths}"
    return None


def updatable(repository: Repository, old: str, new: str) -> list[Git]:
    """The checkouts of main. Raises LandingWaits unless each can follow it and lose nothing."""
    checkouts = list(find(repository))
    for git in checkouts:
        if os.path.lexists(git.git_dir / "index.lock"):
            raise _busy(git)
        if why := obstacle(git, repository.git.differences(old, new), git.uncommitted_paths()):
            raise LandingWaits(why)
    return checkouts


def move(repository: Repository, old: str, new: str, checkouts: list[Git]) -> None:
    """Move the branch if it is at `old`, and the `updatable` checkouts. `unlock` must follow.

    Raises LandingWaits if a trial shows that one cannot follow.
    """
    with ExitStack() as stack:
        indexes = {git: stack.enter_context(_locked_index(git)) for git in checkouts}
        for git, scratch in indexes.items():
            trial = scratch.run("read-tree", "--dry-run", "-m", "-u", old, new, codes=(0, 128))
            if trial.returncode:
                raise LandingWaits(f"because git cannot update {git.folder}: {output_of(trial)}")
        moving = ("--create-reflog", "-m", "swarm: land", repository.local_ref, new, old)
        repository.git.run("update-ref", *moving, hooks=repository.hooks)
        for git, scratch in indexes.items():
            try:
                scratch("read-tree", "-m", "-u", old, new)
                os.replace(scratch.variables["GIT_INDEX_FILE"], git.git_dir / "index")
            except GitError:  # a file was saved since the trial
                catch_up(git, old, new)


def catch_up(git: Git, old: str, new: str) -> None:
    """Finish a checkout's `move` that was cut short at any point. Later edits stay as they are."""
    with _locked_index(git) as scratch:
        moved_on = scratch.paths("diff-index", "--cached", "--name-only", old)
        behind = git.differences(old, new).keys() - moved_on
        not_old = {*scratch.paths("diff-files", "--name-only")}
        not_old.update(git.differences(old, new, "--diff-filter=A"))
        edited = {name for name in behind & not_old if not _is_half_written(git, new, name)}
        for names, where in ((behind - edited, ["--worktree"]), (edited, [])):
            if names:
                options = ("--staged", *where, "--pathspec-from-file=-", "--pathspec-file-nul")
                scratch("restore", f"--source={new}", *options, stdin="\0".join(names))
        os.replace(scratch.variables["GIT_INDEX_FILE"], git.git_dir / "index")


def unlock(repository: Repository) -> None:
    for git_dir in (repository.common_dir, *(repository.common_dir / "worktrees").glob("*")):
        if _is_ours(path := git_dir / "index.lock"):
            path.unlink()


@contextmanager
def _locked_index(git: Git) -> Iterator[Git]:
    """Lock the index until `unlock`, and give a refreshed copy of it."""
    try:
        (path := git.git_dir / "index.lock").symlink_to(_OUR_LOCK)
    except FileExistsError:
        if not _is_ours(path):
            raise _busy(git) from None
    with git.scratch_index() as scratch:
        scratch("update-index", "-q", "--refresh", codes=(0, 1))
        yield scratch


def _busy(git: Git) -> LandingWaits:
    lock = git.git_dir / "index.lock"
    return LandingWaits(f"for another git in {git.folder}; if none is running, remove {lock}")


def _is_ours(path: Path) -> bool:
    return path.is_symlink() and os.readlink(path) == _OUR_LOCK


def _is_half_written(git: Git, new: str, name: str) -> bool:
    """Whether git was killed while writing the file: it is missing, or a prefix of the new one."""
    path = git.folder / name
    if path.is_symlink() or not path.is_file():
        return not os.path.lexists(path)
    wanted = git.run("cat-file", "--filters", f"{new}:{name}", codes=(0, 128))
    return wanted.returncode == 0 and wanted.stdout.startswith(path.read_bytes())


def _occupants(folder: Path, name: str, changed: Container[str]) -> Iterator[str]:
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
