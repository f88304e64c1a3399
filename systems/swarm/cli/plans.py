"""Plans in, and tasks out."""

import io
import sys
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any, TextIO

import click

from swarm._frontend import task_views, truncation
from swarm._queries import job_rows
from swarm._util.text_files import replacing
from swarm.cli import inputs
from swarm.cli.call import Call, command, plural
from swarm.errors import InvalidInput
from swarm.plans import export_csv, export_jsonl, export_mermaid, import_plan, sync_plan
from swarm.plans.sources import FORMATS
from swarm.task_board import store_of

_EXPORTS = ("jsonl", "csv", "mermaid")
_FORMAT_OF_SUFFIX = {".csv": "csv", ".mmd": "mermaid", ".mermaid": "mermaid"}

_dry_run_option = click.option("--dry-run", is_flag=True, help="Report, and change nothing.")
_name_option = click.option("--name", help="Which plan this is, where its path does not say.")


@command(
    "swarm import TODO.md --dry-run",
    "swarm import specs/login/tasks.md --update",
    "swarm import jira.csv --label sprint-4 --max-retries 2",
    "swarm import questions.jsonl --rows --type answer --id question_id",
)
@click.argument("path", type=click.Path(readable=False))
@click.option("--format", metavar="NAME", help=f"Seldom needed. One of {', '.join(FORMATS)}.")
@click.option("--update", is_flag=True, help="Apply the plan's changes to the waiting tasks.")
@click.option("--in-order/--any-order", default=None, help="Each task waits for the one above it.")
@click.option("--rows", is_flag=True, help="Read a data set: each row is one task's payload.")
@click.option("--id", "id_column", metavar="COLUMN", help="With --rows, the column of task ids.")
@click.option("--type", "-t", "task_type", help="For tasks without a type.")
@click.option("--label", "-l", "labels", multiple=True, help="For every task. Repeat for several.")
@click.option(
    "--max-retries", "--retries", type=click.IntRange(0), metavar="N", help="For tasks without any."
)
@click.option("--ignore-assignees", is_flag=True, help="Let any agent claim the assigned tasks.")
@_name_option
@_dry_run_option
def import_(call: Call, path: str, full: inputs.Full, **options: Any) -> None:
    """Add the tasks of a plan, a list or a data set in a file or folder, all or none.

    Importing again adds only what is new, with the order, type and retries chosen before.
    As PATH, - is stdin.
    """
    board, path = call.board, "/dev/stdin" if path == "-" else path
    with ExitStack() as stack:
        progress = None
        if sys.stderr.isatty():
            from swarm._util.terminal import progress_bar

            progress = stack.enter_context(progress_bar())
        options["labels"] = task_views.split(options["labels"])
        report = import_plan(board, path, progress=progress, **options)
    dry_run = options["dry_run"]
    outcome = f"{'Would add' if dry_run else 'Added'} {plural(report.added, 'task')}"
    if options["update"]:
        outcome += f" and {'update' if dry_run else 'updated'} {report.updated:,}"
    outcome += f". The {report.format} plan has {report.tasks:,}, of which {report.done:,} done."
    _reply(call, asdict(report) | {"dry_run": dry_run}, outcome, full)


@command("swarm sync TODO.md", "swarm sync specs --dry-run")
@click.argument("plan", type=click.Path(readable=False))
@_name_option
@_dry_run_option
def sync(call: Call, plan: str, name: str | None, dry_run: bool, full: inputs.Full) -> None:
    """Tick the boxes of completed tasks in a Markdown checklist.

    Nothing else in the file changes. `swarm import --update` goes the other way.
    """
    report = sync_plan(call.board, plan, name=name, dry_run=dry_run)
    count = len(report.ticked)
    data = asdict(report) | {"count": count, "dry_run": dry_run}
    if not full:
        data["ticked"] = truncation.first(report.ticked, 1000)
    outcome = f"{'Would tick' if dry_run else 'Ticked'} {plural(count, 'task')} in {plan}."
    _reply(call, data, outcome, full)


def _reply(call: Call, data: truncation.Data, outcome: str, full: bool) -> None:
    warnings = data["warnings"]
    if not full:
        clipped = (truncation.clip(warning, 1000) for warning in warnings)
        data["warnings"] = truncation.first(clipped, truncation.REPLY_BYTES - 1500)
    lines = [f"warning: {warning}" for warning in data["warnings"]]
    if unseen := len(warnings) - len(lines):
        data["more"] = f"{plural(unseen, 'more warning')}: add --full"
        lines.append(data["more"])
    call.reply(data, "\n".join([*lines, outcome]))


@command(
    "swarm export > backlog.jsonl",
    "swarm export --format csv --parent crawl --status completed --output results.csv",
    "swarm export --format mermaid --output graph.mmd",
)
@click.option("--format", type=click.Choice(_EXPORTS, False), help="Default: by suffix.")
@click.option("--output", "-o", type=click.Path(readable=False), help="Default: stdout.")
def export(
    call: Call, format: str | None, output: str | None, **filters: inputs.ListFilters
) -> None:
    """Write tasks as JSON Lines, CSV or a Mermaid graph.

    An output that ends in .csv or .mmd gets that format, and any other JSON Lines. The CSV table
    has a column for each key of the payloads and the results. An export that fails leaves the
    output as it was.
    """
    chosen = format or _FORMAT_OF_SUFFIX.get(Path(output or "").suffix.lower(), "jsonl")
    task_views.require_parent(call.board, filters["parent_id"])
    tasks = task_views.listing(call.board, **filters)
    if chosen == "csv":
        tasks = (job_rows.whole_task(store_of(call.board), task) for task in tasks)

    def write(file: TextIO) -> truncation.Data:
        if chosen == "mermaid":
            return {"format": chosen, "tasks": export_mermaid(tasks, file, warn=call.warn)}
        exporter = export_csv if chosen == "csv" else export_jsonl
        return {"format": chosen, "tasks": exporter(tasks, file)}

    if output is not None and output not in ("-", "/dev/stdout"):
        with ExitStack() as stack:
            try:
                new = stack.enter_context(replacing(Path(output)))
                file = stack.enter_context(new.open("w", encoding="utf-8", newline=""))
            except OSError as error:
                raise InvalidInput(f"cannot write {output}: {error.strerror}") from None
            data = write(file)
        call.reply(data | {"path": output}, f"Wrote {plural(data['tasks'], 'task')} to {output}")
    elif call.json:
        text = io.StringIO()
        call.reply(write(text) | {"text": text.getvalue()}, "")
    elif chosen == "csv" and sys.stdout.isatty():  # CSV has no escapes for control characters
        write(text := io.StringIO())
        print(truncation.visible(text.getvalue()), end="")
    else:
        write(sys.stdout)
