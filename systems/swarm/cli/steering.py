"""What a person does to a task from outside."""

from collections.abc import Iterable
from typing import Any

import click

from swarm._frontend import claims, landings, task_views, truncation
from swarm.cli import inputs
from swarm.cli.call import Call, command, plural
from swarm.cli.failures import checked_filters, failure_filters
from swarm.cli.inputs import agent_option, file_option, id_argument, revision_option
from swarm.errors import InvalidInput, InvalidState
from swarm.task import TaskStatus

_note_option = click.option("--note", metavar="TEXT", help="Kept on the task; - is stdin.")


@command('swarm hold ID --reason "Which API version?" --token TOKEN')
@id_argument()
@click.option("--reason", metavar="TEXT", help="The question, or what to review; - is stdin.")
@file_option
@inputs.token_option(required=False)
@agent_option
@revision_option
def hold(
    call: Call,
    task_id: str,
    reason: str | None,
    file: str | None,
    token: str | None,
    agent: str | None,
    revision: int | None,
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
@id_argument()
@click.option("--note", metavar="TEXT", help="Your answer, for the next holder; - is stdin.")
@file_option
@agent_option
@revision_option
def resume(
    call: Call,
    task_id: str,
    note: str | None,
    file: str | None,
    agent: str | None,
    revision: int | None,
) -> None:
    """Return a held task to the backlog.

    The note is kept beside the question, and is sent to whoever asked.
    """
    text = inputs.text_of(note, file, "the note")
    changed = call.board.resume(task_id, text, author=call.agent(agent), revision=revision)
    _reply_or_refuse(call, task_id, changed, "only a held task can be resumed")


@command("swarm cancel ID", "swarm cancel --parent job-7", "swarm cancel --claimed-by ada")
@id_argument("task_ids", "[ID]...", nargs=-1)
@click.option("--parent", "parent_id", metavar="ID", help="Every task below this parent.")
@click.option("--claimed-by", metavar="NAME", help="Every task that this agent holds.")
@click.option("--run", "run_id", metavar="ID", help="Every task that this worker's run holds.")
@revision_option
def cancel(
    call: Call,
    task_ids: tuple[str, ...],
    parent_id: str | None,
    claimed_by: str | None,
    run_id: str | None,
    revision: int | None,
) -> None:
    """End unfinished tasks. A holder's result will be refused."""

    def ends_cancelled(task_id: str) -> bool:
        call.board.cancel(task_id, revision=revision)
        return task_views.require(call.board, task_id).status is TaskStatus.CANCELLED

    if bool(task_ids) != (parent_id is claimed_by is run_id is None):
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
        ids = call.board.cancel_many(parent_id=parent_id, agent_id=claimed_by, run_id=run_id)
    _reply_with_ids(call, "cancelled", ids)


@command(
    "swarm retry ID",
    "swarm retry ID --from-step draft",
    "swarm retry --failed --parent crawl",
    'swarm retry --failed --error "HTTP 503" --note "The server is back"',
)
@id_argument("task_ids", "[ID]...", nargs=-1)
@click.option("--failed", is_flag=True, help="Every failed task that passes the filters.")
@failure_filters
@click.option("--from-step", metavar="NAME", help="Forget this step and the later ones.")
@_note_option
@agent_option
@revision_option
def retry(
    call: Call,
    task_ids: tuple[str, ...],
    failed: bool,
    from_step: str | None,
    note: str | None,
    agent: str | None,
    revision: int | None,
    **filters: Any,
) -> None:
    """Revive failed or cancelled tasks."""
    if bool(task_ids) == failed or (task_ids and any(filters.values())):
        raise InvalidInput("give either ids, or --failed with any of --parent, --type and --error")
    text, author = inputs.text_of(note, None, "the note"), call.agent(agent)
    if len(task_ids) == 1:
        changed = call.board.retry(
            task_ids[0], text, author=author, revision=revision, from_step=from_step
        )
        _reply_or_refuse(
            call, task_ids[0], changed, "only a failed or cancelled task can be retried"
        )
        return
    if from_step is not None:
        raise InvalidInput("--from-step is for one task; give its id")
    _refuse_revision(revision)
    ids = call.board.retry_many(
        task_ids or None, **checked_filters(call, filters), note=text, author=author
    )
    _refuse_the_rest("retried", ids, task_ids, "are neither failed nor cancelled")
    _reply_with_ids(call, "retried", ids)


@command('swarm reopen ID --note "It misses the empty case"')
@id_argument()
@_note_option
@file_option
@agent_option
@revision_option
def reopen(
    call: Call,
    task_id: str,
    note: str | None,
    file: str | None,
    agent: str | None,
    revision: int | None,
) -> None:
    """Send a completed task back to the backlog.

    Its dependents that have not started wait for it again.
    """
    text = inputs.text_of(note, file, "the note")
    changed = call.board.reopen(task_id, text, author=call.agent(agent), revision=revision)
    _reply_or_refuse(call, task_id, changed, "only a completed task can be reopened")


@command('swarm mark-done ID --note "Did it by hand"')
@id_argument()
@click.option("--result", metavar="TEXT", help="For its dependents: JSON or text; - is stdin.")
@click.option("--without-work", is_flag=True, help="Even if its git work has not landed.")
@_note_option
@agent_option
@revision_option
def mark_done(
    call: Call,
    task_id: str,
    result: str | None,
    without_work: bool,
    note: str | None,
    agent: str | None,
    revision: int | None,
) -> None:
    """Complete a pending or held task without running it."""
    source = inputs.text_of(result, None, "the result")
    if without_work:
        revision = landings.set_work_aside(call.board, task_id, call.agent(agent), revision)
    changed = call.board.mark_done(
        task_id,
        None if source is None else inputs.result_of(source),
        note=inputs.text_of(note, None, "the note"),
        author=call.agent(agent),
        revision=revision,
    )
    _reply_or_refuse(call, task_id, changed, "only a pending or held task can be marked done")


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
