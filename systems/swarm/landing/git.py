"""Running the `git` program in one checkout."""

import os
import re
import subprocess
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from shutil import copy2
from tempfile import TemporaryDirectory
from typing import NamedTuple

from swarm._checkouts import Checkout, first_line
from swarm.landing.errors import GitError

# Descriptors of held locks. Git inherits them, so that a command that outlives a killed caller
# ends before anyone else gets the lock.
held_locks: ContextVar[tuple[int, ...]] = ContextVar("swarm_landing_locks", default=())

ABSENT = "000000"  # the mode of a path that a tree lacks
OBJECT_ID = r"^[0-9a-f]{40,64}$"
NETWORK_SECONDS = 600.0
_LOCK_SECONDS = 2.0  # a live git holds a ref's lock for less
# A caller inside a git hook has these set, and they would send commands to its checkout.
_REDIRECTING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
# The tests of a project that uses swarm must not reach this board, or this claim.
_WITHHELD = ("SWARM_BOARD", "SWARM_AGENT", "SWARM_CLAIM_TOKEN", "SWARM_RUN_ID", "SWARM_TASK_ID")
_SETTINGS = (
    "core.fsync=committed",  # so that a commit that the board names survives a power cut
    "core.fsmonitor=false",  # this and the next two start daemons, which would inherit the locks
    "gc.auto=0",
    "maintenance.auto=false",
    "core.ignoreStat=false",  # it hides edits
    "core.splitIndex=false",  # together with index.skipHash, it loses the index
    "core.quotePath=false",
    "log.showSignature=false",
    "submodule.recurse=false",
    "rerere.enabled=false",  # it would leave a failed merge with no conflict to report
)
_STAND_IN = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "swarm"), ("EMAIL", "swarm@localhost"))
}


class Commit(NamedTuple):
    id: str
    tree: str
    parents: list[str]
    message: str


