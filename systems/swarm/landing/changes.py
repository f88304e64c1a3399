"""What lands is the task's own change, and nothing else.

The change is the difference between the task's *base*, where its work left main, and the files in
its worktree. It is handed in as one commit on that base, and only that difference is applied to
main. So a commit that has since been taken off main cannot come back with it.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from swarm._checkouts import Checkout, first_line
from swarm.landing.errors import GitError, LandingRefused
from swarm.landing.git import Git, output_of, split
from swarm.landing.lease import base_ref, ref_of
from swarm.landing.repository import Repository

_REFLOG_ENTRIES = 1000
_FILES_LISTED = 50


class Merge(NamedTuple):
    tree: str
    conflicts: list[str]


def base_of(repository: Repository, name: str, *tips: str) -> str:
    """The newest state of main that these commits have, whether or not main still has it."""
    git, mains = repository.git, _states_of_main(repository, name)
    bases = {
        base for tip in tips for base in (git.ask("merge-base", "--all", tip, *mains) or "").split()
    }
    bases.update(_taken_in(git, tips[0], mains))
    if not bases:
        raise LandingRefused(
            f"the work shares no history with {repository.settings.branch}; redo it on that branch"
        )
    return reduce(partial(_join, git), sorted(bases))


def brought_back(repository: Repository, name: str, main_tree: str, tree: str) -> set[str]:
    """The paths in which `tree` may restore what main has dropped or undone.

    Once an agent has rewritten a commit of main, git cannot tell that commit's lines from its own.
    """
    git, paths = repository.git, set[str]()
    for commit in _rewritten(repository, name):
        if apply(git, commit, main_tree) != Merge(main_tree, []):
            theirs = differences(git, f"{commit}^", commit)
            contents = {new for _, new in theirs.values() if not new.startswith("000000")}
            ours = differences(git, main_tree, tree)
            paths.update(p for p, (_, new) in ours.items() if p in theirs or new in contents)
    return paths


def extend_base(repository: Repository, name: str, base: str) -> str:
    """Record that the task is given the newest main. Returns the ref for it to merge.

    If main has been rewritten, that merge also takes the dropped commits' changes out of the work.
    """
    git, newest = repository.git, repository.main_commit()
    if not git.is_ancestor(base, newest):
        message = f"Follow {repository.settings.branch}, which was rewritten"
        newest = git.commit(f"{newest}^{{tree}}", [newest, base], message)
    git.committing("update-ref", base_ref(name), newest)
    return base_ref(name)


def apply(git: Git, change: str, onto: str) -> Merge:
    """Apply what the commit `change` did to the tree `onto`, without touching any checkout."""
    # Before git 2.40 a merge cannot be told its base, so both sides are given the same parent.
    return _merge(git, git.commit(onto, [f"{change}^"], "Compare"), change)


@contextmanager
def staged(git: Git, base: str, left_out: Sequence[str], *, strict: bool = False) -> Iterator[Git]:
    """A worktree's files, staged against `base` in a git directory of their own.

    Every file is read anew, since settings and flags can make the worktree's index hide edits.
    The paths in `left_out` stay as in `base`. With `strict`, a file that git cannot add is refused.
    """
    entries = git.paths("ls-files", "--stage", "-t")  # each is "TAG MODE ID STAGE\tPATH"
    with TemporaryDirectory() as folder:
        Path(folder, "HEAD").write_text(f"{base}\n")
        Path(folder, "commondir").write_bytes(os.fsencode(git.checkout.common_dir))
        scratch = Git(Checkout(git.folder, Path(folder), git.checkout.common_dir))
        scratch = scratch.with_index(Path(folder, "index"))
        if entries:
            set_entries(scratch, [entry[2:] for entry in entries])
        else:
            scratch("read-tree", git.resolve("HEAD") or base)
        skipped = (entry.partition("\t")[2] for entry in entries if entry[0] == "S")
        if sparse := [path for path in skipped if not os.path.lexists(git.folder / path)]:
            scratch("update-index", "--skip-worktree", "-z", "--stdin", stdin="\0".join(sparse))
        added = scratch.run("add", "--all", "--sparse", "--ignore-errors", codes=(0, 1, 128))
        if added.returncode == 128 or (added.returncode and strict):
            raise LandingRefused(f"git cannot add the files in {git.folder}: {output_of(added)}")
        if left_out:
            scratch("reset", "--quiet", base, "--", *left_out)
        yield scratch


def set_entries(git: Git, entries: Sequence[str]) -> None:
    """Put lines of `ls-tree` or `ls-files --stage` into the index. The mode 0 removes a path."""
    git("update-index", "-z", "--index-info", stdin="".join(f"{each}\0" for each in entries))


def differences(git: Git, old: str, new: str) -> dict[str, tuple[str, str]]:
    """For each path that differs between two trees, its mode and object in both."""
    fields = git.paths("diff-tree", "-r", "--ignore-submodules=none", old, new)
    facts = (each.removeprefix(":").split() for each in fields[::2])
    return {
        path: (f"{old_mode} {old_id}", f"{new_mode} {new_id}")
        for path, (old_mode, new_mode, old_id, new_id, _) in zip(fields[1::2], facts, strict=True)
    }


def restored(git: Git, tree: str, source: str, paths: Sequence[str]) -> str:
    """`tree`, with these paths as `source` has them."""
    differing = differences(git, source, tree)
    with TemporaryDirectory() as folder:
        scratch = git.with_index(Path(folder, "index"))
        scratch("read-tree", tree)
        set_entries(scratch, [f"{differing[p][0]}\t{p}" for p in paths if p in differing])
        return scratch("write-tree")


def summarize(git: Git, old: str, new: str) -> str:
    """What `git diff --stat` shows, of bounded length."""
    options = ("--stat=100", f"--stat-count={_FILES_LISTED}", "--find-renames")
    return git.run("diff-tree", "-r", *options, old, new).stdout.decode(errors="replace").rstrip()


def merge_into(git: Git, ref: str) -> list[str]:
    """Merge `ref` in a worktree, and return the conflicts that are left there for its agent.

    Raises GitError if git does not begin, as when it would overwrite uncommitted changes.
    """
    options = ("--ff", "--no-edit", "--no-gpg-sign", "--no-autostash", "--no-overwrite-ignore")
    done = git.committing.run("merge", *options, "--no-verify-signatures", ref, codes=(0, 1, 2))
    if done.returncode and not (conflicts := unmerged(git)):
        raise GitError(f"`git merge` failed in {git.folder}: {output_of(done)}")
    return conflicts if done.returncode else []


def unmerged(git: Git) -> list[str]:
    return sorted({entry.partition("\t")[2] for entry in git.paths("ls-files", "--unmerged")})


def being_merged(git: Git) -> list[str]:
    """The commit that an unfinished merge brings in, if there is one."""
    return first_line(git.checkout.git_dir / "MERGE_HEAD").split()


def being_rebased(git: Git) -> str | None:
    """The ref on which a rebase is under way, if any."""
    for kind in ("rebase-merge", "rebase-apply"):
        if (folder := git.checkout.git_dir / kind).is_dir():
            return first_line(folder / "head-name") or "HEAD"
    return None


def edited_since_merge(git: Git, tree: str) -> list[str]:
    """In a merge with conflicts, the paths of `tree` that are no longer as git left them."""
    return git.changed_paths(git.resolve("AUTO_MERGE") or "HEAD", tree)


def marked_conflicts(git: Git, base: str, tree: str) -> list[str]:
    """The files in which `tree` has more conflicts marked than `base`."""

    def count(revision: str, path: str, size: int) -> int:
        content = git.run("cat-file", "blob", f"{revision}:{path}", codes=(0, 128)).stdout
        markers = (rb"^%b{%d} " % (sign, size) for sign in (b"<", b">"))
        return min(len(re.findall(marker, content, re.MULTILINE)) for marker in markers)

    def is_marked(path: str) -> bool:
        chosen = git.paths("check-attr", "conflict-marker-size", "--", path)[2]
        size = int(chosen) if chosen.isdecimal() else 7
        return count(tree, path, size) > count(base, path, size)

    return list(filter(is_marked, git.changed_paths(base, tree, "--text", "-G^>>>>+ ")))


def _states_of_main(repository: Repository, name: str) -> set[str]:
    """The commits at which main is or has been."""
    git, refs = repository.git, {repository.main_ref, repository.local_ref, base_ref(name)}
    states = git("for-each-ref", "--format=%(objectname) %(refname)", *refs).split()
    past = git("rev-list", "-g", f"--max-count={_REFLOG_ENTRIES}", *states[1::2], "--").split()
    return {*states[::2], *past}


def _rewritten(repository: Repository, name: str) -> set[str]:
    """The commits of main that an amend, rebase or reset has ever taken off the task's branch."""
    git, left = repository.git, set[str]()
    reflog = ("rev-list", "-g", f"--max-count={_REFLOG_ENTRIES}", ref_of(name), "--")
    tips = git.run(*reflog, codes=(0, 128)).stdout.decode().split()  # the branch may be gone
    for newer, older in pairwise(tips):
        left.update(git("rev-list", "--min-parents=1", older, "--not", newer, "--").split())
    if not left:
        return left
    mains = _states_of_main(repository, name)
    return left.difference(git("rev-list", *left, "--not", *mains, "--").split())


