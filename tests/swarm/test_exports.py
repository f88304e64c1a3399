"""The exports are those that the manual shows, and every error that a caller may catch."""

import ast
import importlib
import re
from functools import cache
from importlib.metadata import version
from pathlib import Path

import pytest

import swarm
from tests.pages import ROOT

SOURCE = Path(swarm.__file__).parent
# Packages with an interface of their own. The rest of the library is reached through `swarm`.
PACKAGES = [name for name in ("agents", "landing", "plans") if (SOURCE / name).is_dir()]
FRONT_ENDS = {"_frontend", "cli", "dashboard", "demo", "mcp", "cluster"}
# The library catches these itself, or callers catch their base.
PRIVATE_ERRORS = {"NotTransferred", "ParameterRefused", "ProgramFailed", "UnpricedModel"}
# Exported to annotate with, to compare with, or for the registry of asyncio tasks.
UNSHOWN = {
    *("AsyncTaskBoard", "Note", "TaskContext", "TaskFunction"),
    *("Maturity", "PostType", "Verdict"),
    *("AgentTaskRegistry", "TaskRecord", "register_agent_task"),
    *("Diff", "LandingSettings", "Workplace"),
}


@cache
def class_definitions():
    return [
        (part, path.stem, node)
        for path in SOURCE.rglob("*.py")
        if (part := path.relative_to(SOURCE).parts[0]) not in FRONT_ENDS
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ClassDef)
    ]


def unshown(names):
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    words = {word for page in pages for word in re.findall(r"\w+", page.read_text("utf-8"))}
    return set(names) - words - UNSHOWN


@pytest.mark.parametrize("package", ["swarm", *(f"swarm.{name}" for name in PACKAGES)])
def test_the_manual_shows_every_export_but_errors(package):
    module = importlib.import_module(package)
    errors = {name for name in module.__all__ if is_error(getattr(module, name))}
    assert unshown(module.__all__) <= errors


def is_error(thing):
    return isinstance(thing, type) and issubclass(thing, Exception)


def test_an_export_that_no_page_shows_is_found():
    assert unshown(["App", "Gadget"]) == {"Gadget"}


def test_every_error_is_exported():
    """A module may derive its own from an exported one, since callers catch the exported one."""
    errors = {"SwarmError"}
    for _ in range(3):  # an error's base may be defined in a later file
        for part, module, node in class_definitions():
            if bases := errors & set(map(ast.unparse, node.bases)):
                errors.add(node.name)
                home = importlib.import_module(f"swarm.{part}") if part in PACKAGES else swarm
                is_detail = module != "errors" and "SwarmError" not in bases
                is_detail |= node.name.startswith("_")
                assert is_detail or node.name in {*home.__all__, *swarm.__all__, *PRIVATE_ERRORS}
    assert {"RetryLater", "DuplicateTask"} <= errors


def test_the_version_is_that_of_the_distribution():
    assert swarm.__version__ == version("swarm-board")
