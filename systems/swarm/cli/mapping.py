"""`swarm map`: running a command for each input, as GNU parallel does."""

import math
import os
import re
import sys
from collections.abc import Sequence
from typing import Any, get_args

import click

from swarm._commands import inputs
from swarm._commands.job import CommandMap
from swarm._commands.printing import Printing, Screen
from swarm._commands.running import Halt, Run, run
from swarm._commands.template import Template
from swarm._execution.programs import STDOUT
from swarm._frontend import truncation
from swarm._queries.attention import by_cause
from swarm._rules.commands import readable, to_stored
from swarm._util.validation import check_name
from swarm.app.changes.rules import OnChange, Policy
from swarm.cli import formatting
from swarm.cli.call import Call, command, plural, shell
from swarm.cli.steering import reply_with_groups
from swarm.cli.task_options import new_task_fields, task_options
from swarm.errors import InvalidInput
from swarm.task import Task, TaskStatus

_MAX_PROCESSES, _MANY_PROCESSES = 1024, 250
_CAUSES_SHOWN, _INPUTS_SHOWN = 5, 3
# Options of GNU parallel that we lack, and what serves in their place. Some are also short forms
# of the options of `swarm add`, which mean something else there.
_INSTEAD = {
    "-a --arg-file": "write :::: FILE",
    "-P --max-procs": "write -j",
    "-N -L -X -m --xargs": "write -n N",
    "-I --replace": "write {}",
    "-i": "write {} for the input, or --input for a file of inputs",
    "-l": "write -n for several inputs, or --label for a label",
    "-d --delimiter": "write -0 or --colsep to split the input, or --depends-on for a dependency",
    "-p": "write --dry-run to see the commands, or --priority for a priority",
    "-t -v": "write --tag to see each input, or --type for a task type",
    "--delay": "write --run-at to start later, or space the starts with `swarm limit --rate`",
    "-u --ungroup": "write --line-buffer",
    "--link --xapply": "write :::+",
    "--retries": "write --max-retries",
    "--wd --workdir": "write --cwd",
    "--joblog --resume --results": "the board keeps all that; name the job with --job",
    "--resume-failed": "write --retry-failed",
    "--bar --eta --progress": "a terminal has a bar already",
    "-S --sshlogin --slf": "start `swarm worker --run-commands` on each host",
}
_INEXACT = {
    "cut": "may be cut, since an older version stored only its last 16 KiB, as text",
    "gone": "is missing, since the task was deleted or marked as done by hand",
    "masked": "has *** in place of a secret, since it was printed from the board",
}


def _processes(text: str) -> int:
    """The value of -j, which may be relative to the number of CPUs."""
    cpus = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    if re.fullmatch(r"[-+][0-9]+", text):
        count = cpus + int(text)
    elif re.fullmatch(r"[0-9]{1,9}%", text):
        count = math.ceil(cpus * int(text[:-1]) / 100)
    elif re.fullmatch("[0-9]+", text):
        count = int(text) or _MANY_PROCESSES
    else:
        raise ValueError(f"{text!r:.80} is not a number such as 4, +1, -1 or 200%")
    if count > _MAX_PROCESSES:
        raise ValueError(f"the limit is {_MAX_PROCESSES:,}")
    return max(count, 1)


def _no_such_option(option: str) -> str:
    instead = (hint for names, hint in _INSTEAD.items() if option in names.split())
    return f"swarm map has no option {option}; {next(instead, 'it has only those in its help')}."


