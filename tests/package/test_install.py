"""The package as users get it. The wheel is of the working tree, and the git install of HEAD."""

import os
import subprocess
import sys
import zipfile

import pytest

from tests.pages import ROOT, blocks

pytestmark = pytest.mark.timeout(600)


def run(*command, cwd):
    """Nothing in the environment may lead back to the checkout."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, cwd=folder)
    [built] = folder.glob("swarm_board-*.whl")
    return built


def test_the_wheel_is_typed_and_holds_the_package_alone(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert "swarm/py.typed" in names
    assert {name.split("/")[0] for name in names} == {"swarm"}
    tracked = run("git", "ls-files", "swarm", cwd=ROOT / "systems").splitlines()
    assert names >= set(tracked)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_fresh_install_runs_the_first_example_of_the_readme(source, wheel, tmp_path, monkeypatch):
    examples = [block.code for block in blocks(ROOT / "README.md") if block.language == "python"]
    assert examples, "README.md has no Python example"
    venv, home = tmp_path / "venv", tmp_path / "home"
    home.mkdir()
    run(sys.executable, "-m", "venv", venv, cwd=home)
    monkeypatch.setenv("PATH", str(venv / "bin"), prepend=os.pathsep)
    package = wheel if source == "wheel" else f"git+{ROOT.as_uri()}"
    run("python", "-m", "pip", "install", "--no-compile", package, cwd=home)

    (home / "example.py").write_text(examples[0])
    run("python", "example.py", cwd=home)
    assert str(venv) in run("python", "-c", "import swarm; print(swarm.__file__)", cwd=home)
    run("python", "-c", "from swarm import *", cwd=home)  # no public name needs an extra
    assert "usage" in run(venv / "bin" / "swarm", "--help", cwd=home).lower()
