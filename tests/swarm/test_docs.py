"""Every page runs, in an empty folder of its own.

A page's ```python blocks are one script. A ```sh block after the line `<!-- run -->` runs under
`bash -e` at its place in that script, so each kind sees the files that the other has left.
"""

import os

import pytest

from tests.pages import ROOT, blocks
from tests.support import run_script

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
SHELL = (
    "import subprocess as _sh; "
    "assert _sh.call(['bash', '-e', '-c', {!r}]) == 0, 'this shell block failed'"
)


def script_of(page):
    """Each line keeps the number that it has on the page, for the sake of tracebacks."""
    lines = []
    for block in blocks(page):
        if block.language == "python" or block.is_marked:
            lines += [""] * (block.line - 1 - len(lines))
            is_shell = block.language != "python"
            lines += [SHELL.format(block.code)] if is_shell else block.code.split("\n")
    return "\n".join(lines)


def run(page, scratch):
    """The exit code and all the output. Whatever the page leaves running is ended."""
    script, folder = scratch / "page.py", scratch / "empty"
    script.write_text(script_of(page), encoding="utf-8")
    folder.mkdir()
    # As if the script lay in the folder: it can import the modules that it writes.
    variables = {"PYTHONPATH": str(folder), "XDG_STATE_HOME": str(scratch)}
    return run_script(script, folder=folder, env=os.environ | variables)


def case_of(page):
    """Shell blocks start Python for each command. `make test` runs only a newcomer's first ones."""
    has_shell = any(block.is_marked for block in blocks(page))
    is_slow = has_shell and page.name not in ("README.md", "tutorial.md")
    return pytest.param(page, id=page.name, marks=pytest.mark.slow if is_slow else ())


@pytest.mark.parametrize("page", [case_of(page) for page in PAGES if script_of(page)])
def test_the_examples_run(page, tmp_path):
    code, output = run(page, tmp_path)
    assert code == 0, f"{page.name} failed; the line numbers of page.py are its own:\n{output}"


@pytest.mark.parametrize(
    ("ending", "complaint"),
    [
        ("```python\nassert name == 'other'\n```", "line 19"),
        ("<!-- run -->\n```sh\nfalse\ntrue\n```", "this shell block failed"),
    ],
)
def test_a_broken_example_is_caught_where_it_stands(tmp_path, ending, complaint):
    sound = [
        "```python\nname = 'made'\nopen(name, 'w').close()\n```",
        "<!-- run -->\n```sh\nmv made moved\n```",
        "```sh\nexit 1\n```",
        "```py\nnot run\n```",
        "  ```python\n  open('moved').close()\n  ```",
    ]
    page = tmp_path / "page.md"
    page.write_text("\n".join([*sound, ending]))
    code, output = run(page, tmp_path)
    assert code == 1
    assert complaint in output
