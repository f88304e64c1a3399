"""Giving a fresh process the program's handlers, and the state of the modules that they use.

The functions of a script or a notebook go by value. For a module, the program sends a digest of
each global, and a pickle if it has one. The runner imports the module, and replaces each global
whose digest differs. If something can be neither sent nor imported, runners must be forks.

In the user's own modules, that covers every global and class attribute. In the libraries that those
import, it covers the globals that a program can set, directly or through a function like `set_…`.
"""

import atexit
import dis
import io
import os
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from importlib import import_module
from inspect import getattr_static
from operator import is_
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from swarm._execution.handlers import Handler
from swarm._util.own_code import PLAIN, is_users_module
from swarm.task_board import TaskBoard
from swarm.worker.log_records import LoggingCopy
from swarm.worker.settings import NotTransferred
from swarm.worker.snapshot import library_settings
from swarm.worker.snapshot.digests import Digest, Place, is_of_an_app
from swarm.worker.snapshot.pickler import Pickler, import_obstacle, loads

_ABSENT = object()
_NOT_THE_USERS = {"swarm", *sys.stdlib_module_names}
_IMPORT = dis.opmap["IMPORT_NAME"]


class Global(NamedTuple):
    digest: bytes | None
    references: list[Place]
    kind: str
    pickled: bytes | None


class Module(NamedTuple):
    globals: dict[str, Global]
    imports: set[str]  # what its functions import when they run


def take(
    board: TaskBoard, handlers: dict[str, Handler], loggers: LoggingCopy, *, is_lenient: bool
) -> tuple[bytes, bool]:
    """The snapshot, and whether a runner may well find that it cannot use it.

    Raises if none could. With `is_lenient`, what cannot be sent stays as importing makes it.
    """
    if not sys.executable or hasattr(sys, "frozen"):
        raise pickle.PicklingError("this program has no Python interpreter to start")
    packages = {each.package for each in handlers.values()} - _NOT_THE_USERS
    capture, settings = _Capture(packages), library_settings.read()
    # The names come last, by when pickling the handlers has collected them.
    contents = (board, handlers, loggers), settings, capture.pickler.defined_in_main
    data, modules = capture.pickler.dumps(contents), capture.modules()
    is_unsure = any(is_users_module(name) and each.globals for name, each in modules.items())
    return pickle.dumps((data, modules, is_lenient)), is_unsure


@contextmanager
def restoring(snapshot: bytes) -> Iterator[tuple[TaskBoard, dict[str, Handler], LoggingCopy]]:
    """In a runner. Modules that the block imports get their state too. Raises NotTransferred."""
    data, modules, is_lenient = pickle.loads(snapshot)
    restoration = _Restoration(modules, is_lenient)
    with _conditional_exit_hooks(modules):
        with _transferring():
            taken, pickles, defined_in_main = restoration.loads(data)
            # So that a handler can itself pickle them, as when it saves a model.
            vars(sys.modules["__main__"]).update(defined_in_main)
            settings = library_settings.Settings(pickles)
        yield taken
        with _transferring():
            restoration.restore_imported()
            settings.write_again()


@contextmanager
def _transferring() -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise NotTransferred(f"{type(error).__name__}: {error}") from None


