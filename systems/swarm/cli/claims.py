"""The commands of an agent: claim a task, add notes, and finish it."""

from typing import Any

import click

from swarm._frontend import claims, landings, task_views
from swarm._util.validation import to_seconds
from swarm.cli import formatting, inputs
from swarm.cli.call import Call, command, plural
from swarm.cli.inputs import Agent, File, Full, Id, OptionalToken, Text, Token, time_option
from swarm.errors import InvalidInput
from swarm.task import Task

_TO_MARK_AS_READ = " `swarm messages inbox` marks messages as read."
_LANDING_WAIT = 10.0

landing_wait_option = time_option(
    "--wait", help="While a landing is held up, as by a person's changes. Default: 10s."
)


@command(
    "swarm claim --agent ada",
    "swarm claim --agent ada --type code --wait 10m",
    "swarm claim fix-parser --json | jq -r .data.claim_token",
)
@inputs.id_argument(metavar="[ID]", required=False)
@inputs.types_option
@inputs.labels_option
@time_option("--wait", default=0, help="Wait this long for a task.")
@click.option("--drain", is_flag=True, help="Stop waiting as soon as nothing is left.")
@time_option("--claim-timeout", default=claims.CLAIM_TIMEOUT, help="The claim's life. Default: 4h.")
@click.option("--worktree", is_flag=True, help="Insist on a git worktree, as where work lands.")
@click.option("--here", is_flag=True, help="Where work lands: use the linked worktree you are in.")
def claim(
    call: Call,
    claim_timeout: float,
    worktree: bool,
    here: bool,
    agent: Agent,
    full: Full,
    **wanted: Any,
) -> None:
    """Take a task, with all that the work needs.

    The claim outlives this command, and any use of its token renews it. Exits with 3 if nothing is
    ready yet, and with 4 if nothing is left.
    """
    call.claim_timeout = to_seconds(claim_timeout, "--claim-timeout", zero=False)
    landings.before_claim(call.board, worktree or here)
    task = claims.claim(call.board, call.agent(agent), run_id=call.run_id(), **wanted)
    with claims.handing_over(call.board, task):
        brief = landings.prepare_work(call.board, task, here, full, worktree)
        data = formatting.with_hint_if_cut(brief)
        call.reply(data, formatting.brief(data, token=True))


@command(
    'swarm done ID --token TOKEN --result "Fixed in 4f2a"',
    """swarm done ID --token TOKEN --result '{"tests": 112}'""",
    "pytest -q | swarm done ID --token TOKEN --result -",
)
@click.option("--result", "-r", help="JSON or plain text; - is stdin.")
@click.option("--result-file", "file", metavar="PATH", help="The result's file.")
@click.option("--no-change", is_flag=True, help="Where work lands: the task needs no change.")
@landing_wait_option
def done(
    call: Call,
    task_id: Id,
    token: Token,
    result: str | None,
    file: str | None,
    no_change: bool,
    wait: float | None,
) -> None:
    """Complete a task that you hold. Repeating it with the same result is harmless.

    On a board that lands work, this commits your change, checks it together with the newest main,
    and lands it. After a conflict or a failed check the claim is still yours: mend it, and repeat.
    """
    value = inputs.result_of(result, file)
    task = landings.done(
        call.board, task_id, token, value, no_change, wait=landing_wait(wait), on_step=call.warn
    )
    call.reader = task_views.last_holder(task)
    reply_with_landing(call, task)


@command('swarm fail ID --token TOKEN --error "The API is gone" --final')
@click.option("--error", "-e", metavar="TEXT", help="What went wrong; - is stdin.")
@click.option("--final", is_flag=True, help="Do not try again, whatever retries are left.")
def fail(call: Call, task_id: Id, token: Token, error: str | None, file: File, final: bool) -> None:
    """Record a failed attempt. The task is tried again if it has retries left."""
    text = inputs.reason_of(error, file, "--error")
    acknowledge(call, claims.fail(call.board, task_id, token, text, final))


