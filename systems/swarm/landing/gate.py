"""A change passes every gate that the person's own commit would, and cannot loosen its own.

The commit hooks and the signature are applied here, and here it is decided what needs a review.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import chain, starmap
from pathlib import PurePosixPath
from typing import NamedTuple

from swarm._rules.titles import title
from swarm.landing import changes, checks
from swarm.landing.errors import CheckFailed
from swarm.landing.git import Git, name_some
from swarm.landing.lease import Lease
from swarm.landing.rebinding import rebinds
from swarm.landing.repository import Repository
from swarm.landing.worktrees import save_message
from swarm.task import Task

_SUBJECT_LENGTH = 72
_CONTROL = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\a\x1b\n]*(?:\a|\x1b\\)"  # whole escape sequences
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
)
_VERIFY_LINE = re.compile(
    r"^[ \t]*(?:[-*+][ \t]+)?\**Verify\**:\**[ \t]*(`+)(?P<span>.+?)(?<!`)\1(?!`)"
    r"|<automated>(?P<element>[^\0]{1,10000}?)</automated>"
    r"|<verify>[ \t]*`(?P<whole>[^`\n]+)`[ \t]*</verify>",
    re.MULTILINE | re.IGNORECASE,
)

_SECRETS = (".env", ".env.*", "*.env", "*.p12", "*.pfx", "*.jks", "*.keystore")
_SAMPLES = ("*example*", "*sample*", "*template*", "*.dist")
_PRIVATE_KEY = "-----BEGIN [A-Z0-9 ]*PRIVATE KEY|^PuTTY-User-Key-File"
_TESTS = (
    *("test", "tests", "__tests__", "spec", "testdata", "__snapshots__"),
    *("test_*", "test.*", "tests.*", "*_test.*", "*_spec.*", "*.test.*", "*.spec.*"),
    *("*Test.*", "*Tests.*"),
)
_SKIP = re.compile(
    r"[.@](?:[sS]kip\w*|xfail|expectedFailure|only|Disabled|Ignore)\b"
    r"|\bx(?:it|test|describe)\b|#\[ignore|SkipTest|importorskip|^\s*(?:return|exit(?: 0)?);?$"
)
_TESTS_NOTHING = re.compile(r"\s*(?:$|(?:#|//)(?:\s|$)|(?:import|from|use|using|#include) )")
_HOOK_FILES = (".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml", ".husky")
_PYTHON = ("pyproject.toml", "setup.cfg", "tox.ini")
_JAVASCRIPT = ("package.json", "jest.config.*", "vitest.config.*", ".mocharc.*")
_BUILD_FILES = {
    "make": ("Makefile", "makefile", "GNUmakefile", "*.mk"),
    "just": ("justfile", "Justfile", ".justfile"),
    "task": ("Taskfile.y*ml",),
    "pytest": ("conftest.py", "pytest.ini", "pytest.toml", *_PYTHON),
    "ruff": ("ruff.toml", ".ruff.toml", "pyproject.toml"),
    "mypy": ("mypy.ini", ".mypy.ini", *_PYTHON),
    "tox": ("tox.toml", *_PYTHON),
    "nox": ("noxfile.py",),
    **dict.fromkeys(("hatch", "pdm", "poe"), ("pyproject.toml", "hatch.toml")),
    **dict.fromkeys(("npm", "npx", "pnpm", "yarn", "bun", "jest", "vitest"), _JAVASCRIPT),
    "deno": ("deno.json*",),
    "cargo": ("Cargo.toml", "build.rs", ".cargo"),
    **dict.fromkeys(("gradle", "gradlew"), ("*.gradle", "*.gradle.kts")),
    **dict.fromkeys(("mvn", "mvnw"), ("pom.xml",)),
    **dict.fromkeys(("cmake", "ctest"), ("CMakeLists.txt", "*.cmake")),
    "bazel": ("BUILD", "BUILD.bazel", ".bazelrc"),
    "dotnet": ("*.csproj", "*.sln"),
    "rake": ("Rakefile",),
    "rspec": (".rspec",),
    "mix": ("mix.exs",),
    "composer": ("composer.json",),
    "phpunit": ("phpunit.xml*",),
}
# The files whose text is itself commands, which may name further tools and scripts.
_RECIPES = (*_BUILD_FILES["make"], *_BUILD_FILES["just"], "package.json", "tox.ini", "noxfile.py")
_SCRIPTS = ("*.sh", "*.bash")


def pass_hooks(repository: Repository, lease: Lease, staged: Git, own: list[str]) -> str:
    """Run the commit hooks on a staged change, and return its message. Raises CheckFailed.

    The message is the task's title, with the agent's `own` messages as its body. If the commit-msg
    hook refuses that, the agent's messages are tried alone, so that an agent can satisfy it.
    """

    def hook(name: str, *arguments: str) -> checks.Failure | None:
        call = ("hook", "run", "--ignore-missing", name, "--", *arguments)
        argv = staged.command(*call, hooks=repository.hooks)
        environment = staged.committing.environment | {"GIT_EDITOR": ":"}
        label = f"the {name} hook"
        return checks.run(repository, label, argv, staged.folder, environment, lease.pause)

    if failure := hook("pre-commit"):
        raise CheckFailed(failure.describe(" on this change"))
    task, path = lease.task, staged.checkout.git_dir / "COMMIT_EDITMSG"
    subject = subject_of(task)
    for parts in filter(None, ([subject, *(each for each in own if each != subject)], own)):
        text = with_trailers(staged, "\n\n".join(parts), Task=task.task_id, Agent=task.claimed_by)
        path.write_text(text, encoding="utf-8")
        failure = hook("prepare-commit-msg", str(path), "message") or hook("commit-msg", str(path))
        if not failure:
            return path.read_text(encoding="utf-8", errors="replace")
    assert failure
    raise CheckFailed(failure.describe("; commit the work with a message that it accepts"))


def own_messages(git: Git, task_id: str, base: str, tip: str) -> list[str]:
    """The messages of the commits that agents made, oldest first."""
    log = git.run("log", "-z", "--no-merges", "--reverse", "--format=%B", tip, "--not", base, "--")
    texts = log.stdout.decode(errors="replace").split("\0")
    messages = (re.sub(r"(?im)^Swarm-[\w-]+:.*\n?", "", _plain(text)).strip() for text in texts)
    ours = ("", save_message(task_id), f"Finish {task_id}")  # version 0.2.0 wrote the last
    return [message for message in dict.fromkeys(messages) if message not in ours]


def subject_of(task: Task) -> str:
    subject = _plain(title(task)).strip().partition("\n")[0].strip() or task.task_id
    return subject if len(subject) <= _SUBJECT_LENGTH else f"{subject[: _SUBJECT_LENGTH - 3]}..."


def with_trailers(git: Git, message: str, **trailers: str | None) -> str:
    options = [
        f"--trailer=Swarm-{key.replace('_', '-')}: {' '.join(_plain(text).splitlines())}"
        for key, text in trailers.items()
        if text
    ]
    if not options:
        return f"{message}\n"
    return git("interpret-trailers", "--no-divider", *options, stdin=f"{message}\n") + "\n"


def signing(git: Git) -> list[str]:
    """The option with which `commit-tree` signs, if `git commit` would."""
    return ["-S"] if git.ask("config", "--type=bool", "commit.gpgSign") == "true" else []


def plan_commands(description: str) -> list[str]:
    """The commands in the "Verify" lines of a task's description. Prose there is ignored."""
    found = _VERIFY_LINE.finditer(description)
    commands = ((each["span"] or each["element"] or each["whole"]).strip() for each in found)
    return list(dict.fromkeys(filter(None, commands)))


