"""Letting a task's threads know that they are its own.

Python gives a new thread, and a call in a pool, an empty context. A step called there would be
taken for an ordinary call and run again after every crash, and there is no hook for this. So the
two standard ways to start work in a thread are wrapped, as tracing libraries do. The wrappers
pass on the scope and nothing else, and outside a task they change nothing.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache, partial, wraps
from typing import Any

from swarm._execution import lending
from swarm._execution.replay import Scope, current_scope, scope_here
from swarm._operations import waiting

_is_submitting = ContextVar("swarm_submitting", default=False)


@cache
def pass_scopes_on() -> None:
    start: Callable[..., Any] = threading.Thread.start
    submit: Callable[..., Any] = ThreadPoolExecutor.submit

    @wraps(start)
    def start_in_scope(self: threading.Thread) -> None:
        # A pool's own thread belongs to no task, since it serves whoever calls next.
        if not _is_submitting.get() and (scope := current_scope()):
            self.run = partial(_call_in, scope, self.run)  # type: ignore[method-assign]
        start(self)

    @wraps(submit)
    def submit_in_scope(self: ThreadPoolExecutor, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (scope := current_scope()) is None:
            return submit(self, fn, *args, **kwargs)
        token = _is_submitting.set(True)
        try:
            return submit(self, partial(_call_in, scope, fn), *args, **kwargs)
        finally:
            _is_submitting.reset(token)

    threading.Thread.start = start_in_scope  # type: ignore[method-assign]
    ThreadPoolExecutor.submit = submit_in_scope  # type: ignore[method-assign,assignment]


def _call_in(scope: Scope, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token, blocking = scope_here.set(scope), waiting.blocker.set(lending.block)
    try:
        return function(*args, **kwargs)
    finally:
        scope_here.reset(token)
        waiting.blocker.reset(blocking)
