"""Holding claims back: limits on resources, and pauses."""

from dataclasses import asdict

import click

from swarm._frontend import task_views, truncation
from swarm._frontend.filters import split
from swarm._frontend.limit_views import limit_rows, pause_row
from swarm._frontend.truncation import Data
from swarm.cli import formatting
from swarm.cli.call import Call, command, shell
from swarm.cli.inputs import all_option
from swarm.errors import InvalidInput, NotFound

HEADINGS = ("RESOURCE", "LIMIT", "NOW")

_types_option = click.option(
    "--type", "-t", "types", multiple=True, metavar="TYPE", help="Only tasks of this type."
)
_agent_option = click.option("--agent", metavar="NAME", help="Only this agent's claims.")


@command(
    "swarm limit gpu --concurrent 2",
    "swarm limit 'host:*' --concurrent 4 --rate 5/s",
    "swarm limit",
    "swarm limit gpu --remove",
)
@click.argument("resource", required=False)
@click.option("--concurrent", type=int, metavar="N", help="How many tasks may hold it at once.")
@click.option("--rate", metavar="RATE", help="How often they may start: 5/s, 100/min, 2000/day.")
@click.option("--remove", is_flag=True, help="Remove the limit, and end the resource's rest.")
@all_option
def limit(
    call: Call,
    resource: str | None,
    concurrent: int | None,
    rate: str | None,
    remove: bool,
    everything: bool,
) -> None:
    """Limit a resource's use, or list the limits.

    A pattern limits each matching name separately. A cap that is left out stays as it was.
    """
    has_cap = concurrent is not None or rate is not None
    if resource is not None and has_cap and not remove:
        made = call.board.set_limit(resource, concurrent=concurrent, rate=rate)
        call.reply(asdict(made), f"{made.name} is limited to {_caps(made.concurrent, made.rate)}")
    elif has_cap or remove != (resource is not None):
        raise InvalidInput(
            "give a resource with --concurrent or --rate to set a limit, a resource with --remove "
            "to remove it, or nothing to list them"
        )
    elif resource is None:
        rows, more = task_views.page(limit_rows(call.board), everything=everything)
        data = {"limits": rows} | formatting.hint_if_more(more)
        formatting.reply_with_table(call, data, HEADINGS, list(map(cells, rows)), "No limits.")
    elif call.board.remove_limit(resource):
        call.reply({"name": resource}, f"Removed the limit on {resource}")
    else:
        raise NotFound(f"there is no limit called {resource!r:.200}; `swarm limit` lists them")


@command("swarm pause --reason 'Deploying'", "swarm pause --type email", "swarm pause --agent ada")
@_types_option
@_agent_option
@click.option("--reason", metavar="TEXT", help="Shown by `swarm status` and `swarm show`.")
def pause(call: Call, types: tuple[str, ...], agent: str | None, reason: str | None) -> None:
    """Allow no new claims. Running work finishes."""
    changed = call.board.pause(types=split(types) if types else None, agent_id=agent, reason=reason)
    _reply(call, changed, "Paused" if changed else "That was paused already")


@command("swarm unpause", "swarm unpause --type email")
@_types_option
@_agent_option
def unpause(call: Call, types: tuple[str, ...], agent: str | None) -> None:
    """Lift the pause that has the same options."""
    changed = call.board.unpause(types=split(types) if types else None, agent_id=agent)
    _reply(call, changed, "Unpaused" if changed else "There was no such pause")


def _reply(call: Call, changed: bool, outcome: str) -> None:
    rows, more = task_views.page(map(pause_row, call.board.pauses()))
    data = {"changed": changed, "pauses": rows}
    lines = [outcome, *map(pause_line, rows)]
    if more:
        data["more"] = "there are more pauses"
        lines.append("There are more pauses")
    call.reply(data, "\n".join(lines))


def pause_line(row: Data) -> str:
    """What is paused, and the command that lifts it, if one does."""
    summary: str = row["summary"]
    words = ["swarm", "unpause"]
    if row["task_type"]:
        words += "--type", row["task_type"]
    if row["agent_id"]:
        words += "--agent", row["agent_id"]
    remedy = "" if row["owner"] else f" ({truncation.headline(shell(*words), 200)})"
    return summary[:1].upper() + summary[1:] + remedy


def cells(row: Data) -> list[object]:
    now = [f"{row['held']:,} running"] if row["held"] else []
    if row["concurrent"] and row["held"] >= row["concurrent"]:
        now.append("no free slot")
    if row["next_start"]:
        cause = "resting" if row["resting"] else "at its rate"
        now.append(f"{cause} until {formatting.moment(row['next_start'])}")
    return [row["resource"], _caps(row["concurrent"], row["rate"]), ", ".join(now) or "idle"]


def _caps(concurrent: int | None, rate: str | None) -> str:
    count = f"{concurrent:,} at once" if concurrent else None
    return ", ".join(filter(None, (count, rate))) or "exclusive"
