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

from pydantic import BaseModel

from swarm._checkouts import AGENT_FILE, Checkout, first_line, git_dir_of
from swarm.errors import SwarmError
from swarm.landing import changes, submodules
from swarm.landing.errors import GitError, LandingRefused
from swarm.landing.git import Git
from swarm.landing.repository import (
    WORKTREES,
    Pause,
    Repository,
    base_ref,
    change_ref,
    ref_of,
    try_lock,
)

_ASSIGNMENT_FILE = "swarm-claim.json"
_DISPOSABLE = "disposable"
_SPARES = "assignments"  # a second copy of each, since git prunes the first if the project moves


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
        text = json.dumps(self.assignment.model_dump())
        if not self.assignment.is_borrowed:
            _write(self._repository.state_dir / _SPARES / self.git.git_dir.name, text)
        _write(self.git.git_dir / _ASSIGNMENT_FILE, text)

    def hand_over(self, agent_id: str) -> None:
        """From now on no sweep removes it."""
        (self.git.git_dir / AGENT_FILE).write_bytes(os.fsencode(agent_id))
        _marker(self._repository, self.git.git_dir).unlink(missing_ok=True)

    def head(self) -> str:
        return self.git.read_commit("HEAD").id

    def base(self, head: str | None = None) -> str:
        tips = head or self.head(), *self.git.being_merged()
        return changes.base_of(self._repository, self.assignment.name, *tips)

    @contextmanager
    def staged(self, base: str, *, strict: bool = False) -> Iterator[Git]:
        """The agent's work, staged: without what was copied here, or made by the setup command."""
        assignment = self.assignment
        with changes.staged(self.git, base, assignment.copied, strict=strict) as scratch:
            if assignment.before_setup:  # no agent has been here since
                scratch("read-tree", assignment.before_setup)
            elif generated := assignment.generated:
                now = scratch.differences(base, scratch("write-tree"))
                same = [p for p in generated.keys() & now if now[p][1] == generated[p][1]]
                scratch.set_entries(f"{generated[path][0]}\t{path}" for path in same)
            yield scratch

    def snapshot(self, base: str) -> str:
        with self.staged(base) as scratch:
            return scratch("write-tree")

    def ignored(self) -> set[str]:
        """The ignored files, other than its litter. A folder of them is one entry."""
        options = ("--ignored", "--exclude-standard", "--directory", "--no-empty-directory")
        return set(self.git.paths("ls-files", "--others", *options)) - set(self.assignment.litter)

    def return_to_branch(self) -> str:
        """If the agent has left the task's branch, make one line of work that branch again.

        Returns the branch's tip.
        """
        git = self.git
        locks = [] if self.assignment.is_borrowed else git.git_dir.glob("*.lock")
        git.clear_stale_locks(self.ref, *(lock.with_suffix("") for lock in locks))
        head = self.head()
        if git.has_checked_out(self.ref):
            return head
        if (tip := git.resolve(self.ref)) and not git.is_ancestor(tip, head):
            if self.base(head) == head and self.snapshot(head) == git.read_commit(head).tree:
                head = tip  # it has only looked at main
                git("read-tree", "-m", "-u", "HEAD", tip)
            else:
                git("update-ref", f"{self.ref}-{tip[:8]}", tip)
        git("update-ref", self.ref, head)
        git("symbolic-ref", "HEAD", self.ref)
        return head

    def save(self, head: str, tree: str, base: str) -> str:
        """Commit a snapshot on the branch at `head`, concluding any merge. Returns the new tip."""
        git, merged, tip = self.git, self.git.being_merged(), head
        if base not in merged and not git.is_ancestor(base, head):
            merged.append(base)  # so that git's own merges start from the same base
        if tree != git.read_commit(head).tree or merged:
            message = save_message(self.assignment.task_id)
            tip = self._repository.git.commit(tree, [head, *merged], message)
            git("update-ref", "HEAD", tip, head)
        git("reset", "--quiet")
        return tip

    def retire(self) -> None:
        """Put the work on the task's branch, so that it can go on in another worktree."""
        git, saved = self.git, self.git.resolve(self.ref)
        if not git.being_rebased():  # else the branch has the work from before the rebase
            head = self.return_to_branch()
            tree = self.snapshot(base := self.base(head))
            if git.being_merged() and not changes.edited_since_merge(git, tree):
                git("merge", "--abort")  # the next holder gets the merge afresh
                tree, base = git.read_commit(head).tree, self.base(head)
            saved = self.save(head, tree, base)
        if self.assignment.is_borrowed:
            self.give_back()
            return
        git("update-ref", "--no-deref", "HEAD", "HEAD")
        loose = git.paths("ls-files", "--others", "--directory") + submodules.make_movable(git)
        self.assign(is_saved=True, saved_as=saved, leftovers=loose)

    def give_back(self) -> None:
        """Return a borrowed worktree to its owner, as it was lent."""
        if former := self.assignment.returns_to:
            with suppress(GitError):  # it stays on the task's branch
                self.git("checkout", "--quiet", "--no-overwrite-ignore", former, "--")
        (self.git.git_dir / _ASSIGNMENT_FILE).unlink()

    def is_lent(self) -> bool:
        """Whether a borrowed worktree still serves its task. Its owner may have moved on."""
        git, assignment = self.git, self.assignment
        if assignment.is_saved or git_dir_of(self.folder) != git.git_dir:
            return False
        ref = git("symbolic-ref", "--quiet", "HEAD", codes=(0, 1)) or git.being_rebased()
        # Version 0.2.0 left it on its owner's branch, and recorded none to return to.
        return ref == self.ref if assignment.returns_to else ref != self._repository.local_ref

    def holds_more_than(self, change: str, *, has_landed: bool) -> bool:
        """Whether removing it would lose anything that the commit `change` lacks."""
        known = self.assignment.saved_as or change
        # What has been moved out of a retired worktree looks deleted.
        kinds = ["--diff-filter=d"] if self.assignment.is_saved else []
        try:
            if not (has_landed or self.assignment.is_borrowed) and self.ignored():
                return True
            edits = self._repository.git.differences(known, self.snapshot(known), *kinds)
            return bool(edits) or submodules.hold_work(self.git)
        except (GitError, LandingRefused):
            return True


