"""Whatever a public call returns or raises can be imported from a public name."""

import ast
import importlib
import inspect
import re
from functools import cache
from importlib.metadata import version
from pathlib import Path

import pytest

import swarm

SOURCE = Path(swarm.__file__).parent
# Packages with an interface of their own. The rest of the library is reached through `swarm`.
PACKAGES = [name for name in ("agents", "landing", "plans") if (SOURCE / name).is_dir()]
FRONT_ENDS = {"_frontend", "cli", "dashboard", "demo", "mcp", "cluster"}
NEVER_RAISED = {
    "NotTransferred",
    "ParameterRefused",
    "ProgramFailed",
}  # the library catches these itself


@cache
def class_definitions():
    return [
        (part, path.stem, node)
        for path in SOURCE.rglob("*.py")
        if (part := path.relative_to(SOURCE).parts[0]) not in FRONT_ENDS
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ClassDef)
    ]


@pytest.fixture(scope="module")
def classes():
    return {node.name for *_, node in class_definitions()}


def results_of(thing):
    """The annotations of all that a function returns, or that can be had from a class's object."""
    if isinstance(thing, property):
        yield from results_of(thing.fget)
    elif inspect.isclass(thing):
        for base in (base for base in thing.__mro__ if base.__module__.startswith("swarm")):
            fields = inspect.get_annotations(base)
            yield from (kind for name, kind in fields.items() if not name.startswith("_"))
            for name, member in vars(base).items():
                if not name.startswith("_") or name in ("__enter__", "__iter__", "__call__"):
                    yield from results_of(getattr(member, "__func__", member))
    elif inspect.isfunction(thing):
        yield inspect.get_annotations(thing).get("return")


def unexported(module, names, classes):
    mentioned = {
        word.rpartition(".")[2]
        for name in names
        for annotation in results_of(getattr(module, name))
        for word in re.findall(r"[\w.]+", str(annotation))
        if "." not in word or word.startswith("swarm.")
    }
    return (mentioned & classes) - {*names, *swarm.__all__}


@pytest.mark.parametrize("package", ["swarm", *(f"swarm.{name}" for name in PACKAGES)])
def test_every_type_that_a_public_call_returns_is_exported(package, classes):
    module = importlib.import_module(package)
    assert unexported(module, module.__all__, classes) == set()


def test_a_missing_export_is_found(classes, monkeypatch):
    hidden = {"Change", "CheckReport", "Note"}
    monkeypatch.setattr(swarm, "__all__", [name for name in swarm.__all__ if name not in hidden])
    assert unexported(swarm, swarm.__all__, classes) >= hidden


def test_every_error_is_exported():
    """A module may derive its own from an exported one, since callers catch the exported one."""
    errors = {"SwarmError"}
    for _ in range(3):  # an error's base may be defined in a later file
        for part, module, node in class_definitions():
            if bases := errors & set(map(ast.unparse, node.bases)):
                errors.add(node.name)
                home = importlib.import_module(f"swarm.{part}") if part in PACKAGES else swarm
                is_detail = module != "errors" and "SwarmError" not in bases
                assert is_detail or node.name in {*home.__all__, *swarm.__all__, *NEVER_RAISED}
    assert {"RetryLater", "DuplicateTask"} <= errors


def test_the_version_is_that_of_the_distribution():
    assert swarm.__version__ == version("swarm-board")