class Git:
    """Runs git in one checkout, with no hooks unless `hooks` names their folder.

    Each command names the checkout's git directory, so it never reaches an enclosing repository.
    What it learns of objects by their ids cannot change, and is asked only once.
    """

    def __init__(self, checkout: Checkout, **variables: str) -> None:
        self.checkout, self.variables = checkout, variables
        self.folder, self.git_dir, self.common_dir = checkout
        self._commits: dict[str, Commit] = {}
        self._differences: dict[object, dict[str, tuple[str, str]]] = {}

    def __call__(self, *arguments: str, stdin: str = "", codes: Collection[int] = (0,)) -> str:
        """Run a command, and return its output without the last newline."""
        return os.fsdecode(self.run(*arguments, stdin=stdin, codes=codes).stdout).removesuffix("\n")

    def run(
        self,
        *arguments: str,
        stdin: str = "",
        codes: Collection[int] = (0,),
        hooks: Path | None = None,
        timeout: float | None = None,
    ) -> subprocess.CompletedProcess[bytes]:
        """Run a command. Raises GitError if its exit code is not among `codes`."""
        try:
            done = subprocess.run(
                self.command(*arguments, hooks=hooks),
                input=os.fsencode(stdin),
                capture_output=True,
                cwd=self.folder,
                env=clean_environment() | self.variables,
                pass_fds=held_locks.get(),
                start_new_session=True,  # Ctrl-C cuts no write short, and nothing can prompt
                timeout=timeout,
            )
        except OSError as error:
            raise GitError(f"cannot run git in {self.folder}: {error}") from None
        except subprocess.TimeoutExpired:
            raise GitError(f"`git {arguments[0]}` did not end within {timeout:g} s") from None
        if done.returncode not in codes:
            raise GitError(f"`git {arguments[0]}` failed in {self.folder}: {output_of(done)}")
        return done

    def command(self, *arguments: str, hooks: Path | None = None) -> list[str]:
        command = ["git", f"--git-dir={self.git_dir}"]
        if self.folder != self.git_dir:
            command.append(f"--work-tree={self.folder}")
        if hooks is None:  # a hook would inherit these, and its patterns would match nothing
            command += ["--literal-pathspecs", "--no-optional-locks"]
        for setting in (*_SETTINGS, f"core.hooksPath={hooks or os.devnull}"):
            command += ["-c", setting]
        return [*command, *arguments]

    def paths(self, subcommand: str, *arguments: str, codes: Collection[int] = (0,)) -> list[str]:
        """The entries that a command lists under `-z`."""
        return list(filter(None, self(subcommand, "-z", *arguments, codes=codes).split("\0")))

    @cached_property
    def committing(self) -> "Git":
        """A copy that can commit: it has a placeholder identity if git has none configured."""
        has_identity = self("var", "GIT_COMMITTER_IDENT", codes=(0, 128))
        return self if has_identity else Git(self.checkout, **self.variables, **_STAND_IN)

    @contextmanager
    def scratch_index(self) -> Iterator["Git"]:
        """Git with a copy of the index, beside it."""
        with TemporaryDirectory(dir=self.git_dir, prefix="swarm-index-") as folder:
            # Git compares its modification time with the files' to notice very recent edits.
            with suppress(FileNotFoundError):
                copy2(self.git_dir / "index", folder)
            yield Git(self.checkout, GIT_INDEX_FILE=f"{folder}/index")

    def set_entries(self, entries: Iterable[str]) -> None:
        """Put lines of `ls-tree` or `ls-files --stage` in the index. The mode 0 removes a path."""
        self("update-index", "-z", "--index-info", stdin="".join(f"{each}\0" for each in entries))

    def commit(self, tree: str, parents: Iterable[str], message: str, *options: str) -> str:
        """Make a commit that no branch points to yet."""
        parents = list(dict.fromkeys(parents))
        words = [word for parent in parents for word in ("-p", parent)]
        commit = self.committing("commit-tree", *options, *words, tree, stdin=message)
        if _are_ids(tree, *parents):
            self._commits[commit] = Commit(commit, tree, parents, message.strip())
        return commit

    def resolve(self, name: str) -> str:
        """The object that `name` stands for. Empty if there is none."""
        return self("rev-parse", "--quiet", "--verify", name, codes=(0, 1))

    def find_commit(self, name: str) -> Commit | None:
        if name in self._commits:
            return self._commits[name]
        options = ("--ignore-missing", "-1", "--no-commit-header", "--format=%H%n%T%n%P%n%B")
        if not (text := self("rev-list", *options, "--end-of-options", name, "--")):
            return None
        commit, tree, parents, message = text.split("\n", 3)
        return self._commits.setdefault(
            commit, Commit(commit, tree, parents.split(), message.strip())
        )

    def read_commit(self, name: str) -> Commit:
        if commit := self.find_commit(name):
            return commit
        raise GitError(f"there is no commit {name} in {self.folder}")

    def content(self, tree: str, path: str) -> bytes:
        """Empty if the tree has no such file."""
        return self.run("cat-file", "blob", f"{tree}:{path}", codes=(0, 128)).stdout

    def commits(self, *arguments: str) -> list[str]:
        """What `rev-list` gives. Names that stand for nothing are passed over."""
        return self("rev-list", "--ignore-missing", *arguments, "--").split()

    def is_ancestor(self, commit: str, descendant: str) -> bool:
        question = ("merge-base", "--is-ancestor", commit, descendant)
        return commit == descendant or self.run(*question, codes=(0, 1)).returncode == 0

    def differences(self, old: str, new: str, *options: str) -> dict[str, tuple[str, str]]:
        """For each path that differs between two trees, its "MODE ID" in both."""
        old, new = (self._commits[n].tree if n in self._commits else n for n in (old, new))
        if old == new:
            return {}
        if (question := (*options, old, new)) in self._differences:
            return self._differences[question]
        fields = self.paths("diff-tree", "-r", "--ignore-submodules=none", *question)
        facts = (each.removeprefix(":").split() for each in fields[::2])
        entries = ((f"{each[0]} {each[2]}", f"{each[1]} {each[3]}") for each in facts)
        answer = dict(zip(fields[1::2], entries, strict=True))
        if _are_ids(old, new):
            self._differences[question] = answer
        return answer

    def uncommitted_paths(self) -> list[str]:
        """Changed, staged or untracked, but not ignored."""
        entries = self.paths("status", "--porcelain", "--no-renames", "--untracked-files=all")
        return [entry[3:] for entry in entries]

    def unmerged_paths(self) -> set[str]:
        return {entry.partition("\t")[2] for entry in self.paths("ls-files", "--unmerged")}

    def has_checked_out(self, ref: str) -> bool:
        """Whether that branch is checked out. With reftables, only git can read HEAD."""
        in_file = first_line(self.git_dir / "HEAD") == f"ref: {ref}"
        return in_file or self("symbolic-ref", "--quiet", "HEAD", codes=(0, 1)) == ref

    def being_merged(self) -> list[str]:
        """The commit that an unfinished merge brings in, if there is one."""
        return first_line(self.git_dir / "MERGE_HEAD").split()

    def being_rebased(self) -> str | None:
        """The ref on which a rebase is under way, if any."""
        for kind in ("rebase-merge", "rebase-apply"):
            if (folder := self.git_dir / kind).is_dir():
                return first_line(folder / "head-name") or "HEAD"
        return None

    def clear_stale_locks(self, *names: str | Path) -> None:
        """Remove the lock files that a killed git has left on these refs or files."""
        deadline = time.monotonic() + _LOCK_SECONDS
        paths = (self.common_dir / f"{name}.lock" for name in names)
        left = {path: identity for path in paths if (identity := _identity(path))}
        while left and time.monotonic() < deadline:
            time.sleep(0.05)
            left = {path: seen for path, seen in left.items() if _identity(path) == seen}
        for path in left:
            path.unlink(missing_ok=True)


def clean_environment() -> dict[str, str]:
    hidden = _REDIRECTING + _WITHHELD
    return {name: value for name, value in os.environ.items() if name not in hidden}


def output_of(done: subprocess.CompletedProcess[bytes]) -> str:
    return (done.stdout + done.stderr).decode(errors="replace").strip()[-2000:]


def name_some(paths: Collection[str]) -> str:
    """Up to ten of the paths, as text for a message."""
    shown = ", ".join(sorted(paths)[:10]).encode(errors="backslashreplace").decode()
    return f"{shown} and {len(paths) - 10} more" if len(paths) > 10 else shown


def _are_ids(*names: str) -> bool:
    return all(re.match(OBJECT_ID, name) for name in names)


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_ino, status.st_mtime_ns