class _Line(NamedTuple):
    """A line of a test, with what in its file's name decides whether a test runner finds it."""

    text: str
    suffix: str
    is_named_as_test: bool


class Protection:
    """What may not land on `main` unseen, however it fares in the check."""

    def __init__(self, repository: Repository, main: str) -> None:
        self._git, self._main = repository.git, main
        copies = (repository.git.folder / name for name in repository.settings.copy)
        files = [str(path) for path in copies if path.is_file() and path.stat().st_size]
        self._copied = repository.git("hash-object", "--", *files).split() if files else []
        self._is_on = repository.settings.protect_check
        self._files, self._patterns = _behind_the_check(repository, main)
        self._patterns.update(repository.settings.protect, _HOOK_FILES)
        if repository.git.folder in repository.hooks.parents:
            self._patterns.add(f"/{repository.hooks.relative_to(repository.git.folder)}")

    def examine(self, tree: str) -> tuple[str, list[str]]:
        """Why a person must see `tree`, if they must, and the tests that it edits or deletes.

        It must also pass with main's copies of those.
        """
        changed = changes.differences(self._git, self._main, tree)
        added = {path for path, (before, _) in changed.items() if before.startswith("000000")}
        secrets = {p for p in added if _is_named(p, _SECRETS) and not _is_named(p, _SAMPLES)}
        keys = ("--diff-filter=d", "--text", f"-G{_PRIVATE_KEY}")
        secrets.update(self._git.changed_paths(self._main, tree, *keys))
        secrets.update(p for p, (_, after) in changed.items() if after.split()[1] in self._copied)
        guarded = list(changed) if self._is_on else []
        protected = [p for p in guarded if p in self._files or _matches(p, self._patterns)]
        tests = [path for path in guarded if _matches(path, _TESTS)]
        edited = [path for path in tests if path not in added]
        doubts = {
            "it may add a secret, in": secrets,
            "it may weaken tests, in": self._weakened(tree, tests, edited) if edited else [],
            "it changes the check or a protected file:": protected,
        }
        reason = "; ".join(f"{text} {name_some(paths)}" for text, paths in doubts.items() if paths)
        return reason, edited

    def _weakened(self, tree: str, tests: list[str], edited: list[str]) -> list[str]:
        """The edited tests that lose a line, gain a skip or rebind a name. A line may move.

        Main's copies cannot show this: a change that only weakens tests passes with both.
        """
        diffs = {path: list(self._changed_lines(tree, path)) for path in tests}
        growth: Counter[_Line] = Counter()
        for line, count in chain(*diffs.values()):
            growth[line] += count

        def weakens(line: _Line, count: int) -> bool:
            if _SKIP.search(line.text):
                return count > 0 and growth[line] > 0
            return count < 0 and growth[line] < 0 and not _TESTS_NOTHING.match(line.text)

        def is_weakened(path: str) -> bool:
            # One with no changed line has a new mode, or was empty, as an `__init__.py` is.
            if not diffs[path] or any(starmap(weakens, diffs[path])):
                return True
            old, new = (
                self._git.run("cat-file", "blob", f"{each}:{path}", codes=(0, 128)).stdout
                for each in (self._main, tree)
            )
            return rebinds(path, old, new)

        return list(filter(is_weakened, edited))

    def _changed_lines(self, tree: str, path: str) -> Iterator[tuple[_Line, int]]:
        """Each line that a file gains, with 1, or loses, with -1."""
        options = ("--text", "-U0", "--output-indicator-new=>", "--output-indicator-old=<")
        kind = PurePosixPath(path).suffix, _is_named(path, _TESTS)
        for row in self._git("diff-tree", "-r", *options, self._main, tree, "--", path).split("\n"):
            if count := {">": 1, "<": -1}.get(row[:1]):
                yield _Line(row[1:].rstrip().removesuffix(","), *kind), count


