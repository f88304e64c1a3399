"""The tools. A class is one tool: its docstring and fields are the schema, and `run` does it.

A model reads every word here at the start of each conversation, so there are few.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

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

Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Tool(_Strict):
    @abstractmethod
    def run(self, connection: Connection) -> Data: ...

    def reader(self, connection: Connection) -> str | None:
        """The agent whose unread messages the reply mentions."""
        return connection.agent_id


class _AgentTool(Tool):
    agent: str | None = Field(None, description="Your name, if not the server's")

    def reader(self, connection: Connection) -> str:
        return self.agent or connection.agent_id


class _HolderTool(Tool):
    task_id: str
    claim_token: str

    @property
    def proof(self) -> tuple[str, str]:
        return self.task_id, self.claim_token

    def reader(self, connection: Connection) -> str | None:
        return task_views.last_holder(task_views.require(connection.board, self.task_id))


class NewTask(_Strict):
    description: str
    task_id: str | None = Field(None, description="Choose one, to depend on it")
    task_type: str = DEFAULT_TYPE
    priority: int | None = Field(None, description="0-999, lowest first; default 5")
    depends_on: list[str] | None = None
    resources: list[str] | None = Field(None, description="Path patterns that it alone may edit")
    parent_id: str | None = None
    labels: list[str] | None = None
    assignee: str | None = None
    max_retries: int | None = None
    payload: dict[str, Any] | None = None


class AddTool(Tool):
    """Add tasks, all or none. They may depend on each other, in any order."""

    tasks: list[NewTask] = Field(min_length=1)

    def run(self, connection: Connection) -> Data:
        # A parent added by this call gives nothing, or repeating the call would post other tasks.
        parents = {new.parent_id for new in self.tasks} - {new.task_id for new in self.tasks}
        defaults = {parent: landings.inherited(connection.board, parent) for parent in parents}
        ids = connection.board.post_many(
            Task(**defaults.get(new.parent_id, {}) | new.model_dump(exclude_none=True))
            for new in self.tasks
        )
        shown = truncation.first(ids, truncation.REPLY_BYTES)
        more = {"more": "call list for the other ids"} if len(shown) < len(ids) else {}
        return {"added": len(ids), "task_ids": shown} | more


class ClaimTool(_AgentTool):
    """Take the next ready task, or task_id. Returns all the work needs, and a claim_token."""

    task_id: str | None = None
    types: list[str] | None = None
    labels: list[str] | None = None
    wait: Seconds = Field(0, description="Seconds, at most 50")
    worktree: bool = Field(True, description="False to stay in your own")

    def run(self, connection: Connection) -> Data:
        landings.before_claim(connection.board, worktree=False)
        task = claims.claim(
            connection.board,
            self.reader(connection),
            task_id=self.task_id,
            types=self.types or (),
            labels=self.labels or (),
            wait=min(self.wait, _LONGEST_WAIT),
            run_id=connection.run_id,
        )
        connection.record_claim(task.task_id, self.reader(connection))
        with claims.handing_over(connection.board, task):
            return _compact(landings.prepare_work(connection.board, task, here=not self.worktree))


class DoneTool(_HolderTool):
    """Complete your task, and check and land its git work. Safe to repeat."""

    result: Any = Field(None, description="Text or JSON, for the tasks that depend on it")
    no_change: bool = Field(False, description="It needs no edit")
    wait: Seconds = _LANDING_WAIT

    def run(self, connection: Connection) -> Data:
        work = partial(landings.done, connection.board, *self.proof, self.result, self.no_change)
        if not landings.lands(connection.board):
            return task_views.outcome(work())
        return _follow_landing(connection, self.proof, work, self.wait, "done")


class FailTool(_HolderTool):
    """Record that your attempt failed. It is retried if it may be, unless final."""

    error: str
    final: bool = False

    def run(self, connection: Connection) -> Data:
        task = claims.fail(connection.board, *self.proof, self.error, self.final)
        return task_views.outcome(task)


class ReleaseTool(_HolderTool):
    """Give your task back unfinished. With hold, it waits for a person to answer the note."""

    note: str | None = None
    hold: bool = False
    delay: Seconds = Field(0, description="Seconds")
    after: list[str] | None = Field(None, description="Ids of tasks that it must now wait for")

    def run(self, connection: Connection) -> Data:
        if self.hold and self.after:
            raise InvalidInput("a task waits for a person or for other tasks; give hold or after")
        if not self.hold:
            task = claims.release(
                connection.board, *self.proof, self.delay, self.note, self.after or ()
            )
        elif self.note:
            task = claims.hold(connection.board, *self.proof, self.note)
        else:
            raise InvalidInput("a hold needs a note that says what a person should decide")
        return task_views.outcome(task)


class NoteTool(_AgentTool):
    """Add a note to a task, for later holders and for yourself if you lose your context."""

    task_id: str
    claim_token: str | None = None
    text: str
    verdict: Literal["approve", "reject", "answer"] | None = Field(
        None, description="On work in review, or a held task's question"
    )

    def run(self, connection: Connection) -> Data:
        board, name = connection.board, self.reader(connection)
        if self.verdict is None:
            return task_views.outcome(
                claims.note(board, self.task_id, self.claim_token, self.text, name)
            )
        if self.verdict == "answer":
            if not board.resume(self.task_id, self.text, author=name):
                raise InvalidState(f"{self.task_id!r} asks nothing: {board.why(self.task_id)}")
            return task_views.outcome(task_views.require(board, self.task_id))
        from swarm import landing

        if self.verdict == "reject":
            return task_views.outcome(landing.send_back(board, self.task_id, self.text, name))
        caller = connection.acting_as(self.task_id)
        work = partial(landing.approve, board, self.task_id, name, self.text, run_by=caller)
        return _follow_landing(connection, (self.task_id, name), work, _LANDING_WAIT, "note")

    def reader(self, connection: Connection) -> str:
        if self.claim_token is None:
            return super().reader(connection)
        holder = task_views.last_holder(task_views.require(connection.board, self.task_id))
        return holder or super().reader(connection)


class ListTool(Tool):
    """List tasks, with counts by status."""

    status: str | None = None
    ready: bool = Field(False, description="Only what can be claimed now")
    types: list[str] | None = None
    parent_id: str | None = None
    search: str | None = None
    after: int = Field(0, ge=0, lt=2**40, description="From the last page")

    def run(self, connection: Connection) -> Data:
        tasks = task_views.listing(
            connection.board,
            status=[self.status] if self.status else (),
            types=self.types or (),
            **self.model_dump(include={"ready", "parent_id", "search", "after"}),
        )
        rows, more = task_views.page(map(task_views.row, tasks))
        data: Data = {"counts": _compact(task_views.counts(connection.board, self.parent_id))}
        data["tasks"] = list(map(_compact, rows))
        if more and self.ready:
            data["more"] = "narrow it with types or search"
        elif more:
            data["after"] = rows[-1]["sequence"]
            data["more"] = "call again with this after"
        return data


class ShowTool(Tool):
    """Show a task, and why it is not running. To read a cut field whole, name it, or diff."""

    task_id: str
    field: str | None = None
    offset: int = Field(0, ge=0)

    def run(self, connection: Connection) -> Data:
        task = task_views.describe(connection.board, self.task_id, full=self.field is not None)
        del task["claim_token"]  # It is the holder's, who has `context` to recall it.
        if self.field is None:
            return _compact(task)
        if self.field == "diff":
            from swarm import landing

            task["diff"] = landing.diff(connection.board, self.task_id).patch
        if self.field not in task:
            raise InvalidInput(f"a task has no field {self.field!r:.80}; name one listed in cut")
        text, following = truncation.part(task[self.field], self.offset, truncation.REPLY_BYTES)
        more = {"offset": following, "more": "call again with this offset"} if following else {}
        return {"text": text} | more


class ContextTool(_AgentTool):
    """Recall the tasks you hold, with their tokens, last notes and your unread messages."""

    def run(self, connection: Connection) -> Data:
        data = task_views.context(connection.board, self.reader(connection), connection.run_id)
        if len(data["tasks"]) < data["held"]:
            data["more"] = "finish these, then call again"
        return data


class MessageTool(_AgentTool):
    """Send text to an agent, a task's holder, or else everyone. Without text, read your unread."""

    text: str | None = None
    to: str | None = None
    to_task: str | None = None
    reply_to: int | None = Field(None, description="A message's seq")
    feed: bool = Field(False, description="Read the public feed instead")

    def run(self, connection: Connection) -> Data:
        social, name = SocialLayer(connection.board), self.reader(connection)
        if self.text is not None:
            post = social.post(
                name, self.text, to=self.to, reply_to=self.reply_to, to_task=self.to_task
            )
            return _compact(mail.receipt(post))
        if self.to or self.to_task or self.reply_to:
            raise InvalidInput("there is no text to send")
        if self.feed:
            shown = mail.page(reversed(social.feed("*", limit=PAGE)))[::-1]
        else:
            shown = mail.page(social.inbox(name, unread=True, limit=PAGE))
            mail.acknowledge(connection.board, name, shown)
        data: Data = {"messages": [_compact(post | {"at": None}) for post in shown]}
        return data | ({"more": hint} if (hint := mail.hint_for_cut_message(shown)) else {})


TOOLS: dict[str, type[Tool]] = {
    tool.__name__.removesuffix("Tool").lower(): tool
    for tool in (
        AddTool,
        ClaimTool,
        DoneTool,
        FailTool,
        ReleaseTool,
        NoteTool,
        ListTool,
        ShowTool,
        ContextTool,
        MessageTool,
    )
}
READ_ONLY = {"list", "show", "context"}
# Landing, which a note's verdict does too, runs the work's own code and changes the main branch.
DESTRUCTIVE = {"done", "note"}
OPEN_WORLD = {*DESTRUCTIVE, "claim"}  # a claim fetches, and runs the worktree's set-up


def _follow_landing(
    connection: Connection, key: tuple[str, str], work: Callable[..., Task], wait: float, tool: str
) -> Data:
    """Run a landing in the background, since a check may take an hour, and reply within `wait`."""
    outcome = connection.landings.follow(key, work, min(wait, _LONGEST_WAIT))
    if isinstance(outcome, Task):
        return landings.outcome(connection.board, outcome)
    task = task_views.require(connection.board, key[0])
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
