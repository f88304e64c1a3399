"""Looking at a task's change, and deciding on what waits for a person."""

from dataclasses import asdict
from typing import Annotated

import click

from swarm._frontend import landings, location, task_views, truncation
from swarm.cli.call import Call, command
from swarm.cli.claims import landing_wait, landing_wait_option, reply_with_landing
from swarm.cli.inputs import Full, Id, Revision, text_of

_BY = "For the audit log. Default: your name, as for --agent."
_REASON = "Kept as a note on the task; - is stdin."
By = Annotated[str, click.option("--by", metavar="NAME", default=location.default_agent, help=_BY)]
Reason = Annotated[str | None, click.option("--reason", "--note", metavar="TEXT", help=_REASON)]
Wait = Annotated[float | None, landing_wait_option]


@command("swarm diff ID", "swarm diff ID --stat")
@click.option("--stat", is_flag=True, help="Only the files, and how much of each has changed.")
def diff(call: Call, task_id: Id, stat: bool, full: Full) -> None:
    """Show a task's change: landed, waiting for review, or so far."""
    from swarm import landing

    data = asdict(landing.diff(call.board, task_id)) | ({"patch": ""} if stat else {})
    if not (full or call.for_a_person):
        whole, data = data, truncation.fields(data, truncation.REPLY_BYTES, weights={"patch": 4})
        if data != whole:
            data["more"] = "this is only its beginning: add --full"
    text = "\n\n".join(filter(None, (data["summary"], data["patch"].removesuffix("\n"))))
    call.reply(data, text or "No file is changed.")
    call.warn_of_more(data)


@command("swarm approve ID", "swarm approve ID --by grace --revision 7")
def approve(
    call: Call, task_id: Id, by: By, reason: Reason, revision: Revision, wait: Wait
) -> None:
    """Allow a governed task, or land work that waits for review."""
    decision = task_id, by, text_of(reason, None, "the reason"), revision
    task = landings.approve(call.board, *decision, wait=landing_wait(wait), on_step=call.warn)
    reply_with_landing(call, task)


@command('swarm reject ID --reason "It misses the empty case"')
def reject(call: Call, task_id: Id, by: By, reason: Reason, revision: Revision) -> None:
    """Cancel a governed task, or send reviewed work back.

    Work that is sent back goes on, with your reason, on the same branch.
    """
    task = landings.reject(call.board, task_id, by, text_of(reason, None, "the reason"), revision)
    call.reply(task_views.outcome(task), f"{task_id} is {task.status}")


@command('swarm revert ID --reason "It breaks the login"')
def revert(call: Call, task_id: Id, by: By, reason: Reason, wait: Wait) -> None:
    """Undo a landed task, through the same checks.

    The task is then held: resume it to have it done again, or cancel it.
    """
    from swarm import landing

    text, patience = text_of(reason, None, "the reason"), landing_wait(wait)
    undoing = landing.revert(call.board, task_id, by, text, wait=patience, on_step=call.warn)
    data = landings.outcome(call.board, undoing)
    data |= task_views.outcome(task_views.require(call.board, task_id))
    call.reply(data, f"{task_id} is reverted, and {data['status']}\n{data.get('diff', '')}".strip())


@command("swarm land")
def land(call: Call) -> None:
    """Land the work that waits in the queue.

    Workers and `done` do this by themselves; it is for what they left. Exits with 3 if some of it
    still waits.
    """
    from swarm.landing.errors import LandingWaits
    from swarm.landing.queue import run_queue

    waiting = landings.queued(call.board)
    left = run_queue(call.board, on_step=call.warn)
    for task in filter(None, map(call.board.get, waiting)):
        commit = landings.outcome(call.board, task).get("commit")
        call.warn(f"{task.task_id} {f'landed as {commit[:12]}' if commit else f'is {task.status}'}")
    if left:
        why = f"For {left[0].task_id!r}, {left[0].progress.message if left[0].progress else ''}"
        raise LandingWaits(f"{len(left)} left in the queue. {why}")
    call.reply({"landing_count": 0}, "Nothing waits to land")
