"""Repositories inside a worktree: submodules, and those that an agent has made or cloned.

A commit records only which commit each is at. Their files and history go with the worktree.
"""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from swarm import _checkouts
from swarm.landing.errors import GitError, LandingRefused
from swarm.landing.git import NETWORK_SECONDS, Git

_FETCH = ("fetch", "--quiet", "--update-shallow", "--no-recurse-submodules")


def check_out(git: Git, home: Path) -> None:
    """Put each submodule at its recorded commit, unless it holds work. Raises GitError.

    One that is checked out under `home` is cloned from there, which needs no network.
    """
    if not (git.folder / ".gitmodules").exists():
        return
    declared = _declared(git)
    for path, commit in _links(git).items():
        if path not in declared:
            continue
        source = _open(home / path)
        if source and not _has_files(git, path):
            with suppress(GitError):  # it is then cloned from its own address
                _clone(source, git.folder / path)
        inner = _open(git.folder / path)
        if inner is None:
            update = ("submodule", "--quiet", "update", "--init", "--", path)
            git.run(*update, timeout=NETWORK_SECONDS)
        elif inner.resolve("HEAD") != commit and not _holds_work(inner):
            _switch(inner, commit, source)
        if inner := _open(git.folder / path):
            check_out(inner, home / path)


def require_landable(git: Git, base: str, tree: str) -> None:
    """Raises LandingRefused if `tree`, which is staged, lacks work in an inner repository."""
    if not (links := _links(git)):
        return
    changed = git.differences(base, tree)
    for path, commit in links.items():
        inner = _open(git.folder / path)
        if path in changed and path not in _declared(git):
            raise LandingRefused(
                f"{path} is recorded as a repository of its own, and would land as an empty "
                f"folder. Run `git rm --cached {path}`; then remove {path}/.git to land its "
                "files, or move it out of the worktree"
            )
        if inner is None and _has_files(git, path):
            raise LandingRefused(
                f"the submodule {path} is not checked out, so git passes over the files in it; "
                "move them out, and run `git submodule update --init`"
            )
        if inner and inner.uncommitted_paths():
            raise LandingRefused(
                f"the submodule {path} has uncommitted changes, which cannot land from here; "
                "commit and push them in it, or undo them"
            )
        if inner and path in changed and _has_unpushed(inner, "HEAD"):
            raise LandingRefused(
                f"the submodule {path} is at a commit that is not pushed, so nobody else "
                "could check it out; push it, or go back to one that is"
            )
        # A merge moves the recorded commit, but leaves the submodule's files where they were.
        if path in changed and git("log", "-1", f"--find-object={commit}", base, "--", path):
            raise LandingRefused(
                f"the submodule {path} would go back to an earlier commit; fetch in it, and "
                f"check out {git.resolve(f'{base}:{path}')}"
            )


def hold_work(git: Git) -> bool:
    """Whether any inner repository has edits or commits that exist nowhere else."""
    return any(map(_holds_work, _checked_out(git)))


def make_movable(git: Git) -> list[str]:
    """Move each inner repository's git directory into its own folder.

    Git keeps it in the worktree's git directory, which is deleted with the worktree. Returns the
    paths of the inner repositories that have files.
    """
    for inner in _checked_out(git):
        make_movable(inner)
        if inner.git_dir.is_relative_to(git.git_dir):
            inner("config", "--local", "--unset", "core.worktree", codes=(0, 5))
            (inner.folder / ".git").unlink()
            shutil.move(inner.git_dir, inner.folder / ".git")
    return [path for path in _links(git) if _has_files(git, path)]


def _clone(source: Git, target: Path) -> None:
    """The clone appears all at once, and knows the same commits to be pushed as `source` does."""
    with TemporaryDirectory(dir=target.parent, prefix=".swarm-") as scratch:
        Path(scratch, ".gitignore").write_text("*")  # in case a kill leaves it here
        (folder := Path(scratch, "clone")).mkdir()
        clone = Git(_checkouts.Checkout(folder, folder / ".git", folder / ".git"))
        clone("init", "--quiet", f"--object-format={source('rev-parse', '--show-object-format')}")
        clone("remote", "add", "origin", source("config", "remote.origin.url"))
        refs = ("+refs/remotes/origin/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*")
        clone(*_FETCH, str(source.git_dir), *refs)
        _switch(clone, source("rev-parse", "HEAD"), source)
        folder.replace(target)


def _switch(git: Git, commit: str, source: Git | None) -> None:
    """Check out a commit that the superproject records, and that is thus nobody's new work."""
    for place in [str(source.git_dir), "origin"] if source else ["origin"]:
        if not git.find_commit(commit):
            codes = (0,) if place == "origin" else (0, 1, 128)
            git.run(*_FETCH, place, commit, codes=codes, timeout=NETWORK_SECONDS)
    git("update-ref", "refs/remotes/superproject/recorded", commit)
    git("checkout", "--quiet", "--detach", commit)


def _links(git: Git) -> dict[str, str]:
    """For each inner repository's path, the commit that the index records."""
    entries = (each for each in git.paths("ls-files", "--stage") if each.startswith("160000 "))
    return {entry.partition("\t")[2]: entry.split(" ")[1] for entry in entries}


def _declared(git: Git) -> list[str]:
    options = ("--file", ".gitmodules", "--get-regexp", r"^submodule\..*\.path$")
    return [entry.partition("\n")[2] for entry in git.paths("config", *options, codes=(0, 1))]


def _open(folder: Path) -> Git | None:
    with suppress(_checkouts.DanglingCheckout):
        if checkout := _checkouts.at(folder):
            return Git(checkout)
    return None


def _checked_out(git: Git) -> Iterator[Git]:
    return filter(None, (_open(git.folder / path) for path in _links(git)))


def _has_files(git: Git, path: str) -> bool:
    return any((git.folder / path).glob("*"))


def _holds_work(inner: Git) -> bool:
    return bool(inner.uncommitted_paths()) or _has_unpushed(inner, "HEAD", "--branches")


def _has_unpushed(inner: Git, *revisions: str) -> bool:
    return bool(inner("rev-list", "-1", *revisions, "--not", "--remotes", "--tags"))
