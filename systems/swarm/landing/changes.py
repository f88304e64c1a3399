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

from swarm.landing.errors import GitError, LandingRefused
from swarm.landing.git import ABSENT, Git, output_of
from swarm.landing.repository import Repository, base_ref, ref_of

REFLOG = ("--walk-reflogs", "--max-count=1000")


class Merge(NamedTuple):
    tree: str
    conflicts: list[str]


def base_of(repository: Repository, name: str, tip: str, *merged: str) -> str:
    """The newest state of main that these commits have, whether or not main still has it."""
    git, mains = repository.git, set[str]()
    for state in _states_of_main(repository, name):
        if state == tip and not merged:
            return tip
        mains.add(state)
    bases = set(_taken_in(git, tip, mains))
    for commit in (tip, *merged):
        bases.update(git("merge-base", "--all", commit, *mains, codes=(0, 1)).split())
    if not bases:
        raise LandingRefused(
            f"the work shares no history with {repository.settings.branch}; redo it on that branch"
        )
    return reduce(partial(_join, git), sorted(bases))


def extend_base(repository: Repository, name: str, base: str, main: str) -> str:
    """Record that the task is given the newest main. Returns the ref for it to merge.

    If main has been rewritten, that merge also takes the dropped commits' changes out of the work.
    """
    git = repository.git
    if not git.is_ancestor(base, main):
        message = f"Follow {repository.settings.branch}, which was rewritten"
        main = git.commit(f"{main}^{{tree}}", [main, base], message)
    git("update-ref", base_ref(name), main)
    return base_ref(name)


def brought_back(repository: Repository, name: str, main_tree: str, tree: str) -> set[str]:
    """The paths in which `tree` may restore what main has dropped or undone.

    Once an agent has rewritten a commit of main, git cannot tell that commit's lines from its own.
    """
    git, rewritten, paths = repository.git, set[str](), set[str]()
    log = git("rev-list", "--ignore-missing", "--parents", *REFLOG, ref_of(name), "--")
    for (newer, *parents), (older, *_) in pairwise(map(str.split, log.splitlines())):
        if older not in (newer, *parents):
            rewritten.update(git.commits("--min-parents=1", older, "--not", newer))
    if rewritten:  # the agent's own commits do not count
        rewritten -= set(git.commits(*rewritten, "--not", *_states_of_main(repository, name)))
    for commit in rewritten:
        if apply(git, commit, main_tree) != Merge(main_tree, []):
            theirs = git.differences(f"{commit}^", commit)
            contents = {new for _, new in theirs.values() if not new.startswith(ABSENT)}
            ours = git.differences(main_tree, tree)
            paths.update(p for p, (_, new) in ours.items() if p in theirs or new in contents)
    return paths


def apply(git: Git, change: str, onto: str) -> Merge:
    """Apply what the commit `change` did to a tree or commit, without touching any checkout."""
    if (commit := git.read_commit(change)).parents == [onto]:
        return Merge(commit.tree, [])
    # Before git 2.40 a merge cannot be told its base, so both sides are given the same parent.
    return _merge(git, git.commit(f"{onto}^{{tree}}", [f"{change}^"], "Compare"), change)


@contextmanager
def staged(git: Git, base: str, left_out: Sequence[str], *, strict: bool = False) -> Iterator[Git]:
    """A worktree's files, staged against `base` in a git directory of their own.

    Every file is read anew, since settings and flags can make the worktree's index hide edits.
    The paths in `left_out` stay as in `base`. With `strict`, a file that git cannot add is refused.
    """
    entries = git.paths("ls-files", "--stage", "-t")  # each is "TAG MODE ID STAGE\tPATH"
    with TemporaryDirectory() as folder:
        Path(folder, "HEAD").write_text(f"{base}\n")
        Path(folder, "commondir").write_bytes(os.fsencode(git.common_dir))
        scratch = Git(git.checkout._replace(git_dir=Path(folder)), GIT_INDEX_FILE=f"{folder}/index")
        if entries:
            scratch.set_entries(entry[2:] for entry in entries)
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


