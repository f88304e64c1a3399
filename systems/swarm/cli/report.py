"""One page on the night's work, as text or as Markdown."""

import re
from collections.abc import Iterator

import click

from swarm._frontend.report import report as board_report
from swarm._frontend.truncation import Data
from swarm._queries.spending import Spending, format_cost
from swarm.cli import formatting, status
from swarm.cli.call import Call, command, plural
from swarm.cli.inputs import All, time_option

_MARKUP = re.compile(r"[\\`*_\[\]<>#|~&$]|^[-+=]|(?<=\d)[.)](?=\s)|(?<=:)/(?=/)")
# How each kind of line is written: as text, and as Markdown.
_LAYOUT = {
    "title": ("{}", "# {}\n"),
    "fact": ("{}", "- {}"),
    "section": ("\n{}", "\n## {}\n"),
    "item": ("  {}", "- {}"),
    "detail": ("    - {}", "  - {}"),
    "command": ("    $ {}", "  - {}"),
}
_SECTIONS = {
    "landed": "Landed",
    "unchanged": "Completed with no change",
    "waiting": "Waiting for you",
    "failed": "Failed",
}
_FORMS = click.Choice(["text", "markdown", "json"])


@command("swarm report", "swarm report --since 2d --format markdown > report.md")
@time_option("--since", default="12h", help="How far back to look. Default: 12h.")
@click.option("--format", "form", type=_FORMS, default="text", help="Default: text.")
def report(call: Call, since: float, form: str, everything: All) -> None:
    """Show what landed, what waits for you, what failed, and the cost."""
    call.json |= form == "json"
    data = board_report(call.board, since, everything)
    shown = {name: len(data[name]) for name in _SECTIONS}
    shown["failed"] = sum(len(group["task_ids"]) for group in data["failed"])
    data |= formatting.hint_if_more(any(data[f"{name}_count"] > shown[name] for name in shown))
    lines = (_line(kind, text, form == "markdown") for kind, text in _outline(data) if text)
    call.reply(data, "\n".join(lines))


def _line(kind: str, text: str, is_markdown: bool) -> str:
    if kind != "command":
        text = " ".join(text.split())  # so that no agent's words can pass for a command
        text = _MARKUP.sub(r"\\\g<0>", text) if is_markdown else text
    elif is_markdown:
        fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
        text = f"`{text}`" if fence == "`" else f"{fence} {text} {fence}"
    return _LAYOUT[kind][is_markdown].format(text)


def _outline(data: Data) -> Iterator[tuple[str, str | None]]:
    yield "title", f"From {formatting.moment(data['since'])} to {formatting.moment(data['until'])}"
    yield from (("fact", line) for line in _overview(data))
    for name, heading in _SECTIONS.items():
        if data[name]:
            yield "section", f"{heading}: {data[f'{name}_count']:,}"
        for row in data[name]:
            item, *details = _item(name, row)
            yield "item", item
            yield from (("detail", each) for each in details)
            yield from (("command", each) for each in row.get("commands", ()))


def _overview(data: Data) -> Iterator[str]:
    counts = ", ".join(f"{count:,} {name}" for name, count in data["counts"].items() if count)
    yield f"Tasks now: {counts or 'none'}"
    if data["spent"]["runs"]:
        yield f"Spent in this time: {_spent(data['spent'])}"
    if data["spending"]:
        yield f"Spent in all: {Spending.model_validate(data['spending'])}"
    yield from status.holdups(data)
    if "more" in data:
        yield f"Not all are shown; {data['more']}"


def _item(section: str, row: Data) -> list[str | None]:
    """A row's heading, and then its details."""
    if section == "failed":
        left = row["count"] - len(row["task_ids"])
        return [", ".join(row["task_ids"]) + (f" and {left:,} more" if left else ""), row["cause"]]
    heading, spent = f"{row['task_id']}: {row['title']}", _spent(row["spent"])
    if section == "unchanged":
        return [heading, row["summary"], spent]
    if section == "waiting":
        return [heading, row["why"], spent]
    facts = [row["commit"][:12] + (f" by {row['agent_id']}" if row["agent_id"] else "")]
    if row["files"] is not None:
        facts.append(f"{plural(row['files'], 'file')}, +{row['insertions']} -{row['deletions']}")
    if row["is_undone"]:
        facts.append("since reverted or reopened")
    return [heading, "; ".join(filter(None, [*facts, spent])), row["summary"]]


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