def save_message(task_id: str) -> str:
    return f"Save unfinished work on {task_id}"


def assignment_in(git_dir: Path) -> Assignment | None:
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        return Assignment.model_validate(json.loads((git_dir / _ASSIGNMENT_FILE).read_bytes()))
    return None


def of_task(repository: Repository, name: str) -> Iterator[Worktree]:
    """The task's worktrees, wherever the project is now. All but one at most have been retired."""
    _adopt_pruned(repository, name)
    # `git worktree list` would fail on one that is half made.
    for git_dir in sorted((repository.common_dir / "worktrees").glob("*")):
        assignment, pointer = assignment_in(git_dir), first_line(git_dir / "gitdir")
        if not (pointer and assignment and assignment.name == name):
            continue
        recorded = (git_dir / pointer).resolve().parent
        folder = recorded if assignment.is_borrowed else _reconnect(repository, recorded, git_dir)
        if folder:
            found = Worktree(repository, Checkout(folder, git_dir, git_dir.parents[1]), assignment)
            if not assignment.is_borrowed or found.is_lent():
                yield found


def current(repository: Repository, name: str) -> Worktree | None:
    """The worktree in which the task's work goes on."""
    return next((each for each in of_task(repository, name) if not each.assignment.is_saved), None)


def create(repository: Repository, folder: Path, name: str, *start: str) -> Checkout:
    """Make a disposable worktree in `folder`. `start` is a branch, or `--detach` and a commit."""
    while (path := folder / f"{name}.{os.urandom(2).hex()}").exists():
        pass
    checkout = Checkout(
        path, repository.common_dir / "worktrees" / path.name, repository.common_dir
    )
    _mark(repository, checkout)
    folder.mkdir(parents=True, exist_ok=True)
    if folder == repository.folder / WORKTREES:
        _exclude(repository)
    elif name != "check":
        with suppress(OSError):  # by this link, a shell whose worktree is gone finds the board
            (folder / ".swarm").symlink_to(repository.board.storage_path.resolve())
    # A worktree that is gone, or that belongs to a copy of the repository, may name the branch.
    repository.git("worktree", "add", "--quiet", "--force", str(path), *start)
    return checkout


@contextmanager
def for_check(repository: Repository, commit: str, pause: Pause) -> Iterator[Git]:
    """A worktree that lasts for one `with` block. It takes the repository lock by itself."""
    place = repository.outside_folder
    try:
        with repository.locked(pause):
            sweep(repository)
            checkout = create(repository, place, "check", "--detach", commit)
            try_lock(marker := _marker(repository, checkout.git_dir).open("r+b"))
        with marker:
            yield Git(checkout)
    finally:
        with suppress(SwarmError, OSError), repository.locked(pause):  # or the next sweep will
            sweep(repository)
            place.rmdir()


