"""What starts work or holds it back: schedules, limits on resources, and pauses."""

from dataclasses import asdict
from typing import Annotated, Any

import click

from swarm._frontend import task_views, truncation
from swarm._frontend.status import limit_rows, pause_row, schedule_row
from swarm._frontend.truncation import Data
from swarm.cli import formatting
from swarm.cli.call import Call, command, shell
from swarm.cli.inputs import All, Types, time_option
from swarm.cli.task_options import fields_of, new_task_fields, task_options
from swarm.errors import InvalidInput, NotFound
from swarm.task import Task

_Agent = Annotated[str | None, click.option("--agent", metavar="NAME", help="Only its claims.")]


@command(
    'swarm schedule nightly --cron "0 3 * * *" --timezone Europe/Paris --type backup',
    "swarm schedule poll --every 5m --command './poll.sh --quiet'",
    "swarm schedule",
    "swarm schedule poll --remove",
)
@click.argument("name", required=False)
@click.option("--cron", metavar="LINE", help="Minute, hour, day of month, month and day of week.")
@time_option("--every", help="The time between ticks, such as 5m.")
@click.option("--timezone", metavar="ZONE", help="The zone of the cron line. Default: UTC.")
@click.option("--overlap", is_flag=True, help="Post a tick even while the last is unfinished.")
@click.option("--remove", is_flag=True, help="Remove the schedule. Its tasks stay.")
@click.option("--description", metavar="TEXT", help="Describes each task.")
@task_options("depends_on", "after_children_of", "wait_for", "delay", "run_at")
def schedule(
    call: Call,
    name: str | None,
    cron: str | None,
    every: float | None,
    timezone: str | None,
    overlap: bool,
    remove: bool,
    everything: All,
    **options: Any,
) -> None:
    """Schedule a recurring task, or list the schedules.

    The first claim after a tick posts its task. Declaring a name again replaces its schedule.
    """
    has_timing = cron is not None or every is not None
    if name is not None and has_timing and not remove:
        task = Task(**new_task_fields(options))
        made = call.board.schedule(
            name, task, cron=cron, every=every, timezone=timezone or "UTC", overlap=overlap
        )
        row = schedule_row(call.board, made)
        call.reply(row, f"{name} ticks next at {formatting.moment(made.next_at)}, local time")
    elif has_timing or timezone or overlap or fields_of(options) or remove != (name is not None):
        raise InvalidInput(
            "give a name with --cron or --every to declare a schedule, a name with --remove to "
            "remove it, or nothing to list them"
        )
    elif name is None:
        found = (schedule_row(call.board, each) for each in call.board.schedules())
        formatting.reply_with_page(call, "schedules", found, SCHEDULES, "No schedules.", everything)
    elif call.board.unschedule(name):
        call.reply({"name": name}, f"Removed the schedule {name}")
    else:
        raise NotFound(f"no schedule is called {name!r:.200}; `swarm schedule` lists them")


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
def limit(
    call: Call,
    resource: str | None,
    concurrent: int | None,
    rate: str | None,
    remove: bool,
    everything: All,
) -> None:
    """Limit a resource's use, or list the limits.

    A pattern limits each matching name separately. A cap that is left out stays as it was.
    """
    has_cap = concurrent is not None or rate is not None
    if resource is not None and has_cap and not remove:
        made = call.board.set_limit(resource, concurrent=concurrent, rate=rate)
        call.reply(asdict(made), f"{made.name} is limited to {_caps(asdict(made))}")
    elif has_cap or remove != (resource is not None):
        raise InvalidInput(
            "give a resource with --concurrent or --rate to set a limit, a resource with --remove "
            "to remove it, or nothing to list them"
        )
    elif resource is None:
        rows = limit_rows(call.board)
        formatting.reply_with_page(call, "limits", rows, LIMITS, "No limits.", everything)
    elif call.board.remove_limit(resource):
        call.reply({"name": resource}, f"Removed the limit on {resource}")
    else:
        raise NotFound(f"there is no limit called {resource!r:.200}; `swarm limit` lists them")


@command("swarm pause --reason 'Deploying'", "swarm pause --type email", "swarm pause --agent ada")
@click.option("--reason", metavar="TEXT", help="Shown by `swarm status` and `swarm show`.")
def pause(call: Call, types: Types, agent: _Agent, reason: str | None) -> None:
    """Allow no new claims. Running work finishes."""
    kinds = task_views.split(types) if types else None
    changed = call.board.pause(types=kinds, agent_id=agent, reason=reason)
    _reply(call, changed, "Paused" if changed else "That was paused already")


@command("swarm unpause", "swarm unpause --type email")
def unpause(call: Call, types: Types, agent: _Agent) -> None:
    """Lift the pause that has the same options."""
    changed = call.board.unpause(types=task_views.split(types) if types else None, agent_id=agent)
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
    words += ["--type", row["task_type"]] if row["task_type"] else []
    words += ["--agent", row["agent_id"]] if row["agent_id"] else []
    remedy = "" if row["owner"] else f" ({truncation.headline(shell(*words), 200)})"
    return summary[:1].upper() + summary[1:] + remedy


def _caps(row: Data) -> str:
    count = f"{row['concurrent']:,} at once" if row["concurrent"] else None
    return ", ".join(filter(None, (count, row["rate"]))) or "exclusive"


def _use(row: Data) -> str:
    now = [f"{row['held']:,} running"] if row["held"] else []
    if row["concurrent"] and row["held"] >= row["concurrent"]:
        now.append("no free slot")
    if row["next_start"]:
        cause = "resting" if row["resting"] else "at its rate"
        now.append(f"{cause} until {formatting.moment(row['next_start'])}")
    return ", ".join(now) or "idle"


def _timing(row: Data) -> str:
    return f"{row['cron']} {row['timezone']}" if row["cron"] else f"every {row['every']:g} s"


def _last_tick(row: Data) -> str:
    skipped = f", {row['skipped']:,} skipped since" if row["skipped"] else ""
    return (row["last_status"] or "") + skipped


LIMITS: formatting.Columns = {"RESOURCE": "resource", "LIMIT": _caps, "NOW": _use}
SCHEDULES: formatting.Columns = {
    "SCHEDULE": "name",
    "WHEN": _timing,
    "NEXT": lambda row: formatting.moment(row["next_at"]),
    "LAST": _last_tick,
}
