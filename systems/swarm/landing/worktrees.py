"""Nothing that an agent wrote is deleted, unless it is on main or is ignored litter beside it.

A task keeps every worktree that it was given until it ends, and `clear_away` alone gives them up.
A worktree is *disposable* while a file of its name is in `swarm-landing/disposable/`: from before
it is made until it is handed to a claim, and again once it is given up. Nothing else is deleted,
and whatever a kill leaves half made or half removed is cleared by the next `sweep`.

Callers that change anything hold the repository lock.
"""

import json
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from pydantic import BaseModel

from swarm._checkouts import AGENT_FILE, Checkout, first_line
from swarm.landing import changes, submodules
from swarm.landing.errors import GitError, LandingRefused
from swarm.landing.git import Git
from swarm.landing.lease import base_ref, change_ref, ref_of
from swarm.landing.locks import clear_stale_git_locks, try_lock
from swarm.landing.repository import WORKTREES, Repository

_ASSIGNMENT_FILE = "swarm-claim.json"


class Assignment(BaseModel):
    """What a worktree is used for. It is kept in the worktree's git directory.

    A worker's flags are kept here, and not on the board, so that a `swarm done` from inside its
    program is subject to the same checks and review.
    """

    task_id: str
    name: str
    claim: str = ""
    claimed_at: float | None = None
    run_id: str | None = None
    review: bool = False
    run_commands: bool = False
    is_ready: bool = False  # it has been prepared for this claim
    is_left: bool = False  # its holder has handed the work in
    is_borrowed: bool = False  # it is the agent's own, and is never removed
    returns_to: str | None = None  # what a borrowed one had checked out
    is_saved: bool = False  # the work goes on in another worktree
    saved_as: str | None = None  # the commit that had all its files then
    leftovers: list[str] = []  # files in no commit, still to be moved to that worktree
    copied: list[str] = []
    before_setup: str | None = None  # its tree, for as long as the setup command has not ended
    generated: dict[str, tuple[str, str]] = {}  # the `differences` that the setup command made
    litter: list[str] = []  # the ignored paths that it had before any agent


