"""`ask` and `sleep`: waits for which a task leaves its process, to start again from the top."""

import sys
import time
import traceback
from collections.abc import Iterable
from functools import partial
from typing import Any, TypeVar, overload

from swarm._execution.replay import current_scope
from swarm._operations import partials, steps
from swarm._storage import Transaction
from swarm._util.secrets import mask
from swarm._util.validation import Duration, listed, storable, to_seconds
from swarm.errors import InvalidInput, InvalidState

T = TypeVar("T")

_LONGEST_QUESTION = 1_000_000


@overload
def ask(question: str, *, choices: Iterable[str] | None = None) -> str: ...
@overload
def ask(
    question: str, *, choices: Iterable[str] | None = None, timeout: Duration
) -> str | None: ...
@overload
def ask(
    question: str, *, choices: Iterable[str] | None = None, timeout: Duration, default: T
) -> str | T: ...
def ask(
    question: str,
    *,
    choices: Iterable[str] | None = None,
    timeout: Duration | None = None,
    default: Any = None,
) -> Any:
    """Hold the running task until someone answers, and return the answer.

    The task leaves its process meanwhile, and its function then starts again from the top. It is
    not awaited in an async function. Raises InvalidState outside a task.

    Args:
        choices: The only answers that are accepted.
        timeout: How long to wait before returning `default`.
    """
    if not isinstance(question, str) or not question.strip():
        raise InvalidInput(f"a question must be some text, not {question!r:.80}")
    if len(question) > _LONGEST_QUESTION:
        raise InvalidInput(f"a question can have {_LONGEST_QUESTION:,} characters; shorten it")
    question = mask(storable(question, _LONGEST_QUESTION))
    allowed = None if choices is None else _listed(choices)
    seconds = None if timeout is None else to_seconds(timeout, "timeout")
    if timeout is None and default is not None:
        raise InvalidInput("a default is returned only after a timeout; give timeout= too")
    scope = current_scope()
    if scope is None:
        raise InvalidState(
            "swarm.ask() works only inside a task; submit the function, or in a test use "
            "swarm.testing.call_handler with answers="
        )
    memory, key = scope.memory, scope.next_key("ask", question, allowed)
    now = memory.now()
    asked = memory.recall(key) or {
        "kind": "ask",
        "name": "ask",
        "started_at": now,
        "question": question,
        "choices": allowed,
        "until": None if seconds is None else now + seconds,
    }
    if "ended_at" not in asked:
        given = steps.answer_to(memory.invocation.task, asked)
        answer, at = given or (memory.answer(question), now)
        if not given and allowed and answer not in (None, *allowed):
            raise InvalidInput(f"the answer {answer!r:.80} is not one of {allowed}")
        is_over = asked["until"] is not None and (memory.skips_sleeps or asked["until"] <= now)
        if answer is None and not is_over:
            memory.suspend(f"it asks {question!r:.200}", partial(steps.ask, key=key, asked=asked))
        asked = asked | {"result": answer, "ended_at": at or now}
        memory.remember(key, asked)
    return default if asked["result"] is None else asked["result"]


def sleep(length: Duration) -> None:
    """Put the running task off for so many seconds, a `timedelta`, or a time such as "1d".

    The task leaves its process meanwhile, and its function then starts again from the top. It is
    not awaited in an async function. Outside a task it is `time.sleep`.
    """
    seconds, scope = to_seconds(length, "a sleep"), current_scope()
    if scope is None:
        time.sleep(seconds)
        return
    # It is known by its length, as a step is by its arguments. But a length that is computed, such
    # as `midnight - now`, is another at each start, so the first one at this place is kept too.
    memory, place_key = scope.memory, scope.next_key("length of a sleep", _place_of_call())
    first = memory.recall(place_key)
    seconds = first["seconds"] if first else float(seconds)
    key, now = scope.next_key("sleep", seconds), memory.now()
    stored = memory.recall(key)
    record = stored or {"kind": "sleep", "name": "sleep", "started_at": now, "until": now + seconds}

    def remember(txn: Transaction) -> None:
        if not stored:
            partials.put(txn, memory.invocation.task, key, record)
        partials.put(txn, memory.invocation.task, place_key, {"seconds": seconds})

    if not (first and stored):
        memory.write(remember)
    if record["until"] > memory.now() and not memory.skips_sleeps:
        memory.suspend(steps.SLEEPS, until=record["until"])


def _place_of_call() -> list[object]:
    """The user's functions that led to `sleep`, as JSON data. It changes when their code does."""
    place: list[object] = []
    for frame, line in traceback.walk_stack(sys._getframe(2)):
        if frame.f_globals.get("__name__", "").partition(".")[0] in ("swarm", "asyncio"):
            break
        code = frame.f_code
        literals = [repr(each) for each in code.co_consts if type(each) in (str, int, float, tuple)]
        place += [code.co_code.hex(), code.co_names, literals, line - code.co_firstlineno]
    return place


def _listed(choices: Iterable[str]) -> list[str]:
    allowed = listed(choices, "choices")
    are_texts = not isinstance(choices, str) and all(isinstance(c, str) and c for c in allowed)
    if not (allowed and are_texts):
        raise InvalidInput(f'choices must be a list of texts, like ["yes", "no"]: {choices!r:.80}')
    texts = list(map(str.__str__, allowed))
    return sorted(texts) if isinstance(choices, set | frozenset) else texts  # alike in any process
