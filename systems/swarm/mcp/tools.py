"""The tools. A function is one tool: its docstring and parameters are the schema.

A model reads every word here at the start of each conversation, so there are few.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, create_model

from swarm._frontend import claims, landings, mail, task_views, truncation
from swarm._frontend.truncation import PAGE, Data
from swarm.errors import InvalidInput, InvalidState
from swarm.mcp.connection import Connection
from swarm.messaging import SocialLayer
from swarm.task import DEFAULT_TYPE, Task

# Clients commonly give up on a call after a minute.
_LONGEST_WAIT, _LANDING_WAIT = 50.0, 30.0
_BOOKKEEPING = {
    *("created_at", "sequence", "fingerprint", "revision", "retry_delay", "max_lost_claims"),
    *("run_id", "claim_timeout", "started_at", "claimed_at", "finished_at", "imported_from"),
}
READ_ONLY = {"list", "show", "context"}
# Landing, which a note's verdict does too, runs the work's own code and changes the main branch.
DESTRUCTIVE = {"done", "note"}
OPEN_WORLD = {*DESTRUCTIVE, "claim"}  # a claim fetches, and runs the worktree's set-up

Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Agent = Annotated[str | None, Field(description="Your name, if not the server's")]
Names = list[str] | None
Verdict = Literal["approve", "reject", "answer"] | None


class Tool(NamedTuple):
    arguments: type[BaseModel]
    run: Callable[..., Data]


TOOLS: dict[str, Tool] = {}


def _tool(function: Callable[..., Data]) -> None:
    _, *parameters = inspect.signature(function).parameters.values()
    fields: dict[str, Any] = {
        each.name: (each.annotation, ... if each.default is each.empty else each.default)
        for each in parameters
    }
    name, strict = function.__name__.removesuffix("_"), ConfigDict(extra="forbid")
    TOOLS[name] = Tool(create_model(name, __config__=strict, **fields), function)


class NewTask(BaseModel, extra="forbid"):
    description: str
    task_id: str | None = Field(None, description="Choose one, to depend on it")
    task_type: str = DEFAULT_TYPE
    priority: int | None = Field(None, description="0-999, lowest first; default 5")
    depends_on: Names = None
    resources: Names = Field(None, description="Path patterns that it alone may edit")
    parent_id: str | None = None
    labels: Names = None
    assignee: str | None = None
    max_retries: int | None = None
    payload: dict[str, Any] | None = None


@_tool
def add(call: Connection, tasks: Annotated[list[NewTask], Field(min_length=1)]) -> Data:
    """Add tasks, all or none. They may depend on each other, in any order."""
    # A parent added by this call gives nothing, or repeating the call would post other tasks.
    parents = {new.parent_id for new in tasks} - {new.task_id for new in tasks}
    defaults = {parent: landings.inherited(call.board, parent) for parent in parents}
    ids = call.board.post_many(
        Task(**defaults.get(new.parent_id, {}) | new.model_dump(exclude_none=True)) for new in tasks
    )
    shown = truncation.first(ids, truncation.REPLY_BYTES)
    more = {"more": "call list for the other ids"} if len(shown) < len(ids) else {}
    return {"added": len(ids), "task_ids": shown} | more


@_tool
def claim(
    call: Connection,
    agent: Agent = None,
    task_id: str | None = None,
    types: Names = None,
    labels: Names = None,
    wait: Annotated[Seconds, Field(description="Seconds, at most 50")] = 0,
    worktree: Annotated[bool, Field(description="False to stay in your own")] = True,
) -> Data:
    """Take the next ready task, or task_id. Returns all the work needs, and a claim_token."""
    board, name, wait = call.board, agent or call.agent_id, min(wait, _LONGEST_WAIT)
    landings.before_claim(board, worktree=False)
    wanted: dict[str, Any] = {"task_id": task_id, "types": types or (), "labels": labels or ()}
    task = claims.claim(board, name, wait=wait, run_id=call.run_id, **wanted)
    call.record_claim(task.task_id, name)
    with claims.handing_over(board, task):
        return _compact(landings.prepare_work(board, task, here=not worktree))


@_tool
def done(
    call: Connection,
    task_id: str,
    claim_token: str,
    result: Annotated[
        Any, Field(description="Text or JSON, for the tasks that depend on it")
    ] = None,
    no_change: Annotated[bool, Field(description="It needs no edit")] = False,
    wait: Seconds = _LANDING_WAIT,
) -> Data:
    """Complete your task, and check and land its git work. Safe to repeat."""
    work = partial(landings.done, call.board, task_id, claim_token, result, no_change)
    if not landings.lands(call.board):
        return task_views.outcome(work())
    return _follow_landing(call, (task_id, claim_token), work, wait, "done")


@_tool
def fail(call: Connection, task_id: str, claim_token: str, error: str, final: bool = False) -> Data:
    """Record that your attempt failed. It is retried if it may be, unless final."""
    return task_views.outcome(claims.fail(call.board, task_id, claim_token, error, final))


@_tool
def release(
    call: Connection,
    task_id: str,
    claim_token: str,
    note: str | None = None,
    hold: bool = False,
    delay: Annotated[Seconds, Field(description="Seconds")] = 0,
    after: Annotated[Names, Field(description="Ids of tasks that it must now wait for")] = None,
) -> Data:
    """Give your task back unfinished. With hold, it waits for a person to answer the note."""
    if hold and after:
        raise InvalidInput("a task waits for a person or for other tasks; give hold or after")
    if not hold:
        task = claims.release(call.board, task_id, claim_token, delay, note, after or ())
    elif note:
        task = claims.hold(call.board, task_id, claim_token, note)
    else:
        raise InvalidInput("a hold needs a note that says what a person should decide")
    return task_views.outcome(task)


@_tool
def note(
    call: Connection,
    task_id: str,
    text: str,
    agent: Agent = None,
    claim_token: str | None = None,
    verdict: Annotated[
        Verdict, Field(description="On work in review, or a held task's question")
    ] = None,
) -> Data:
    """Add a note to a task, for later holders and for yourself if you lose your context."""
    board, name = call.board, call.caller(agent, task_id, claim_token)
    if verdict is None:
        return task_views.outcome(claims.note(board, task_id, claim_token, text, name))
    if verdict == "answer":
        if not board.resume(task_id, text, author=name):
            raise InvalidState(f"{task_id!r} asks nothing: {board.why(task_id)}")
        return task_views.outcome(task_views.require(board, task_id))
    from swarm import landing

    if verdict == "reject":
        return task_views.outcome(landing.send_back(board, task_id, text, name))
    work = partial(landing.approve, board, task_id, name, text, run_by=call.acting_as(task_id))
    return _follow_landing(call, (task_id, name), work, _LANDING_WAIT, "note")


@_tool
def list_(
    call: Connection,
    status: str | None = None,
    ready: Annotated[bool, Field(description="Only what can be claimed now")] = False,
    types: Names = None,
    parent_id: str | None = None,
    search: str | None = None,
    after: Annotated[int, Field(ge=0, lt=2**40, description="From the last page")] = 0,
) -> Data:
    """List tasks, with counts by status."""
    filters: dict[str, Any] = {"status": [status] if status else (), "types": types or ()}
    filters |= {"ready": ready, "parent_id": parent_id, "search": search, "after": after}
    tasks = task_views.listing(call.board, whole=False, **filters)
    rows, more = task_views.page(map(task_views.row, tasks))
    counts = task_views.counts(call.board, parent_id)
    data: Data = {"counts": _compact(counts), "tasks": list(map(_compact, rows))}
    if more and ready:
        data["more"] = "narrow it with types or search"
    elif more:
        data |= {"after": rows[-1]["sequence"], "more": "call again with this after"}
    return data


@_tool
def show(
    call: Connection, task_id: str, field: str | None = None, offset: NonNegativeInt = 0
) -> Data:
    """Show a task, and why it is not running. To read a cut field whole, name it, or diff."""
    task = task_views.describe(call.board, task_id, full=field is not None)
    del task["claim_token"]  # It is the holder's, who has `context` to recall it.
    if field is None:
        return _compact(task)
    if field == "diff":
        from swarm import landing

        task["diff"] = landing.diff(call.board, task_id).patch
    if field not in task:
        raise InvalidInput(f"a task has no field {field!r:.80}; name one listed in cut")
    text, following = truncation.part(task[field], offset, truncation.REPLY_BYTES)
    more = {"offset": following, "more": "call again with this offset"} if following else {}
    return {"text": text} | more


@_tool
def context(call: Connection, agent: Agent = None) -> Data:
    """Recall the tasks you hold, with their tokens, last notes and your unread messages."""
    data = task_views.context(call.board, agent or call.agent_id, call.run_id)
    if len(data["tasks"]) < data["held"]:
        data["more"] = "finish these, then call again"
    return data


@_tool
def message(
    call: Connection,
    agent: Agent = None,
    text: str | None = None,
    to: str | None = None,
    to_task: str | None = None,
    reply_to: Annotated[int | None, Field(description="A message's seq")] = None,
    feed: Annotated[bool, Field(description="Read the public feed instead")] = False,
) -> Data:
    """Send text to an agent, a task's holder, or else everyone. Without text, read your unread."""
    social, name = SocialLayer(call.board), agent or call.agent_id
    if text is not None:
        post = social.post(name, text, to=to, reply_to=reply_to, to_task=to_task)
        return _compact(mail.receipt(post))
    if to or to_task or reply_to:
        raise InvalidInput("there is no text to send")
    if feed:
        shown = mail.page(reversed(social.feed("*", limit=PAGE)))[::-1]
    else:
        shown = mail.page(social.inbox(name, unread=True, limit=PAGE))
        mail.acknowledge(call.board, name, shown)
    data: Data = {"messages": [_compact(post | {"at": None}) for post in shown]}
    return data | ({"more": hint} if (hint := mail.hint_for_cut_message(shown)) else {})


def _follow_landing(
    call: Connection, key: tuple[str, str], work: Callable[..., Task], wait: float, tool: str
) -> Data:
    outcome = call.follow_landing(key, work, min(wait, _LONGEST_WAIT))
    if isinstance(outcome, Task):
        return landings.outcome(call.board, outcome)
    task = task_views.require(call.board, key[0])
    more = f"it is not over: call {tool} again, with the same arguments"
    return task_views.outcome(task) | {"landing": truncation.clip(outcome, 2000), "more": more}


def _compact(data: Data) -> Data:
    """Drop the fields that are empty, or of no use to a model."""
    kept = {
        name: value
        for name, value in data.items()
        if name not in _BOOKKEEPING
        and (value or (name in ("priority", "result") and value is not None))
    }
    return kept | {"more": "call show with a field from cut"} if "cut" in kept else kept
