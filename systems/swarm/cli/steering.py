"""What a person does to tasks from outside, and the failures that call for it."""

from collections.abc import Iterable
from typing import Annotated, Any

import click

from swarm._frontend import claims, task_views, truncation
from swarm._frontend.truncation import Data
from swarm._queries.attention import FailureGroup
from swarm._rules.causes import error_of
from swarm.cli import formatting, inputs
from swarm.cli.call import Call, command, plural
from swarm.cli.inputs import Agent, All, File, Id, Ids, OptionalToken, Revision
from swarm.errors import InvalidInput, InvalidState
from swarm.task import TaskStatus

_EXAMPLE_BYTES = 400
_Note = Annotated[
    str | None, click.option("--note", metavar="TEXT", help="Kept on the task; - is stdin.")
]
_FailureFilters = Annotated[
    Any,
    click.option("--parent", "parent_id", metavar="ID", help="Only tasks below this parent."),
    inputs.types_option,
    click.option("--error", metavar="TEXT", help="Only errors with this text, or this cause."),
]


@command('swarm hold ID --reason "Which API version?" --token TOKEN')
@click.option("--reason", metavar="TEXT", help="The question, or what to review; - is stdin.")
def hold(
    call: Call,
    task_id: Id,
    reason: str | None,
    file: File,
    token: OptionalToken,
    agent: Agent,
    revision: Revision,
) -> None:
    """Park a task until someone resumes it.

    A claim on it ends. With --token, that happens only if the claim is still yours.
    """
    text = inputs.reason_of(reason, file, "--reason")
    if token is not None and revision is not None:
        raise InvalidInput("give --token or --revision, not both")
    if token is not None:
        call.reader = task_views.last_holder(claims.hold(call.board, task_id, token, text))
    changed = token is not None or call.board.hold(
        task_id, text, author=call.agent(agent), revision=revision
    )
    _reply_or_refuse(call, task_id, changed, "only an unfinished task that is not held can be held")


@command('swarm resume ID --note "Use version 2"')
def resume(
    call: Call, task_id: Id, note: _Note, file: File, agent: Agent, revision: Revision
) -> None:
    """Return a held task to the backlog.

    The note is your answer. It is kept for the next holder, and is sent to whoever asked.
    """
    text = inputs.text_of(note, file, "the note")
    changed = call.board.resume(task_id, text, author=call.agent(agent), revision=revision)
    _reply_or_refuse(call, task_id, changed, "only a held task can be resumed")


@command("swarm cancel ID", "swarm cancel --parent job-7", "swarm cancel --claimed-by ada")
@click.option("--parent", "parent_id", metavar="ID", help="Every task below this parent.")
@click.option("--claimed-by", "agent_id", metavar="NAME", help="Every task that it holds.")
@click.option("--run", "run_id", metavar="ID", help="Every task that this worker's run holds.")
def cancel(call: Call, task_ids: Ids, revision: Revision, **scope: str | None) -> None:
    """End unfinished tasks. A holder's result will be refused."""

    def ends_cancelled(task_id: str) -> bool:
        call.board.cancel(task_id, revision=revision)
        return task_views.require(call.board, task_id).status is TaskStatus.CANCELLED

    if bool(task_ids) != all(value is None for value in scope.values()):
        raise InvalidInput("give either ids, or --parent, --claimed-by or --run")
    if len(task_ids) == 1:
        rule = "only an unfinished task can be cancelled"
        _reply_or_refuse(call, task_ids[0], ends_cancelled(task_ids[0]), rule)
        return
    _refuse_revision(revision)
    if task_ids:
        # A mistyped id is refused before any task is cancelled.
        named = [task_views.require(call.board, name).task_id for name in task_ids]
        ids = list(filter(ends_cancelled, dict.fromkeys(named)))
        _refuse_the_rest("cancelled", ids, named, "had already ended")
    else:
        ids = call.board.cancel_many(**scope)
    _reply_with_ids(call, "cancelled", ids)


@command(
    "swarm retry ID",
    "swarm retry ID --from-step draft",
    "swarm retry --failed --parent crawl",
    'swarm retry --failed --error "HTTP 503" --note "The server is back"',
)
@click.option("--failed", is_flag=True, help="Every failed task that passes the filters.")
@click.option("--from-step", metavar="NAME", help="Forget this step and the later ones.")
def retry(
    call: Call,
    task_ids: Ids,
    failed: bool,
    from_step: str | None,
    note: _Note,
    agent: Agent,
    revision: Revision,
    **filters: _FailureFilters,
) -> None:
    """Revive failed or cancelled tasks."""
    if bool(task_ids) == failed or (task_ids and any(filters.values())):
        raise InvalidInput("give either ids, or --failed with any of --parent, --type and --error")
    text, author = inputs.text_of(note, None, "the note"), call.agent(agent)
    if len(task_ids) == 1:
        (task_id,) = task_ids
        changed = call.board.retry(
            task_id, text, author=author, revision=revision, from_step=from_step
        )
        _reply_or_refuse(call, task_id, changed, "only a failed or cancelled task can be retried")
        return
    if from_step is not None:
        raise InvalidInput("--from-step is for one task; give its id")
    _refuse_revision(revision)
    ids = call.board.retry_many(
        task_ids or None, **_checked(call, filters), note=text, author=author
    )
    _refuse_the_rest("retried", ids, task_ids, "are neither failed nor cancelled")
    _reply_with_ids(call, "retried", ids)