@command(
    'swarm release ID --token TOKEN --note "Lexer is done, parser is not" --delay 10m',
    "swarm release ID --token TOKEN --after lexer parser",
)
@inputs.id_argument()
@inputs.id_argument("more_after", "", nargs=-1)
@click.option("--note", metavar="TEXT", help="For the next holder; - is stdin.")
@time_option("--delay", default=0, help="Keep it from being claimed for this long.")
@click.option("--after", multiple=True, metavar="ID...", help="Have it wait for these tasks too.")
def release(
    call: Call,
    task_id: str,
    more_after: tuple[str, ...],
    token: Token,
    note: str | None,
    file: File,
    delay: float,
    after: tuple[str, ...],
) -> None:
    """Give a task back. It costs no attempt, but the fifth release holds it for a person."""
    if more_after and not after:
        raise InvalidInput(f"release takes one task; to wait for {more_after[0]!r}, use --after")
    text = inputs.text_of(note, file, "the note")
    acknowledge(call, claims.release(call.board, task_id, token, delay, text, after + more_after))


@command(
    'swarm note ID "The bug is in the lexer" --token TOKEN', "git diff --stat | swarm note ID -"
)
def note(
    call: Call, task_id: Id, text: Text, file: File, token: OptionalToken, agent: Agent
) -> None:
    """Add a note to a task, for yourself and for later holders."""
    words = inputs.required_text(text, file, "the note")
    task = claims.note(call.board, task_id, token, words, call.agent(agent))
    call.reader = task.notes[-1].author
    call.reply(task_views.outcome(task), f"{task_id} has {plural(len(task.notes), 'note')}")


@command('swarm heartbeat ID --token TOKEN --progress 0.5 --message "Tests pass"')
@click.option("--progress", type=click.FloatRange(0, 1), metavar="0..1", help="The share done.")
@click.option("--message", help="A few words on how it is going.")
def heartbeat(call: Call, task_id: Id, token: Token, **report: Any) -> None:
    """Renew a claim, and learn whether you still hold it."""
    acknowledge(call, claims.renew(call.board, task_id, token, **report))


@command("swarm context --agent ada")
def context(call: Call, agent: Agent, full: Full) -> None:
    """Recall your claims, last notes and unread messages."""
    name = call.agent(agent)
    data = task_views.context(call.board, name, call.run_id(), full)
    lines = [f"{data['agent_id']} holds {plural(data['held'], 'task')}"]
    for task in data["tasks"]:
        proof = f"{task['task_id']} --token {task['claim_token']}"
        lines.append(f"{proof}\n{formatting.entry('- description', task['description'])}")
        if "worktree" in task:
            lines.append(formatting.entry("- worktree", task["worktree"]))
        lines += [f"- {formatting.note(each)}" for each in task["notes"]]
    if data["unread"]:
        lines.append(f"{plural(data['unread'], 'unread message')}:")
        lines += map(formatting.post, data["messages"])
    if not full and (data["held"] or data["unread"]):
        data["more"] = "For all of it, add --full." + (_TO_MARK_AS_READ if data["unread"] else "")
        lines.append(data["more"])
    call.reader = None  # The messages are in the reply.
    call.reply(data, "\n".join(lines))


def landing_wait(given: float | None) -> float:
    return _LANDING_WAIT if given is None else given


def reply_with_landing(call: Call, task: Task) -> None:
    """Say where a task stands, and what became of its change."""
    data = landings.outcome(call.board, task)
    text = f"{task.task_id} is {task.status}"
    if "commit" in data:
        text += f": it landed as {data['commit'][:12]}\n{data['diff']}"
    elif "landing" in data:
        text += f": {data['landing']}"
    call.reply(data, text)


def acknowledge(call: Call, task: Task) -> None:
    """Reply with a task's status, after its holder has acted on it."""
    call.reader = task_views.last_holder(task)
    call.reply(task_views.outcome(task), f"{task.task_id} is {task.status}")
