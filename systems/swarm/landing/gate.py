"""A change passes every gate that the person's own commit would, and cannot loosen its own.

The commit hooks are run here, and here it is decided what needs a review.
"""

import posixpath
import re
import shlex
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from swarm._rules.titles import title
from swarm.landing import checks
from swarm.landing.errors import CheckFailed
from swarm.landing.git import ABSENT, Git, name_some
from swarm.landing.repository import Pause, Repository
from swarm.landing.weakening import TESTS, weakened
from swarm.landing.worktrees import save_message
from swarm.task import Task

_COMMIT_HOOKS = ("pre-commit", "prepare-commit-msg", "commit-msg")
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


class BrokenHook(CheckFailed):
    """The pre-commit hook fails in the same way without the change."""


def has_hooks(repository: Repository, names: Iterable[str] = _COMMIT_HOOKS) -> bool:
    is_configured = any(key.startswith("hook.") for key in repository.config)
    return is_configured or any((repository.hooks / name).exists() for name in names)


def pass_hooks(
    repository: Repository, staged: Git, base: str, texts: list[str], pause: Pause
) -> str:
    """Run the commit hooks on a change staged on `base`. Returns the first message they accept.

    Raises CheckFailed.
    """

    def hook(name: str, *arguments: str) -> str | None:
        if not has_hooks(repository, [name]):
            return None
        call = ("hook", "run", "--ignore-missing", name, "--", *arguments)
        argv = staged.command(*call, hooks=repository.hooks)
        variables = staged.committing.variables | {"GIT_EDITOR": ":"}
        return checks.run(repository, f"the {name} hook", argv, staged.folder, variables, pause)

    if failure := hook("pre-commit"):
        bare = ("git", "-c", f"core.hooksPath={repository.hooks}", "hook", "run", "pre-commit")
        without = checks.check(repository, base, [shlex.join(bare)], pause, lambda step: None)
        if without and without.splitlines()[-1] == failure.splitlines()[-1]:
            raise BrokenHook(f"even without this change, {failure}")
        raise CheckFailed(failure)
    path = staged.git_dir / "COMMIT_EDITMSG"
    for text in texts:
        path.write_text(text, encoding="utf-8")
        failure = hook("prepare-commit-msg", str(path), "message") or hook("commit-msg", str(path))
        if not failure:
            return path.read_text(encoding="utf-8", errors="replace")
    raise CheckFailed(f"for the hook, commit the work with a message that it accepts: {failure}")


def messages(git: Git, task: Task, agent_id: str | None, base: str, tip: str) -> list[str]:
    """The commit's message: the task's title, and the messages of the agents' own commits.

    Those alone are the second choice, so that an agent can satisfy a hook that refuses the title.
    """
    subject = _plain(title(task)).strip().partition("\n")[0].strip() or task.task_id
    if len(subject) > _SUBJECT_LENGTH:
        subject = f"{subject[: _SUBJECT_LENGTH - 3]}..."
    options = ("-z", "--no-merges", "--reverse", "--format=%B")
    log = b"" if tip == base else git.run("log", *options, tip, "--not", base, "--").stdout
    texts = map(_plain, log.decode(errors="replace").split("\0"))
    bodies = dict.fromkeys(re.sub(r"(?im)^Swarm-[\w-]+:.*\n?", "", text).strip() for text in texts)
    ours = ("", save_message(task.task_id), f"Finish {task.task_id}")  # 0.2.0 wrote the last
    own = [body for body in bodies if body not in ours]
    choices = filter(None, (dict.fromkeys([subject, *own]), own))
    return [with_trailers(git, "\n\n".join(c), Task=task.task_id, Agent=agent_id) for c in choices]


def with_trailers(git: Git, message: str, **trailers: str | None) -> str:
    options = [
        f"--trailer=Swarm-{key.replace('_', '-')}: {' '.join(_plain(text).splitlines())}"
        for key, text in trailers.items()
        if text
    ]
    if not options:
        return f"{message}\n"
    return git("interpret-trailers", "--no-divider", *options, stdin=f"{message}\n") + "\n"


def plan_commands(description: str) -> list[str]:
    """The commands in the "Verify" lines of a task's description. Prose there is ignored."""
    found = _VERIFY_LINE.finditer(description)
    commands = ((each["span"] or each["element"] or each["whole"]).strip() for each in found)
    return list(dict.fromkeys(filter(None, commands)))


class Protection:
    """What may not land on `main` unseen, however it fares in the check."""

    def __init__(self, repository: Repository, main: str) -> None:
        self._git, self._main, settings = repository.git, main, repository.settings
        copies = (repository.folder / name for name in settings.copy)
        files = [str(path) for path in copies if path.is_file() and path.stat().st_size]
        self._copied = self._git("hash-object", "--", *files).split() if files else []
        self._is_on = settings.protect_check
        self._files, self._patterns = _behind_the_check(self._git, settings.verify, main)
        self._patterns.update(settings.protect, _HOOK_FILES)
        if repository.folder in repository.hooks.parents:
            self._patterns.add(f"/{repository.hooks.relative_to(repository.folder)}")

    def examine(self, tree: str) -> tuple[str, list[str]]:
        """Why a person must see `tree`, if they must, and the tests that it edits or deletes.

        It must also pass with main's copies of those.
        """
        git, main = self._git, self._main
        changed = git.differences(main, tree)
        added = {path for path, (before, _) in changed.items() if before.startswith(ABSENT)}
        secrets = {p for p in added if _is_named(p, _SECRETS) and not _is_named(p, _SAMPLES)}
        secrets.update(git.differences(main, tree, "--diff-filter=d", "-a", f"-G{_PRIVATE_KEY}"))
        secrets.update(p for p, (_, after) in changed.items() if after.split()[1] in self._copied)
        guarded = list(changed) if self._is_on else []
        protected = [p for p in guarded if p in self._files or _matches(p, self._patterns)]
        tests = [path for path in guarded if _matches(path, TESTS)]
        edited = [path for path in tests if path not in added]
        doubts = {
            "it may add a secret, in": secrets,
            "it may weaken tests, in": edited and weakened(git, main, tree, tests, edited),
            "it changes the check or a protected file:": protected,
        }
        reason = "; ".join(f"{text} {name_some(paths)}" for text, paths in doubts.items() if paths)
        return reason, edited


def _behind_the_check(git: Git, verify: str, main: str) -> tuple[set[str], set[str]]:
    """The files on `main` that the check's command names, and patterns for its tools' build files.

    Scripts and recipes are followed to the tools and shell scripts that they run, but not to other
    files, which are what the check is about.
    """
    tracked = git.paths("ls-tree", "-r", "--name-only", main)
    words = _words(verify)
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
        texts = (git.content(main, path).decode(errors="replace") for path in unread)
        words = set().union(*map(_words, texts))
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