@command(
    "swarm map -j 4 -- wc -l ::: *.log > counts.txt",
    "swarm map -j 4 -- convert {} {.}.png ::: *.jpg",
    "find . -name '*.log' -print0 | swarm map -0 -j 8 -- gzip",
    "swarm map -j 8 --job crawl --max-retries 2 -- curl -fsSO :::: urls.txt",
    no_such_option=_no_such_option,
    allow_interspersed_args=False,
)
@click.argument("words", metavar="-- COMMAND...", nargs=-1, type=click.UNPROCESSED)
@click.option(
    "--jobs",
    "-j",
    type=_processes,
    metavar="N",
    help="Run this many at a time. Default: 100%, which is one for each CPU.",
)
@click.option("--post-only", is_flag=True, help="Leave the commands to workers, and print nothing.")
@click.option("--keep-order", "-k", is_flag=True, help="Print in the order of the inputs.")
@click.option("--tag", is_flag=True, help="Begin each line with its input and a tab.")
@click.option("--line-buffer", "--lb", is_flag=True, help="Print each line as it is written.")
@click.option("--halt", default="never", metavar="WHEN", help="Stop early, as with now,fail=1.")
@click.option("--dry-run", is_flag=True, help="Print the commands, and run nothing.")
@click.option("--input", "path", metavar="PATH", help="Read the inputs from here, and not stdin.")
@click.option("--null", "-0", is_flag=True, help="Inputs end with NUL, as from find -print0.")
@click.option("--colsep", "-C", metavar="REGEX", help="Split each input into {1}, {2} and so on.")
@click.option("--header", type=click.Choice([":"]), help="The first input names the columns.")
@click.option("--max-args", "-n", type=click.IntRange(0), metavar="N", help="Inputs to a command.")
@click.option("--quote", "-q", is_flag=True, help="Words such as '>' are meant as text.")
@click.option("--job", "--parent", "name", metavar="NAME", help="Keep the results, to reuse them.")
@click.option(
    "--on-change",
    type=click.Choice(get_args(OnChange)),
    default="stop",
    help="If a file that a finished command names has changed since. Default: stop.",
)
@click.option("--rerun", is_flag=True, help="Run every input again.")
@click.option("--retry-failed", is_flag=True, help="Run again only what failed or did not run.")
@click.option("--cancel-dropped", is_flag=True, help="Cancel waiting tasks of inputs now absent.")
@click.option("--description", metavar="TEXT", help="Of each task. Default: its command is shown.")
@task_options("argv", "parent_id", "delay", short=False)
def map_(call: Call, words: tuple[str, ...], name: str | None, **options: Any) -> int:
    """Run a command for each input, in parallel, and survive a crash.

    The inputs are the lines of stdin, the words after :::, or the lines of the files after ::::.
    Each replaces {} or else ends the command, as one argument that no shell sees. {.} {/} {//} {/.}
    {#} {%} and {2} are as in GNU parallel. Run again, a map that did not finish resumes.
    """

    def take(*names: str) -> list[Any]:
        return [options.pop(name) for name in names]

    reading = take("path", "null", "colsep", "header", "max_args")
    policy = Policy(*take("on_change", "rerun", "retry_failed", "cancel_dropped"))
    printing = Printing(not call.json, *take("keep_order", "line_buffer", "tag"))
    jobs, halt, post_only, dry_run, quote = take("jobs", "halt", "post_only", "dry_run", "quote")
    command_words, sources = inputs.separate(words)
    if not command_words:
        raise InvalidInput("the command is missing, as in `swarm map -j 4 -- gzip ::: *.log`")
    if post_only and (jobs or any(printing[1:]) or halt != "never"):
        raise InvalidInput("--post-only runs nothing, so drop -j, -k, --tag, --lb and --halt")
    fields = new_task_fields(options | {"argv": list(map(to_stored, command_words))})
    given = inputs.read(sources, *reading)
    template = Template(command_words, given, quote)
    posted, halt = CommandMap(template, given.rows, fields), Halt.parse(halt, len(given.rows))
    if dry_run:
        _print_commands(call, template, given.rows, printing.tag)
        return 0
    name = None if name is None else check_name(name, "--job")
    with posted.posted(call.ensure_board(), name, policy, runs=not post_only):
        if post_only:
            _report_posted(call, posted)
            return 0
        try:
            outcome = run(posted, jobs or _processes("100%"), halt, printing)
        except KeyboardInterrupt:
            cancel = shell("swarm", "cancel", "--parent", posted.name)
            rest = f" Until then any worker may go on; `{cancel}` ends it." if name else ""
            call.warn(f"the same command resumes {posted.name}.{rest}")
            raise
    has_completed = _report(call, posted, outcome)
    # As in GNU parallel, a map that was to stop at a success has done its job if it did.
    has_found = outcome.has_halted() and halt.on == {TaskStatus.COMPLETED}
    return 0 if (has_completed or has_found) and not outcome.printer.inexact else 1


