"""Looking at tasks, at what happens to them and at what they write, and waiting for them."""

from collections.abc import Iterator
from contextlib import suppress

import click

from swarm._frontend import claims, following, landings, task_views, truncation
from swarm._frontend.truncation import PAGE, REPLY_BYTES, Data
from swarm._util.validation import MAX_BYTES
from swarm.cli import formatting, inputs
from swarm.cli.call import Call, command, plural
from swarm.cli.inputs import After, All, Full, Id, Ids, Limit, OptionalId, OptionalToken, Parent
from swarm.errors import InvalidInput
from swarm.task import TaskStatus
from swarm.task_board import TaskBoard

_DEEPEST_INDENT, _EVERY_CHANGE = 20, 10**9


@command(
    "swarm list --status failed,held",
    "swarm list --ready --type code",
    "swarm list --all --full --json",
)
@click.option("--full", is_flag=True, help="With --json, give each task whole.")
def list_(
    call: Call,
    full: bool,
    after: After,
    limit: Limit,
    everything: All,
    **filters: inputs.ListFilters,
) -> None:
    """List tasks, oldest first."""
    landings.recover(call.board)
    tasks = task_views.listing(call.board, after=after, whole=full, **filters)
    if full and call.json:
        found, limit = (task.model_dump(mode="json") for task in tasks), limit or PAGE
    else:
        found = (task_views.row(task) for task in tasks)
    rows, more = task_views.page(found, limit, everything)
    data: Data = {"tasks": rows} | formatting.hint_if_more(more)
    if more and not filters["ready"]:
        data["after"] = rows[-1]["sequence"]
        data["more"] += f", or --after {data['after']} for the next page"
    columns = ("task_id", "status", "priority", "task_type", "claimed_by", "description")
    cells = [[row[name] for name in columns] for row in rows]
    headings = ("ID", "STATUS", "PRI", "TYPE", "AGENT", "DESCRIPTION")
    formatting.reply_with_table(call, data, headings, cells, "No tasks.")


@command("swarm show ID", "swarm show ID --full --json | jq .data.notes")
def show(call: Call, task_id: Id, full: Full, token: OptionalToken) -> None:
    """Show a task, and what keeps it from running."""
    landings.recover(call.board)
    if token is not None:
        call.reader = claims.renew(call.board, task_id, token).claimed_by
    data = formatting.with_hint_if_cut(task_views.describe(call.board, task_id, full))
    call.reply(data, formatting.brief(data, token=False))


@command("swarm tree", "swarm tree release")
def tree(call: Call, task_id: OptionalId, everything: All) -> None:
    """Draw each task above those that it waits for."""
    rows, more = task_views.page(_tree(call.board, task_id), everything=everything)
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


def _tree(board: TaskBoard, task_id: str | None) -> Iterator[Data]:
    """Rows with a `depth`, each task above those that it waits for. `last` marks the last of
    siblings, and `repeat` a task that was shown before."""
    roots = _goals(board) if task_id is None else [task_views.require(board, task_id).task_id]
    shown: dict[str, Data] = {}
    stack = [(root, 0, True) for root in reversed(roots)]
    while stack:
        name, depth, last = stack.pop()
        if name in shown:
            yield shown[name] | {"depth": depth, "last": last, "repeat": True}
        elif task := board.get(name):
            shown[name] = task_views.row(task)
            yield shown[name] | {"depth": depth, "last": last, "repeat": False}
            below = list(task.depends_on)
            if parent := task.after_children_of:
                below += [child.task_id for child in board.iter_tasks(parent_id=parent)]
            stack += [(other, depth + 1, at == 0) for at, other in enumerate(reversed(below))]


def _goals(board: TaskBoard) -> list[str]:
    """The tasks that nothing waits for."""
    parents: dict[str, str | None] = {}
    awaited: set[str] = set()
    awaited_jobs: set[str] = set()
    for task in board.iter_tasks():
        parents[task.task_id] = task.parent_id
        awaited.update(task.depends_on)
        if task.after_children_of:
            awaited_jobs.add(task.after_children_of)
    return [name for name in parents if name not in awaited and parents[name] not in awaited_jobs]


