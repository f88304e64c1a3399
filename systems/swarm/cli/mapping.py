"""Running a command for each line of input."""

import logging
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from swarm._queries.failures import by_cause
from swarm._util.text_files import read_bytes, read_text
from swarm._util.validation import check_name
from swarm.app import App, Job, TaskStuck, commands, mapping
from swarm.cli.call import Call, command, plural, shell
from swarm.cli.failures import reply_with_groups
from swarm.cli.task_options import new_task_fields, task_options
from swarm.errors import InvalidInput
from swarm.task import TaskStatus
from swarm.worker import Worker

_MAX_INPUT_BYTES = 256 * 2**20


@command(
    "seq 200 | swarm map -j 4 -- ./train.sh {}",
    "find . -name '*.log' -print0 | swarm map -0 -j 8 -- gzip",
    "swarm map --input urls.txt --job crawl --max-retries 2 -- curl -fsSO {}",
    allow_interspersed_args=False,
)
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
@click.option(
    "--jobs",
    "-j",
    "processes",
    type=click.IntRange(1, 1024),
    metavar="N",
    help="Run the tasks here, this many at a time. Without it, they are only posted.",
)
@click.option(
    "--job",
    "--parent",
    metavar="NAME",
    help="The name under which it resumes. Default: made from the command and the folder.",
)
@click.option("--input", "-i", "source", metavar="PATH", help="The lines. Default: stdin.")
@click.option("--null", "-0", is_flag=True, help="Inputs end with NUL, as from find -print0.")
@click.option("--retry-failed", is_flag=True, help="Run again the lines that failed before.")
@click.option("--cancel-dropped", is_flag=True, help="Cancel waiting tasks of lines now absent.")
@click.option("--description", metavar="TEXT", help="Of each task. Default: its command is shown.")
@task_options("argv", "parent_id")
def map_(
    call: Call,
    words: tuple[str, ...],
    processes: int | None,
    job: str | None,
    source: str | None,
    null: bool,
    retry_failed: bool,
    cancel_dropped: bool,
    **options: Any,
) -> int:
    """Run a command for each line of input, and resume.

    The line replaces {}, or else ends the command. It is one argument, and no shell sees it. Run
    again, only new and unfinished lines run. With -j, exits with 1 unless all have completed.
    """
    template = commands.template(words)
    fields = new_task_fields(options | {"argv": template})
    name = commands.default_job(template, fields) if job is None else check_name(job, "--job")
    board, lines = call.board, _lines(source, null)
    commands.check(template, lines, fields)
    mapped = mapping.post(
        board,
        name,
        commands.tasks(name, template, lines, fields),
        retry_failed=retry_failed,
        cancel_dropped=cancel_dropped,
    )
    data = {"job": name, "total": len(lines), "new": mapped.new}
    if processes is None:
        call.reply(
            data,
            f"{name} has {plural(len(lines), 'input')}, of which {mapped.new:,} new\n"
            "They are only posted. To run them, add -j N, or start `swarm worker --run-commands`.",
        )
        return 0
    app = App(board)
    posted: Job[Any] = Job(app, name, mapped.task_ids)
    was_done = posted.done()
    if not was_done:
        _run(call, app, name, mapped.task_ids, processes, fields)
    return _report(call, posted, data, was_done)


def _lines(source: str | None, null: bool) -> list[str]:
    is_stdin = source in (None, "-")
    if is_stdin and sys.stdin and sys.stdin.isatty():
        raise InvalidInput("the inputs are missing; pipe in one to a line, or give --input PATH")
    path = None if is_stdin else Path(str(source))
    text = read_bytes(path, limit=_MAX_INPUT_BYTES).decode() if null else read_text(path)
    if not null and "\0" in text:
        raise InvalidInput("the input has NUL characters; if they end its items, add -0")
    return [line for line in text.split("\0" if null else "\n") if line.strip()]


def _run(
    call: Call, app: App, job: str, task_ids: list[str], processes: int, fields: dict[str, Any]
) -> None:
    """Run these tasks and no others, until each has ended or is stuck."""
    board, label = call.board, commands.label(job)
    if "unique" in fields:  # a line whose key was taken may stand for a task of another job
        ours = {task.task_id for task in board.iter_tasks(parent_id=job, labels=label)}
        task_ids = [task_id for task_id in task_ids if task_id in ours]
    if dropped := mapping.dropped(board, job, task_ids):
        label = commands.label_only(board, job, task_ids)
        call.warn(
            f"not running {plural(len(dropped), 'waiting task')} that {job} has for other lines "
            "or commands; --cancel-dropped cancels such tasks"
        )
    logging.getLogger("swarm.worker").setLevel(logging.ERROR)  # failures are grouped at the end
    worker = Worker(
        board, agent_id=fields.get("assignee"), run_commands=True, labels=label, processes=processes
    )
    with app._serving(worker), suppress(TaskStuck):
        Job[Any](app, job, task_ids).wait(progress=not call.json)


def _report(call: Call, job: Job[Any], data: dict[str, Any], was_done: bool) -> int:
    others = [task for handle in job if (task := handle.task).status is not TaskStatus.COMPLETED]
    failed = [task for task in others if task.status is TaskStatus.FAILED]
    data |= {"completed": len(job) - len(others), "failed": len(failed)}
    lines = [f"{job.name}: {data['completed']:,} of {plural(len(job), 'input')} completed"]
    if len(job) and was_done and not others:
        lines.append("No input was new. To run them afresh, give another name with --job.")
    if unfinished := [task for task in others if task.status is not TaskStatus.FAILED]:
        example = unfinished[0].task_id
        lines.append(f"{len(unfinished):,} did not run. {example}: {call.board.why(example)}")
    if failed:
        output = shell("swarm", "log", failed[0].task_id, "--output")
        lines.append(f"{len(failed):,} failed. See `{output}`, and run again with --retry-failed.")
    if not call.json:
        call.reply(data, "\n".join(lines))
    if failed or call.json:
        reply_with_groups(call, by_cause(failed), data)
    return 1 if others else 0