def restored(git: Git, tree: str, source: str, paths: Sequence[str]) -> str:
    """`tree`, with these paths as `source` has them."""
    differing = git.differences(source, tree)
    with git.scratch_index() as scratch:
        scratch("read-tree", tree)
        scratch.set_entries(f"{differing[path][0]}\t{path}" for path in paths if path in differing)
        return scratch("write-tree")


def summarize(git: Git, old: str, new: str) -> str:
    """What `git diff --stat` shows, of bounded length."""
    options = ("--stat=100", "--stat-count=50", "--find-renames")
    return git.run("diff-tree", "-r", *options, old, new).stdout.decode(errors="replace").rstrip()


def edited_since_merge(git: Git, tree: str) -> set[str]:
    """In a merge with conflicts, the paths of `tree` that are no longer as git left them."""
    return set(git.differences(git.resolve("AUTO_MERGE") or "HEAD", tree))


def marked_conflicts(git: Git, base: str, tree: str) -> list[str]:
    """The files in which `tree` has more conflicts marked than `base`."""

    def count(content: bytes, size: int) -> int:
        markers = (rb"^%b{%d} " % (sign, size) for sign in (b"<", b">"))
        return min(len(re.findall(marker, content, re.MULTILINE)) for marker in markers)

    def is_marked(path: str) -> bool:
        chosen = git.paths("check-attr", "conflict-marker-size", "--", path)[2]
        size = int(chosen) if chosen.isdecimal() else 7
        return count(git.content(tree, path), size) > count(git.content(base, path), size)

    return list(filter(is_marked, git.differences(base, tree, "--text", "-G^>>>>+ ")))


def _states_of_main(repository: Repository, name: str) -> Iterator[str]:
    """The commits at which main is, and then those at which it has been."""
    git, refs = repository.git, {repository.main_ref, repository.local_ref, base_ref(name)}
    yield from git.commits("--no-walk", *refs)
    yield from git.commits(*REFLOG, *refs)


def _taken_in(git: Git, tip: str, mains: set[str]) -> Iterator[str]:
    """The commits of main, past or present, that an agent has amended or rebased into its own.

    Such a copy keeps the author and the date, and the work still has all that the commit did.
    """

    def authors(*revisions: str) -> dict[str, str]:
        lines = git("log", "--format=%H %at %ae", *revisions, "--").splitlines()
        return dict(line.partition(" ")[::2] for line in lines)

    def is_contained(commit: str) -> bool:
        # The merge alone would pass a commit that undoes the one that was taken in.
        unchanged = Merge(git.read_commit(tip).tree, [])
        if git.read_commit(commit).parents and apply(git, commit, tip) != unchanged:
            return False
        return _merge(git, tip, commit) == unchanged

    own = set(authors(tip, "--not", *mains).values())
    lacking = authors(*mains, "--not", tip) if own else {}
    return (commit for commit, author in lacking.items() if author in own and is_contained(commit))


def _join(git: Git, one: str, other: str) -> str:
    """One base out of two. As in git's own merges, a conflict between them stays in the text."""
    if len(newest := git("merge-base", "--independent", one, other).split()) == 1:
        return newest[0]
    return git.commit(_merge(git, one, other).tree, [one, other], "Join two states of main")


def _merge(git: Git, ours: str, theirs: str) -> Merge:
    options = ("--write-tree", "--name-only", "--no-messages", "--allow-unrelated-histories", "-z")
    done = git.run("merge-tree", *options, ours, theirs, codes=(0, 1))
    if not done.stdout:
        raise GitError(f"`git merge-tree` failed: {output_of(done)}")
    tree, *conflicts = filter(None, os.fsdecode(done.stdout).split("\0"))
    # Some conflicts, such as a folder that was renamed in two ways, belong to no one file.
    return Merge(tree, conflicts or (["renamed folders"] if done.returncode else []))