class Worktree:
    """A worktree that serves a task."""

    def __init__(self, repository: Repository, checkout: Checkout, assignment: Assignment) -> None:
        self._repository, self.git, self.assignment = repository, Git(checkout), assignment
        self.folder, self.ref = checkout.folder, ref_of(assignment.name)

    def assign(self, **facts: object) -> None:
        self.assignment = self.assignment.model_copy(update=facts)
        git_dir, text = self.git.checkout.git_dir, json.dumps(self.assignment.model_dump())
        if not self.assignment.is_borrowed:
            _write(_spare_copies(self._repository) / git_dir.name, text)
        _write(git_dir / _ASSIGNMENT_FILE, text)

    def base(self) -> str:
        tips = self.git("rev-parse", "HEAD"), *changes.being_merged(self.git)
        return changes.base_of(self._repository, self.assignment.name, *tips)

    @contextmanager
    def staged(self, base: str, *, strict: bool = False) -> Iterator[Git]:
        """The agent's work, staged: without what was copied here, or made by the setup command."""
        assignment = self.assignment
        with changes.staged(self.git, base, assignment.copied, strict=strict) as scratch:
            if assignment.before_setup:  # no agent has been here since
                scratch("read-tree", assignment.before_setup)
            elif generated := assignment.generated:
                now = changes.differences(scratch, base, scratch("write-tree"))
                same = [path for path in generated if path in now]
                same = [path for path in same if now[path][1] == generated[path][1]]
                changes.set_entries(scratch, [f"{generated[path][0]}\t{path}" for path in same])
            yield scratch

    def snapshot(self, base: str) -> str:
        with self.staged(base) as scratch:
            return scratch("write-tree")

    def ignored(self) -> list[str]:
        """The ignored files. A folder of them is one entry."""
        options = ("--ignored", "--exclude-standard", "--directory", "--no-empty-directory")
        return self.git.paths("ls-files", "--others", *options)

    def return_to_branch(self) -> None:
        """If the agent has left the task's branch, make one line of work that branch again."""
        git, repository = self.git, self._repository
        locks = [repository.common_dir / f"{self.ref}.lock"]
        if not self.assignment.is_borrowed:
            locks += git.checkout.git_dir.glob("*.lock")
        clear_stale_git_locks(locks)
        if git.current_ref() == self.ref:
            return
        head, tip = git("rev-parse", "HEAD"), git.resolve(self.ref)
        if tip and not git.is_ancestor(tip, head):
            if self.base() == head and self.snapshot(head) == git.tree_of(head):
                head = tip  # it has only looked at main
                git("read-tree", "-m", "-u", "HEAD", tip)
            else:
                git.committing("update-ref", f"{self.ref}-{tip[:8]}", tip)
        git.committing("update-ref", self.ref, head)
        git.committing("symbolic-ref", "HEAD", self.ref)

    def save(self, tree: str, base: str) -> str:
        """Commit a snapshot on the task's branch, concluding any merge. Returns the new tip."""
        git, merged = self.git, changes.being_merged(self.git)
        tip, tip_tree = git("rev-parse", "HEAD", "HEAD^{tree}").split()
        if base not in merged and not git.is_ancestor(base, tip):
            merged.append(base)  # so that git's own merges start from the same base
        if tree != tip_tree or merged:
            tip = git.commit(tree, [tip, *merged], save_message(self.assignment.task_id))
            git.committing("update-ref", "HEAD", tip)
        git.committing("reset", "--quiet")
        return tip

    def retire(self) -> None:
        """Put the work on the task's branch, so that it can go on in another worktree."""
        git, saved = self.git, self.git.resolve(self.ref)
        if not changes.being_rebased(git):  # else the branch has the work from before the rebase
            self.return_to_branch()
            tree = self.snapshot(base := self.base())
            if changes.being_merged(git) and not changes.edited_since_merge(git, tree):
                git.committing("merge", "--abort")  # the next holder gets the merge afresh
                tree, base = git.tree_of("HEAD"), self.base()
            saved = self.save(tree, base)
        if self.assignment.is_borrowed:
            self.give_back()
            return
        git.committing("update-ref", "--no-deref", "HEAD", "HEAD")
        loose = git.paths("ls-files", "--others", "--directory") + submodules.make_movable(git)
        self.assign(is_saved=True, saved_as=saved, leftovers=loose)

    def give_back(self) -> None:
        """Return a borrowed worktree to its owner, as it was lent."""
        if former := self.assignment.returns_to:
            with suppress(GitError):  # it stays on the task's branch
                self.git.committing("checkout", "--quiet", "--no-overwrite-ignore", former, "--")
        (self.git.checkout.git_dir / _ASSIGNMENT_FILE).unlink()

    def holds_more_than(self, change: str, *, has_landed: bool) -> bool:
        """Whether removing it would lose anything that the commit `change` lacks."""
        assignment = self.assignment
        known = assignment.saved_as or change
        # What has been moved out of a retired worktree looks deleted.
        kinds = ["--diff-filter=d"] if assignment.is_saved else []
        try:
            if not has_landed and set(self.ignored()).difference(assignment.litter):
                return True
            edits = self.git.changed_paths(known, self.snapshot(known), *kinds)
            return bool(edits) or submodules.hold_work(self.git)
        except (GitError, LandingRefused):
            return True


def save_message(task_id: str) -> str:
    return f"Save unfinished work on {task_id}"


def at(repository: Repository, checkout: Checkout) -> Worktree | None:
    """The checkout as a task's worktree, if it is one."""
    try:
        text = (checkout.git_dir / _ASSIGNMENT_FILE).read_bytes()
        assignment = Assignment.model_validate(json.loads(text))
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    return Worktree(repository, checkout, assignment)


def of_task(repository: Repository, name: str) -> list[Worktree]:
    """The task's worktrees. All but one at most have been retired."""
    _adopt_pruned(repository, name)
    found = []
    for checkout in _linked(repository):
        worktree = at(repository, checkout)
        if worktree is None or worktree.assignment.name != name:
            continue
        if worktree.assignment.is_borrowed:
            if _is_lent(repository, worktree):
                found.append(worktree)
        elif folder := _reconnect(repository, checkout):
            checkout = checkout._replace(folder=folder)
            found.append(Worktree(repository, checkout, worktree.assignment))
    return found


