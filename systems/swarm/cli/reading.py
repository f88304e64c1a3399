"""Looking at tasks, and waiting for them."""

from typing import Any

import click

from swarm._frontend import claims, following, landings, status, task_views
from swarm._frontend.truncation import PAGE, Data
from swarm.cli import formatting, inputs
from swarm.cli.call import Call, command, plural
from swarm.cli.inputs import after_option, full_option, id_argument, limit_option, time_option
from swarm.task import TaskStatus

_DEEPEST_INDENT = 20


@command(
    "swarm list --status failed,held",
    "swarm list --ready --type code",
    "swarm list --all --full --json",
)
@inputs.list_filters
@after_option
@limit_option
@inputs.all_option
@click.option("--full", is_flag=True, help="With --json, give each task whole.")
def list_(
    call: Call,
    status: tuple[str, ...],
    limit: int | None,
    everything: bool,
    full: bool,
    **filters: Any,
) -> None:
    """List tasks, oldest first."""
    landings.recover(call.board)
    tasks = task_views.listing(call.board, status=status, **filters)
    if full and call.json:
        found, limit = (task.model_dump(mode="json") for task in tasks), limit or PAGE
    else:
        found = (task_views.row(task) for task in tasks)
    rows, more = task_views.page(found, limit, everything)
    data: Data = {"tasks": rows}
    if more:
        data["more"] = "there are more: add --all"
        if not filters["ready"]:
            data["after"] = rows[-1]["sequence"]
            data["more"] += f", or --after {data['after']} for the next page"
    columns = ("task_id", "status", "priority", "task_type", "claimed_by", "description")
    cells = [[row[name] for name in columns] for row in rows]
    headings = ("ID", "STATUS", "PRI", "TYPE", "AGENT", "DESCRIPTION")
    formatting.reply_with_table(call, data, headings, cells, "No tasks.")


@command("swarm show ID", "swarm show ID --full --json | jq .data.notes")
@id_argument()
@full_option
@inputs.token_option(required=False)
def show(call: Call, task_id: str, full: bool, token: str | None) -> None:
    """Show a task, and what keeps it from running."""
    landings.recover(call.board)
    if token is not None:
        call.reader = claims.renew(call.board, task_id, token).claimed_by
    data = formatting.with_hint_if_cut(task_views.describe(call.board, task_id, full))
    call.reply(data, formatting.brief(data, token=False))


@command("swarm tree", "swarm tree release")
@id_argument(metavar="[ID]", required=False)
@inputs.all_option
def tree(call: Call, task_id: str | None, everything: bool) -> None:
    """Draw each task above those that it waits for."""
    rows, more = task_views.page(status.tree(call.board, task_id), everything=everything)
    data: Data = {"tasks": rows}
    if more:
        data["more"] = "there are more: add --all, or name a task"
    cells, stems = [], list[str]()
    for row in rows:
        depth, last = row["depth"], row["last"]
        branch = ""
        if depth:
            stems[depth - 1 :] = ["   " if last else "│  "]
            branch = "".join(stems[:-1][:_DEEPEST_INDENT]) + ("└─ " if last else "├─ ")
        words = "(see above)" if row["repeat"] else row["description"]
        cells.append([branch + row["task_id"], row["status"], words])
    formatting.reply_with_table(call, data, ("ID", "STATUS", "DESCRIPTION"), cells, "No tasks.")


@command("swarm wait fix-parser --timeout 1h && make release", "swarm wait --parent job-7")
@id_argument("task_ids", "[ID]...", nargs=-1)
@inputs.parent_option
@time_option("--timeout", help="Give up after this long, with exit code 3.")
def wait(
    call: Call, task_ids: tuple[str, ...], parent_id: str | None, timeout: float | None
) -> int:
    """Wait until tasks have ended or are stuck; by default, all tasks.

    Exits with 0 if all were completed, and otherwise with 1.
    """
    task_views.require_parent(call.board, parent_id)
    landings.recover(call.board)
    tasks = following.wait(call.board, task_ids or None, parent_id, timeout, call.warn)
    others = [task for task in tasks if task.status is not TaskStatus.COMPLETED]
    rows, more = task_views.page(map(task_views.row, others or tasks))
    data: Data = {"total": len(tasks), "completed": len(tasks) - len(others), "tasks": rows}
    lines = [f"{data['completed']:,} of {plural(len(tasks), 'task')} completed"]
    if others:
        lines += formatting.lines(
            [row["task_id"], row["status"], row["description"]] for row in rows
        )
    if more:
        data["more"] = "For the rest: swarm list --all"
        if others:
            lines.append(data["more"])
    call.reply(data, "\n".join(lines))
    return int(bool(others))
