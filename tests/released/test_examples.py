"""The examples in a release's README and manual run on today's code.

A page's ```python blocks are one script, run in an empty folder. A ```sh block after the line
`<!-- run -->` runs under `bash -e` at its place in that script.
"""

import re
from concurrent.futures import ThreadPoolExecutor
from textwrap import dedent

import pytest

from tests.released.releases import TODAY

BLOCK = re.compile(
    r"^(?P<mark> *<!-- run -->\s*\n)? *(?P<fence>`{3,})(?P<language>\w*)[^\n`]*\n"
    r"(?P<code>.*?)^ *(?P=fence) *$",
    re.MULTILINE | re.DOTALL,
)
SHELL = (
    "import subprocess as _sh; "
    "assert _sh.call(['bash', '-e', '-c', {!r}]) == 0, 'this shell block failed'"
)


def script_of(page):
    """Each line keeps the number that it has on the page, for the sake of tracebacks."""
    text, lines = page.read_text(encoding="utf-8"), []
    for block in BLOCK.finditer(text):
        is_python, code = block["language"] == "python", dedent(block["code"])
        if is_python or block["mark"]:
            lines += [""] * (text.count("\n", 0, block.start("code")) - len(lines))
            lines += code.split("\n") if is_python else [SHELL.format(code)]
    return "\n".join(lines)


def pages_of(release):
    pages = [release.root / "README.md", *sorted(release.root.glob("docs/**/*.md"))]
    # format.md's reader parses one version of the files, and a later release may write another.
    return [page for page in pages if page.name != "format.md" and script_of(page)]


def failure(page, code, scratch):
    script, folder = scratch / "page.py", scratch / "empty"
    folder.mkdir(parents=True)
    script.write_text(script_of(page), encoding="utf-8")
    status, output = code.run(script, folder=folder)
    return f"{page.name} failed; page.py has its line numbers:\n{output}\n" if status else ""


def test_the_examples_run(release, tmp_path):
    pages = pages_of(release)
    assert {"README.md", "board.md", "cli.md"} <= {page.name for page in pages}
    with ThreadPoolExecutor(2) as threads:
        runs = [threads.submit(failure, p, TODAY, tmp_path / str(n)) for n, p in enumerate(pages)]
    failures = "".join(run.result() for run in runs)
    assert not failures, failures


@pytest.mark.parametrize(
    ("page", "edit", "complaint"),
    [
        ("README.md", ("app/function.py", "def map(", "def spread("), "no attribute 'map'"),
        ("docs/cli.md", ("cli/root.py", '"init where', '"where'), "this shell block failed"),
    ],
    ids=["python", "shell"],
)
def test_a_broken_example_is_caught(release, tmp_path, page, edit, complaint):
    broken = release.edited(tmp_path / "broken", edit)
    assert complaint in failure(release.root / page, broken, tmp_path)
