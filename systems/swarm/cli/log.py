"""`swarm log`: the board's changes, and what a task's handler or program wrote."""

from contextlib import suppress

import click

from swarm._frontend import following, task_views, truncation
from swarm._frontend.truncation import PAGE, REPLY_BYTES, Data
from swarm._util.validation import MAX_BYTES
from swarm.cli import formatting
from swarm.cli.call import Call, command
from swarm.cli.inputs import full_option, id_argument, limit_option
from swarm.errors import InvalidInput

_EVERYTHING = 10**9


@command("swarm log --follow", "swarm log ID", "swarm log ID --output --follow")
@id_argument(metavar="[ID]", required=False)
@limit_option
@click.option("--follow", "-f", is_flag=True, help="Go on printing as things happen.")
@click.option("--output", is_flag=True, help="Print what its handler or program wrote instead.")
@full_option
def log(
    call: Call, task_id: str | None, limit: int | None, follow: bool, output: bool, full: bool
) -> None:
    """Show the latest changes to the board, or to one task."""
    if task_id is not None:
        task_views.require(call.board, task_id)
    if not output:
        _print_changes(call, task_id, _EVERYTHING if full else limit, follow)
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
    if text != whole and not call.json:
        call.warn(data["more"])


def _follow_output(call: Call, task_id: str, full: bool) -> None:
    with suppress(KeyboardInterrupt):
        for text in following.output(call.board, task_id, MAX_BYTES if full else REPLY_BYTES):
            if call.json:
                call.reply({"task_id": task_id, "output": text}, "")
            else:  # a progress bar's carriage returns would otherwise be spelled out
                lines = text.replace("\r\n", "\n").replace("\r", "\n")
                print(truncation.visible(lines), end="", flush=True)
