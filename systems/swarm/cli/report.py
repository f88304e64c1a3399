"""One page on the night's work, as text or as Markdown."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import click

from swarm._frontend.report import report as board_report
from swarm._frontend.truncation import Data
from swarm._queries.spending import Spending, format_cost
from swarm.cli import formatting, status
from swarm.cli.call import Call, command, plural
from swarm.cli.inputs import all_option, parent_option, time_option

_MARKUP = re.compile(r"[\\`*_\[\]<>#|~&$]|^[-+=]|(?<=\d)[.)](?=\s)|(?<=:)/(?=/)")


class _Item(NamedTuple):
    heading: str
    details: list[str | None]
    commands: list[str]


@command("swarm report", "swarm report --since 2d --format markdown > report.md")
@time_option("--since", default="12h", help="How far back to look. Default: 12h.")
@parent_option
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "markdown", "json"]),
    default="text",
    help="Default: text.",
)
@all_option
def report(call: Call, since: float, parent_id: str | None, form: str, everything: bool) -> None:
    """Show what landed, what waits for you, what failed, and the cost."""
    call.json |= form == "json"
    data = board_report(call.board, since, parent_id, everything=everything)
    is_cut = (
        data["landed_count"] > len(data["landed"])
        or data["unchanged_count"] > len(data["unchanged"])
        or data["waiting_count"] > len(data["waiting"])
        or data["failed_count"] > sum(len(group["task_ids"]) for group in data["failed"])
    )
    data |= formatting.hint_if_more(is_cut)
    call.reply(data, "\n".join(_markdown(data) if form == "markdown" else _text(data)))


def _text(data: Data) -> Iterator[str]:
    yield _title(data)
    yield from _overview(data)
    for heading, items in _sections(data):
        yield f"\n{heading}"
        for item in items:
            yield f"  {_flat(item.heading)}"
            yield from (f"    - {_flat(detail)}" for detail in item.details if detail)
            yield from (f"    $ {each}" for each in item.commands)


def _markdown(data: Data) -> Iterator[str]:
    yield f"# {_title(data)}\n"
    yield from (f"- {_escaped(line)}" for line in _overview(data))
    for heading, items in _sections(data):
        yield f"\n## {heading}\n"
        for item in items:
            yield f"- {_escaped(item.heading)}"
            yield from (f"  - {_escaped(detail)}" for detail in item.details if detail)
            yield from (f"  - {_code(each)}" for each in item.commands)


def _title(data: Data) -> str:
    return f"From {formatting.moment(data['since'])} to {formatting.moment(data['until'])}"


def _overview(data: Data) -> Iterator[str]:
    counts = ", ".join(f"{count:,} {name}" for name, count in data["counts"].items() if count)
    yield f"Tasks now: {counts or 'none'}"
    if data["spent"]["runs"]:
        yield f"Spent in this time: {_spent(data['spent'])}"
    if data["spending"]:
        yield f"Spent in all: {Spending.model_validate(data['spending'])}"
    for group in data["given_back"]:
        yield f"{plural(group['count'], 'task')} given back, after {group['cause']}"
    yield from status.holdups(data)
    if "more" in data:
        yield f"Not all are shown; {data['more']}"


def _sections(data: Data) -> Iterator[tuple[str, list[_Item]]]:
    if data["landed"]:
        yield f"Landed: {data['landed_count']:,}", list(map(_landed, data["landed"]))
    if data["unchanged"]:
        heading = f"Completed with no change: {data['unchanged_count']:,}"
        yield heading, list(map(_unchanged, data["unchanged"]))
    if data["waiting"]:
        yield f"Waiting for you: {data['waiting_count']:,}", list(map(_waiting, data["waiting"]))
    if data["failed"]:
        yield f"Failed: {data['failed_count']:,}", list(map(_failed, data["failed"]))


def _landed(row: Data) -> _Item:
    facts = [row["commit"][:12] + (f" by {row['agent_id']}" if row["agent_id"] else "")]
    if row["files"] is not None:
        facts.append(f"{plural(row['files'], 'file')}, +{row['insertions']} -{row['deletions']}")
    if row["is_undone"]:
        facts.append("since reverted or reopened")
    details = ["; ".join(filter(None, [*facts, _spent(row["spent"])])), row["summary"]]
    return _Item(f"{row['task_id']}: {row['title']}", details, [])


def _unchanged(row: Data) -> _Item:
    return _Item(f"{row['task_id']}: {row['title']}", [row["summary"], _spent(row["spent"])], [])


def _waiting(row: Data) -> _Item:
    behind = _some(row["dependents"], row["dependents_count"])
    details = [row["why"], behind and f"Tasks that wait for it: {behind}", _spent(row["spent"])]
    return _Item(f"{row['task_id']}: {row['title']}", details, row["commands"])


def _failed(group: Data) -> _Item:
    return _Item(_some(group["task_ids"], group["count"]), [group["cause"]], group["commands"])


def _some(ids: list[str], count: int) -> str:
    return ", ".join(ids) + (f" and {count - len(ids):,} more" if count > len(ids) else "")


def _spent(spent: Data) -> str | None:
    if not spent["runs"]:
        return None
    cost = f"cost {format_cost(spent['cost'])}"
    if spent["unpriced_runs"] == spent["runs"]:
        cost = "cost unknown"
    elif spent["unpriced_runs"]:
        cost = f"cost at least {format_cost(spent['cost'])}"
    tokens = plural(spent["tokens"], "token") if spent["tokens"] else None
    return ", ".join(filter(None, [plural(spent["runs"], "run"), tokens, cost]))


def _flat(text: str) -> str:
    """On one line, so that no agent's words can pass for a command or a heading."""
    return " ".join(text.split())


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", _flat(text))


def _code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{text}{fence}" if len(fence) == 1 else f"{fence} {text} {fence}"