def _behind_the_check(repository: Repository, main: str) -> tuple[set[str], set[str]]:
    """The files on `main` that the check's command names, and patterns for its tools' build files.

    Scripts and recipes are followed to the tools and shell scripts that they run, but not to other
    files, which are what the check is about.
    """
    git = repository.git
    tracked = git.paths("ls-tree", "-r", "--name-only", main)
    words = _words(repository.settings.verify)
    files = _named_by(words, tracked)
    patterns: set[str] = set()
    read: set[str] = set()
    while True:
        patterns.update(*(_BUILD_FILES.get(posixpath.basename(word), ()) for word in words))
        recipes = patterns.intersection(_RECIPES)
        behind = {p for p in tracked if _is_named(p, recipes)} if recipes else set()
        if not (unread := (files | behind) - read):
            return files, patterns
        read |= unread
        texts = (git.run("cat-file", "blob", f"{main}:{p}", codes=(0, 128)).stdout for p in unread)
        words = set().union(*(_words(text.decode(errors="replace")) for text in texts))
        files.update(p for p in _named_by(words, tracked) if _is_named(p, _SCRIPTS))


def _words(text: str) -> set[str]:
    """Whatever in a command may be a program or a path."""
    quoted = re.findall(r"""["']([^"'\n]+)["']""", text)
    return {posixpath.normpath(word) for word in (*re.findall(r"[\w./+@-]+", text), *quoted)}


def _named_by(words: set[str], tracked: Iterable[str]) -> set[str]:
    """The paths that the words name: from the top, or from a folder that is named too."""
    words = {word.lstrip("/") for word in words}  # as after $PWD

    def is_named(path: str) -> bool:
        cuts = (found.start() for found in re.finditer("/", path))
        return path in words or any(path[:at] in words and path[at + 1 :] in words for at in cuts)

    return set(filter(is_named, tracked))


def _is_named(path: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(posixpath.basename(path), pattern) for pattern in patterns)


def _matches(path: str, patterns: Iterable[str]) -> bool:
    """A pattern with a slash is a path from the top, and any other a name at any depth.

    A pattern that matches a folder matches all that is in it.
    """
    places = [path, *map(str, PurePosixPath(path).parents[:-1])]
    for pattern in patterns:
        pattern = pattern.rstrip("/").removeprefix("**/")
        if "/" in pattern:
            whole = pattern.removeprefix("./").lstrip("/")
            spellings = whole, whole.replace("**/", "")
            if any(fnmatchcase(place, each) for place in places for each in spellings):
                return True
        elif any(_is_named(place, [pattern]) for place in places):
            return True
    return False


def _plain(text: str) -> str:
    """Text that no terminal acts on when it shows the log."""
    return _CONTROL.sub("", re.sub(r"\r\n?", "\n", text))