def _taken_in(git: Git, tip: str, mains: set[str]) -> Iterator[str]:
    """The commits of main, past or present, that an agent has amended or rebased into its own.

    Such a copy keeps the author and the date, and the work still has all that the commit did.
    """

    def authors(*revisions: str) -> dict[str, str]:
        lines = git("log", "--format=%H %at %ae", *revisions, "--").splitlines()
        return dict(line.partition(" ")[::2] for line in lines)

    def is_contained(commit: str) -> bool:
        # The merge alone would pass a commit that undoes the one that was taken in.
        unchanged = Merge(git.tree_of(tip), [])
        if git.resolve(f"{commit}^") and apply(git, commit, unchanged.tree) != unchanged:
            return False
        return _merge(git, tip, commit) == unchanged

    own = set(authors(tip, "--not", *mains).values())
    lacking = authors(*mains, "--not", tip) if own else {}
    return (commit for commit, author in lacking.items() if author in own and is_contained(commit))


def _join(git: Git, one: str, other: str) -> str:
    """One base out of two. As in git's own merges, a conflict between them stays in the text."""
    if git.is_ancestor(one, other):
        return other
    if git.is_ancestor(other, one):
        return one
    return git.commit(_merge(git, one, other).tree, [one, other], "Join two states of main")


def _merge(git: Git, ours: str, theirs: str) -> Merge:
    options = ("--write-tree", "--name-only", "--no-messages", "--allow-unrelated-histories", "-z")
    done = git.run("merge-tree", *options, ours, theirs, codes=(0, 1))
    if not done.stdout:
        raise GitError(f"`git merge-tree` failed: {output_of(done)}")
    tree, *conflicts = split(done.stdout)
    # Some conflicts, such as a folder that was renamed in two ways, belong to no one file.
    return Merge(tree, conflicts or (["renamed folders"] if done.returncode else []))