def current(repository: Repository, name: str) -> Worktree | None:
    """The worktree in which the task's work goes on."""
    return next((each for each in of_task(repository, name) if not each.assignment.is_saved), None)


def create(repository: Repository, folder: Path, name: str, *start: str) -> Checkout:
    """Make a disposable worktree in `folder`. `start` is a branch, or `--detach` and a commit."""
    while (path := folder / f"{name}.{os.urandom(2).hex()}").exists():
        pass
    _mark(repository, path)
    folder.mkdir(parents=True, exist_ok=True)
    if folder == repository.git.folder / WORKTREES:
        _exclude(repository)
    elif name != "check":
        with suppress(OSError):  # by this link, a shell whose worktree is gone finds the board
            (folder / ".swarm").symlink_to(repository.board_path)
    # A worktree that is gone, or that belongs to a copy of the repository, may name the branch.
    repository.git.committing("worktree", "add", "--quiet", "--force", str(path), *start)
    return Checkout(path, repository.common_dir / "worktrees" / path.name, repository.common_dir)


def hand_over(repository: Repository, worktree: Worktree, agent_id: str) -> None:
    """Assign a worktree that we made to a claim. From then on no sweep removes it."""
    git_dir = worktree.git.checkout.git_dir
    (git_dir / AGENT_FILE).write_bytes(os.fsencode(agent_id))
    worktree.assign()
    _marker(repository, git_dir.name).unlink(missing_ok=True)


def protect_from_sweeps(repository: Repository, checkout: Checkout) -> IO[bytes]:
    """No sweep removes a disposable worktree until the returned file is closed."""
    file = _marker(repository, checkout.git_dir.name).open("r+b")
    try_lock(file)
    return file


def clear_away(
    repository: Repository, name: str, change: str, tip: str, *, has_landed: bool
) -> str | None:
    """Remove the worktrees and the branch of a task that ends with `change`, made from `tip`.

    Returns a worktree that had to stay, because it holds more.
    """
    git, kept = repository.git, None
    has_commits = not has_landed and git("rev-list", "-1", "--no-merges", tip, "--not", change)
    for worktree in of_task(repository, name):
        is_borrowed = worktree.assignment.is_borrowed
        if worktree.holds_more_than(change, has_landed=has_landed or is_borrowed):
            kept = str(worktree.folder)
        elif is_borrowed:
            worktree.give_back()
        else:
            _mark(repository, worktree.folder, worktree.git.checkout.git_dir.name)
    sweep(repository)
    if not (kept or has_commits):
        with suppress(GitError):  # someone has added to the branch
            refs = f"{ref_of(name)} {tip}", base_ref(name), change_ref(name)
            git.committing("update-ref", "--stdin", stdin="".join(f"delete {r}\n" for r in refs))
    return kept


def sweep(repository: Repository) -> None:
    """Delete the disposable worktrees that no live process is using."""
    for marker in (repository.state_dir / "disposable").glob("*"):
        with marker.open("r+b") as file:
            if not try_lock(file):
                continue
            git_dir = repository.common_dir / "worktrees" / marker.name
            # The project may have been moved or copied since the marker was written.
            folders = {Path(os.fsdecode(file.read())), repository.settings.worktrees / marker.name}
            ours = [each for each in folders if _is_ours(repository, each, git_dir)]
            (_spare_copies(repository) / marker.name).unlink(missing_ok=True)
            if all([*map(_remove, ours), _remove(git_dir)]):
                marker.unlink()


def _linked(repository: Repository) -> Iterator[Checkout]:
    """The linked worktrees, from git's files: `git worktree list` fails on a half-made one."""
    for git_dir in sorted((repository.common_dir / "worktrees").glob("*")):
        if pointer := first_line(git_dir / "gitdir"):
            yield Checkout((git_dir / pointer).resolve().parent, git_dir, repository.common_dir)