@contextmanager
def _conditional_exit_hooks(modules: Iterable[str]) -> Iterator[None]:
    """The program has imported these too, and runs their hooks when it exits.

    So a runner runs one only if its tasks have changed what the hook reads, such as a buffer.
    """
    register, shared = atexit.register, set(modules)
    hooks: dict[Any, tuple[bytes | None, list[tuple[list[Any], list[Any]]]]] = {}

    def run_if_needed(hook: Callable[[], object]) -> None:
        digest, lists = hooks[hook]
        if Digest(_reads_of(hook)).value != digest:
            for rows, old in lists:  # the program's own hook sees to the rows that it had
                if len(rows) > len(old) and all(map(is_, rows, old)):
                    del rows[: len(old)]
            hook()

    def register_conditionally(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if caller in shared and is_users_module(caller):
            hooks[hook := partial(function, *args, **kwargs)] = None, []
            register(run_if_needed, hook)
        else:
            register(function, *args, **kwargs)
        return function

    atexit.register = register_conditionally
    try:
        yield
    finally:
        atexit.register = register
        shared.clear()  # for those who imported the function by name
        for hook in hooks:
            read = _reads_of(hook)
            hooks[hook] = Digest(read).value, [(e, e.copy()) for e in read if type(e) is list]


def _reads_of(hook: Any) -> list[Any]:
    """Its arguments, and the globals that it and its helpers name, in any own module."""
    read, names = [hook, *hook.args, getattr(hook.func, "__func__", hook.func)], set[str]()
    if type(hook.func) is MethodType:
        read += getattr(hook.func.__self__, "__dict__", {}).values()
    for value in read:
        if type(value) is FunctionType and is_users_module(value.__module__):
            names.update(value.__code__.co_names)
            scope = value.__globals__
        elif _is_module(value) and is_users_module(value.__name__):
            scope = vars(value)
        else:
            continue
        named = (scope[name] for name in sorted(names & scope.keys()))
        read += [each for each in named if id(each) not in map(id, read)]
    return read


class _Capture:
    """In the program: pickles the handlers, and then takes the modules that they may use."""

    def __init__(self, packages: set[str]) -> None:
        """`packages` count as the user's own even if they are installed."""
        names = [n for n in list(sys.modules) if is_users_module(n) or _package(n) in packages]
        self._own = {name: dict(_globals(name)) for name in names if not import_obstacle(name)}
        self._places: dict[int, Place] = {}
        for module, scope in self._own.items():
            for name, value in scope.items():
                if _has_identity(value):
                    self._places.setdefault(id(value), (module, name))
        self.pickler = Pickler(self._places)

    def modules(self) -> dict[str, Module]:
        """Call it after pickling the handlers. What their own code imports is under `__main__`."""
        taken = {"__main__": Module({}, self._imports())}
        wanted = self.pickler.modules
        wanted.update(taken["__main__"].imports)
        for value in list(vars(sys.modules["__main__"]).values()):  # what the script could change
            if _is_module(value):
                wanted.add(vars(value).get("__name__", ""))
            elif place := self._places.get(id(value)):
                wanted.add(place[0])
            elif issubclass(type(value), type | FunctionType) and value.__module__ in self._own:
                wanted.add(value.__module__)
        while names := (wanted & sys.modules.keys()) - taken.keys():
            for name in names:
                taken[name] = self._module(name)
                wanted |= taken[name].imports
                if name in self._own:  # `import a.b` binds only `a`
                    wanted.update(each for each in self._own if each.startswith(f"{name}."))
        return taken

    def _module(self, module: str) -> Module:
        scope = self._own.get(module)
        if scope is None:
            scope = dict(library_settings.options(module, self.pickler.modules))
        taken = {name: self._global((module, name), value) for name, value in scope.items()}
        return Module(taken, self._imports())

    def _global(self, place: Place, value: Any) -> Global:
        digest = Digest(value, self._places, place)
        if any(map(_is_rewritten_file, digest.unpicklable)):
            raise pickle.PicklingError(f"importing {place[0]} again could empty its {place[1]}")
        try:
            pickled = None if is_of_an_app(value) else self.pickler.dumps(value, place)
        except Exception:
            pickled = None
        function = value
        while getattr_static(function, "__wrapped__", None):  # which wakes no lazy proxy
            function = function.__wrapped__
        if type(function) is FunctionType and function.__module__ in self._own:
            self.pickler.code.append(function.__code__)
        return Global(digest.value, digest.references, type(value).__qualname__, pickled)

    def _imports(self) -> set[str]:
        """The modules that the code met since the last call may import."""
        words = {word for code in self.pickler.code for word in _import_words(code)}
        self.pickler.code.clear()
        last_parts = {word.rpartition(".")[2] for word in words}
        return {name for name in self._own if name.rpartition(".")[2] in last_parts} | {
            name for name in words & sys.modules.keys() if not import_obstacle(name)
        }


class _Restoration:
    def __init__(self, modules: dict[str, Module], is_lenient: bool) -> None:
        self._modules, self._is_lenient = modules, is_lenient
        self._places: dict[int, Place] = {}
        self._values: dict[Place, Any] = {}
        self._referenced: set[Place] = set()

    def loads(self, data: bytes) -> Any:
        return loads(data, self._reference)

    def restore_imported(self) -> None:
        left = self._modules.copy()
        while names := [name for name in left if name in sys.modules]:
            for module in names:
                globals_, imports = left.pop(module)
                for name in globals_:
                    self._restore((module, name))
                for name in imports:
                    import_module(name)

    def _reference(self, place: Place) -> Any:
        self._restore(place)
        self._referenced.add(place)
        return self._values[place]

    def _restore(self, place: Place) -> None:
        if place in self._values:
            return
        *classes, name = place[1].split(".")
        owner: Any = reduce(getattr, classes, import_module(place[0]))
        theirs = self._modules[place[0]].globals[place[1]]
        value = self._values[place] = vars(owner).get(name, _ABSENT)
        self._note(value, place)
        for reference in theirs.references:
            self._reference(reference)
        digest = Digest(value, self._places, place).value
        if digest and digest == theirs.digest:
            return
        # Whatever already refers to the imported object would not see its replacement.
        can_replace = theirs.pickled and place not in self._referenced and not _is_shared(value)
        copy = self.loads(theirs.pickled) if theirs.pickled and can_replace else value
        if type(value) is type(copy) is dict and not is_users_module(place[0]):
            value.update(copy)  # in place, since the library's other modules may have it too
        elif copy is not value:
            if self._places.get(id(value)) == place:
                del self._places[id(value)]
            setattr(owner, name, copy)
            self._values[place] = copy
            self._note(copy, place)
        elif not (self._is_lenient and type(value).__qualname__ == theirs.kind):
            raise pickle.PicklingError(
                f"{'.'.join(place)} is not as importing makes it, and cannot be copied"
            )

    def _note(self, value: object, place: Place) -> None:
        if _has_identity(value):
            self._places.setdefault(id(value), place)


def _globals(module: str) -> Iterator[tuple[str, Any]]:
    for name, value in list(vars(sys.modules[module]).items()):
        if name.isidentifier() and not name.startswith("__"):
            is_submodule = _is_module(value) and sys.modules.get(f"{module}.{name}") is value
            if not is_submodule:
                yield name, value
            if issubclass(type(value), type) and value.__module__ == module:
                yield from ((f"{name}.{key}", each) for key, each in _attributes(value))


def _attributes(kind: type) -> Iterator[tuple[str, Any]]:
    for name, value in list(vars(kind).items()):
        if name == "__annotate_func__":  # Python 3.14 compiles the annotations into this
            continue
        is_method = type(value) in (FunctionType, classmethod, staticmethod)
        if is_method or not (name.startswith("__") or hasattr(type(value), "__get__")):
            yield name, value


def _is_rewritten_file(file: Any) -> bool:
    """Whether it is a file that opening it again would empty."""
    if type(file) not in (io.BufferedWriter, io.BufferedRandom) or file.closed:
        return False
    is_named = type(file.raw) is io.FileIO and file.name not in (os.devnull, file.fileno())
    return is_named and file.fileno() > 2 and "a" not in file.mode


def _import_words(code: CodeType) -> Iterator[str]:
    if _IMPORT in code.co_code[::2]:
        yield from (each.argval for each in dis.get_instructions(code) if "IMPORT_" in each.opname)
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _import_words(constant)
        elif type(constant) is str and "import_module" in code.co_names:
            yield constant


def _has_identity(value: object) -> bool:
    """Whether it matters that two names share it. Functions, classes and modules go by name."""
    by_name = (type, ModuleType, FunctionType, classmethod, staticmethod, TaskBoard)
    if value is _ABSENT or type(value) in PLAIN or type(value) in (tuple, frozenset):
        return False
    return not (issubclass(type(value), by_name) or is_of_an_app(value))


def _is_shared(value: object) -> bool:
    """Whether it is a library's own object, as after `from loguru import logger`."""
    package = _package(str(type(value).__module__))
    return _has_identity(value) and any(
        value is each
        for name, module in list(sys.modules.items())
        if _package(name) == package and _is_module(module) and not is_users_module(name)
        for each in list(vars(module).values())
    )


def _is_module(value: object) -> bool:
    return issubclass(type(value), ModuleType)


def _package(module: str) -> str:
    return module.partition(".")[0]