def _print_commands(call: Call, template: Template, rows: Sequence[inputs.Row], tag: bool) -> None:
    if call.json:
        argvs = (template.argv(row, number) for number, row in enumerate(rows, 1))
        call.reply({"commands": [list(map(readable, argv)) for argv in argvs]}, "")
        return
    screen = Screen()
    for number, row in enumerate(rows, 1):
        line = (" ".join(row) + "\t" if tag else "") + template.line(row, number)
        screen.write(STDOUT, os.fsencode(f"{line}\n"))


def _facts(posted: CommandMap) -> dict[str, Any]:
    total, board = len(posted.mapped.task_ids), str(posted.board.storage_path)
    return {"job": posted.name, "total": total, "new": posted.mapped.new, "board": board}


def _report_posted(call: Call, posted: CommandMap) -> None:
    facts = _facts(posted)
    if call.json:
        call.reply(facts, "")
        return
    call.warn(
        f"{posted.name} has {plural(facts['total'], 'input')} on the board {facts['board']}, "
        f"{facts['new']:,} of them new. They are only posted: `swarm worker --run-commands` "
        "runs them"
    )


def _report(call: Call, posted: CommandMap, outcome: Run) -> bool:
    """Give the summary, and return whether every input has completed."""
    board, task_ids = call.board, posted.mapped.task_ids
    others = [each for each in task_ids if outcome.ended.get(each) is not TaskStatus.COMPLETED]
    tasks = list(filter(None, map(board.get, others)))
    failed = [task for task in tasks if task.status is TaskStatus.FAILED]
    left = [task for task in tasks if task.status not in (TaskStatus.FAILED, TaskStatus.COMPLETED)]
    completed = len(task_ids) - len(others) + sum(t.status is TaskStatus.COMPLETED for t in tasks)
    if call.json:
        reply_with_groups(call, by_cause(failed), _facts(posted) | {"completed": completed})
        return completed == len(task_ids)
    inputs_done = f"{completed:,} of {plural(len(task_ids), 'input')} completed"
    call.warn(f"{posted.name}: {inputs_done}, on the board {board.storage_path}")
    for fault, inexact in outcome.printer.inexact.items():
        call.warn(
            f"the output of {plural(len(inexact), 'input')}, such as {inexact[0]}, "
            f"{_INEXACT[fault]}; --rerun runs them again"
        )
    by_id = {task.task_id: task for task in failed}
    for group in by_cause(failed)[:_CAUSES_SHOWN]:
        which = _some_inputs([by_id[task_id] for task_id in group.task_ids])
        log = shell("swarm", "log", group.example.task_id, "--output")
        cause = truncation.headline(group.cause, 200)
        call.warn(f"{group.count:,} failed ({which}): {cause}. See `{log}`")
    if old := list(posted.mapped.failed.values()):
        call.warn(
            f"{len(old):,} of those did not run now: the failure is an old one, from "
            f"{formatting.moment(max(at or 0 for at in old))} or before"
        )
    if left:
        why = "--halt stopped the map" if outcome.has_halted() else board.why(left[0].task_id)
        call.warn(f"{len(left):,} did not run ({_some_inputs(left)}): {why}")
    if failed:
        call.warn("to run only what has not completed, add --retry-failed")
    return completed == len(task_ids)


def _some_inputs(tasks: list[Task]) -> str:
    lines = (str(task.payload.get("line") or task.task_id) for task in tasks[:_INPUTS_SHOWN])
    more = ["..."] if len(tasks) > _INPUTS_SHOWN else []
    return ", ".join([*(truncation.headline(line, 80) for line in lines), *more])