def clear_away(
    repository: Repository, name: str, change: str, tip: str, *, has_landed: bool
) -> str | None:
    """Remove the worktrees and the branch of a task that ends with `change`, made from `tip`.

    Returns a worktree that had to stay, because it holds more.
    """
    git, kept = repository.git, None
    has_commits = not has_landed and git("rev-list", "-1", "--no-merges", tip, "--not", change)
    for worktree in of_task(repository, name):
        if worktree.holds_more_than(change, has_landed=has_landed):
            kept = str(worktree.folder)
        elif worktree.assignment.is_borrowed:
            worktree.give_back()
        else:
            _mark(repository, worktree.git.checkout)
    sweep(repository)
    if not (kept or has_commits):
        with suppress(GitError):  # someone has added to the branch
            refs = f"{ref_of(name)} {tip}", base_ref(name), change_ref(name)
            git("update-ref", "--stdin", stdin="".join(f"delete {ref}\n" for ref in refs))
    return kept


def sweep(repository: Repository) -> None:
    """Delete the disposable worktrees whose markers no live process has locked."""
    for marker in (repository.state_dir / _DISPOSABLE).glob("*"):
        with marker.open("r+b") as file:
            if not try_lock(file):
                continue
            git_dir = repository.common_dir / "worktrees" / marker.name
            ours = _folders_of(repository, Path(os.fsdecode(file.read())), git_dir)
            (repository.state_dir / _SPARES / marker.name).unlink(missing_ok=True)
            if all([*map(_remove, ours), _remove(git_dir)]):
                marker.unlink()


def _folders_of(repository: Repository, recorded: Path, git_dir: Path) -> Iterator[Path]:
    """Where a worktree that we made may be, if the project has been moved or copied since.

    A copy of the repository names the original's worktrees, and must leave them alone.
    """
    for folder in (repository.settings.worktrees / git_dir.name, recorded):
        owner = git_dir_of(folder)
        is_free = folder.parent == repository.folder / WORKTREES or not (owner and owner.exists())
        if folder.name and (owner == git_dir or (folder.name == git_dir.name and is_free)):
            yield folder


def _reconnect(repository: Repository, recorded: Path, git_dir: Path) -> Path | None:
    """Where a task's worktree is now, with git's links mended if the project has moved."""
    if _marker(repository, git_dir).exists():
        return None
    folder = next(filter(Path.is_dir, _folders_of(repository, recorded, git_dir)), None)
    if folder and (folder, git_dir_of(folder)) != (recorded, git_dir):
        _connect(folder, git_dir)
    return folder


def _adopt_pruned(repository: Repository, name: str) -> None:
    """Take back the worktrees that `git worktree prune` has forgotten since the project moved."""
    for spare in (repository.state_dir / _SPARES).glob(f"{name}.????"):
        folder = repository.settings.worktrees / spare.name
        git_dir, former = repository.common_dir / "worktrees" / spare.name, git_dir_of(folder)
        if former and not (former.exists() or git_dir.exists()):
            text = spare.read_text()
            head = json.loads(text)["saved_as"] or f"ref: {ref_of(name)}"
            for file, content in (("HEAD", head), ("commondir", "../.."), (_ASSIGNMENT_FILE, text)):
                _write(git_dir / file, f"{content}\n")
            _connect(folder, git_dir)
            Git(Checkout(folder, git_dir, repository.common_dir))("read-tree", "HEAD")


def _connect(folder: Path, git_dir: Path) -> None:
    (git_dir / "gitdir").write_bytes(os.fsencode(f"{folder / '.git'}\n"))
    (folder / ".git").write_bytes(os.fsencode(f"gitdir: {git_dir}\n"))


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with (new := path.with_name(f"{path.name}.new")).open("w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    new.replace(path)


def _exclude(repository: Repository) -> None:
    path, line = repository.common_dir / "info/exclude", f"/{WORKTREES}/".encode()
    path.parent.mkdir(exist_ok=True)
    with path.open("a+b") as file:
        file.seek(0)
        if line not in file.read().splitlines():
            file.write(b"\n%b\n" % line)


def _marker(repository: Repository, git_dir: Path) -> Path:
    return repository.state_dir / _DISPOSABLE / git_dir.name


def _mark(repository: Repository, checkout: Checkout) -> None:
    marker = _marker(repository, checkout.git_dir)
    marker.parent.mkdir(parents=True, exist_ok=True)
    marker.write_bytes(os.fsencode(checkout.folder))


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