@command('swarm reopen ID --note "It misses the empty case"')
def reopen(
    call: Call, task_id: Id, note: _Note, file: File, agent: Agent, revision: Revision
) -> None:
    """Send a completed task back to the backlog.

    Its dependents that have not started wait for it again.
    """
    text = inputs.text_of(note, file, "the note")
    changed = call.board.reopen(task_id, text, author=call.agent(agent), revision=revision)
    _reply_or_refuse(call, task_id, changed, "only a completed task can be reopened")


@command('swarm mark-done ID --note "Did it by hand"')
@click.option("--result", metavar="TEXT", help="For its dependents: JSON or text; - is stdin.")
@click.option("--without-work", is_flag=True, help="Even if its git work has not landed.")
def mark_done(
    call: Call,
    task_id: Id,
    result: str | None,
    without_work: bool,
    note: _Note,
    agent: Agent,
    revision: Revision,
) -> None:
    """Complete a pending or held task without running it."""
    value, text = inputs.result_of(result, None), inputs.text_of(note, None, "the note")
    author = call.agent(agent)
    if without_work:
        from swarm.landing.review import set_work_aside

        revision = set_work_aside(call.board, task_id, author, revision)
    changed = call.board.mark_done(task_id, value, note=text, author=author, revision=revision)
    _reply_or_refuse(call, task_id, changed, "only a pending or held task can be marked done")


@command("swarm failures", "swarm failures --parent crawl --type fetch")
def failures(call: Call, everything: All, **filters: _FailureFilters) -> None:
    """Group the failed tasks by cause.

    `swarm retry --failed --error CAUSE` retries a group.
    """
    reply_with_groups(call, call.board.failures(**_checked(call, filters)), {}, everything)


def reply_with_groups(
    call: Call, groups: list[FailureGroup], facts: Data, everything: bool = False
) -> None:
    """Print a table of the groups. With --json, `facts` join the reply."""
    rows, more = task_views.page((_group_row(g, everything) for g in groups), None, everything)
    data = facts | {"failed": sum(group.count for group in groups), "causes": rows}
    cells = [[row["count"], row["cause"], row["example"]["task_id"]] for row in rows]
    data |= formatting.hint_if_more(more)
    formatting.reply_with_table(
        call, data, ("TASKS", "CAUSE", "EXAMPLE"), cells, "No task has failed."
    )


def _group_row(group: FailureGroup, whole: bool) -> Data:
    error = error_of(group.example)
    error = error if whole else truncation.clip(error, _EXAMPLE_BYTES)
    example = {"task_id": group.example.task_id, "error": error}
    row = {"count": group.count, "cause": group.cause, "example": example}
    return row | {"task_ids": group.task_ids} if whole else row


def _checked(call: Call, filters: Data) -> Data:
    """The arguments of `failures` and `retry_many`. A mistyped parent raises NotFound."""
    task_views.require_parent(call.board, filters["parent_id"])
    return filters | {"types": task_views.split_types(filters["types"])}


def _reply_or_refuse(call: Call, task_id: str, succeeded: bool, rule: str) -> None:
    task = task_views.require(call.board, task_id)
    if not succeeded:
        raise InvalidState(f"{task_id!r} is {task.status}, and {rule}")
    call.reply(task_views.outcome(task), f"{task_id} is {task.status}")


def _reply_with_ids(call: Call, what: str, ids: list[str]) -> None:
    data = {what: len(ids), "task_ids": truncation.first(ids, truncation.REPLY_BYTES)}
    call.reply(data, f"{what.capitalize()} {plural(len(ids), 'task')}")


def _refuse_the_rest(what: str, ids: list[str], named: Iterable[str], why: str) -> None:
    if left := sorted(set(named) - set(ids)):
        rest = ", ".join(map(repr, left))
        raise InvalidState(f"{what} {plural(len(ids), 'task')}, but these {why}: {rest}")


def _refuse_revision(revision: int | None) -> None:
    if revision is not None:
        raise InvalidInput("--revision is that of one task; give one id")