def _adopt_pruned(repository: Repository, name: str) -> None:
    """Take back the worktrees that `git worktree prune` has forgotten since the project moved."""
    for spare in _spare_copies(repository).glob(f"{name}.????"):
        folder = repository.settings.worktrees / spare.name
        git_dir, former = repository.common_dir / "worktrees" / spare.name, _git_dir_of(folder)
        if former and not (former.exists() or git_dir.exists()):
            text = spare.read_text()
            head = json.loads(text)["saved_as"] or f"ref: {ref_of(name)}"
            for file, content in (("HEAD", head), ("commondir", "../.."), (_ASSIGNMENT_FILE, text)):
                _write(git_dir / file, f"{content}\n")
            _connect(folder, git_dir)
            Git(Checkout(folder, git_dir, repository.common_dir))("read-tree", "HEAD")


def _spare_copies(repository: Repository) -> Path:
    """The folder with a second copy of each assignment, which git does not prune."""
    return repository.state_dir / "assignments"


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with (new := path.with_name(f"{path.name}.new")).open("w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    new.replace(path)


def _is_lent(repository: Repository, worktree: Worktree) -> bool:
    """Whether a borrowed worktree still serves its task. Its owner may have moved on."""
    git, assignment = worktree.git, worktree.assignment
    if assignment.is_saved or _git_dir_of(worktree.folder) != git.checkout.git_dir:
        return False
    ref = git.current_ref() or changes.being_rebased(git)
    # Version 0.2.0 left it on its owner's branch, and recorded none to return to.
    return ref == worktree.ref if assignment.returns_to else ref != repository.local_ref


def _reconnect(repository: Repository, checkout: Checkout) -> Path | None:
    """Where a worktree that we made is now, with git's links mended if the project has moved."""
    git_dir = checkout.git_dir
    if _marker(repository, git_dir.name).exists():
        return None
    for folder in (repository.settings.worktrees / git_dir.name, checkout.folder):
        if folder.is_dir() and _is_ours(repository, folder, git_dir):
            if (folder, _git_dir_of(folder)) != (checkout.folder, git_dir):
                _connect(folder, git_dir)
            return folder
    return None


def _is_ours(repository: Repository, folder: Path, git_dir: Path) -> bool:
    """A copy of the repository names the original's worktrees, and must leave them alone."""
    if not folder.name or (folder.name != git_dir.name and _git_dir_of(folder) != git_dir):
        return False
    if folder.parent == repository.git.folder / WORKTREES:
        return True
    owner = _git_dir_of(folder)
    return owner is None or owner == git_dir or not owner.exists()


def _git_dir_of(folder: Path) -> Path | None:
    pointer = first_line(folder / ".git").removeprefix("gitdir:").strip()
    return (folder / pointer).resolve() if pointer else None


def _connect(folder: Path, git_dir: Path) -> None:
    (git_dir / "gitdir").write_bytes(os.fsencode(f"{folder / '.git'}\n"))
    (folder / ".git").write_bytes(os.fsencode(f"gitdir: {git_dir}\n"))


def _exclude(repository: Repository) -> None:
    path, line = repository.common_dir / "info/exclude", f"/{WORKTREES}/".encode()
    path.parent.mkdir(exist_ok=True)
    with path.open("a+b") as file:
        file.seek(0)
        if line not in file.read().splitlines():
            file.write(b"\n%b\n" % line)


def _marker(repository: Repository, name: str) -> Path:
    return repository.state_dir / "disposable" / name


def _mark(repository: Repository, folder: Path, name: str | None = None) -> None:
    marker = _marker(repository, name or folder.name)
    marker.parent.mkdir(parents=True, exist_ok=True)
    marker.write_bytes(os.fsencode(folder))


def _remove(folder: Path) -> bool:
    """Delete a folder, and return whether it is gone. A process that writes there may keep it."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.is_dir() and not folder.is_symlink():  # build tools leave read-only folders
        for parent, children, _ in os.walk(folder):
            for child in (Path(parent, name) for name in children):
                with suppress(OSError):
                    if not child.is_symlink():
                        child.chmod(stat.S_IRWXU)
        shutil.rmtree(folder, ignore_errors=True)
    return not folder.exists()