@command("swarm wait fix-parser --timeout 1h && make release", "swarm wait --parent job-7")
@inputs.time_option("--timeout", help="Give up after this long, with exit code 3.")
def wait(call: Call, task_ids: Ids, parent_id: Parent, timeout: float | None) -> int:
    """Wait until tasks have ended or are stuck; by default, all tasks.

    Exits with 0 if all were completed, and otherwise with 1.
    """
    task_views.require_parent(call.board, parent_id)
    landings.recover(call.board)
    tasks = call.board.wait(task_ids or None, timeout, parent_id=parent_id)
    others = [task for task in tasks if task.status is not TaskStatus.COMPLETED]
    rows, more = task_views.page(map(task_views.row, others or tasks))
    data: Data = {"total": len(tasks), "completed": len(tasks) - len(others), "tasks": rows}
    lines = [f"{data['completed']:,} of {plural(len(tasks), 'task')} completed"]
    if more:
        data["more"] = "For the rest: swarm list --all"
    if others:
        lines += formatting.lines([r["task_id"], r["status"], r["description"]] for r in rows)
        lines += [data["more"]] if more else []
    call.reply(data, "\n".join(lines))
    return int(bool(others))


@command("swarm log --follow", "swarm log ID", "swarm log ID --output --follow")
@click.option("--follow", "-f", is_flag=True, help="Go on printing as things happen.")
@click.option("--output", is_flag=True, help="Print what its handler or program wrote instead.")
def log(
    call: Call, task_id: OptionalId, follow: bool, output: bool, limit: Limit, full: Full
) -> None:
    """Show the latest changes to the board, or to one task."""
    if task_id is not None:
        task_views.require(call.board, task_id)
    if not output:
        _print_changes(call, task_id, _EVERY_CHANGE if full else limit, follow)
    elif task_id is None:
        raise InvalidInput("--output needs a task's id")
    elif follow:
        _follow_output(call, task_id, full)
    else:
        _print_output(call, task_id, full)


def _print_changes(call: Call, task_id: str | None, limit: int | None, follow: bool) -> None:
    latest, later = following.changes(call.board, task_id, (limit or PAGE) + 1)
    rows, more = task_views.page(reversed(latest), limit)
    data: Data = {"changes": rows[::-1]}
    if more and not follow:
        data["more"] = "there are earlier changes: add --limit N, or --full"
    headings = ("WHEN", "CHANGE", "ID", "STATUS", "AGENT")
    formatting.reply_with_table(call, data, headings, _cells(data["changes"]), "No changes.")
    with suppress(KeyboardInterrupt):
        for rows in later if follow else ():
            call.reply({"changes": rows}, "\n".join(formatting.lines(_cells(rows))))


def _cells(changes: list[Data]) -> list[list[object]]:
    return [
        [formatting.moment(row["at"]), row["verb"], row["task_id"], row["status"], row["agent_id"]]
        for row in changes
    ]


def _print_output(call: Call, task_id: str, full: bool) -> None:
    from swarm.worker.logs import read_log  # slow to load

    whole = read_log(call.board, task_id, MAX_BYTES if full else 2 * REPLY_BYTES)
    text = whole if full else truncation.tail(whole, REPLY_BYTES)
    data: Data = {"task_id": task_id, "output": text}
    if text != whole:
        data["more"] = "this is only its end: add --full"
    call.reply(data, text.removesuffix("\n"))
    call.warn_of_more(data)


def _follow_output(call: Call, task_id: str, full: bool) -> None:
    with suppress(KeyboardInterrupt):
        for text in following.output(call.board, task_id, MAX_BYTES if full else REPLY_BYTES):
            if call.json:
                call.reply({"task_id": task_id, "output": text}, "")
            else:  # a progress bar's carriage returns would otherwise be spelled out
                lines = text.replace("\r\n", "\n").replace("\r", "\n")
                print(truncation.visible(lines), end="", flush=True)
