"""Messages between agents and people."""

from dataclasses import asdict
from typing import Annotated, Any

import click

from swarm._frontend import mail
from swarm._frontend.truncation import PAGE, Data
from swarm.cli import formatting, inputs
from swarm.cli.call import Call, command, command_group
from swarm.cli.inputs import After, Agent, File, Full, Limit, Text, time_option
from swarm.errors import NotFound
from swarm.messaging import Post, PostType, SocialLayer

messages = command_group("messages", "Send and read messages.")
_Seq = Annotated[int, click.argument("seq", metavar="NUMBER", type=int)]


@command(
    'swarm messages send "The schema has changed" --to ada',
    'swarm messages send "Skip the docs" --to-task fix-parser',
    'swarm messages send "Is CI down, @ada?" --channel builds --type question',
    group=messages,
)
@click.option("--to", metavar="NAME", help="Only to this agent or person.")
@click.option("--to-task", metavar="ID", help="To whoever holds this task, now or later.")
@click.option("--channel", metavar="NAME", help="In this channel.")
@click.option("--reply-to", type=int, metavar="NUMBER", help="In answer to that message.")
@click.option("--type", "post_type", default="status", help=f"One of {', '.join(PostType)}.")
def send(call: Call, text: Text, file: File, agent: Agent, **envelope: Any) -> None:
    """Send a message, by default to the public feed, and print its number."""
    content = inputs.required_text(text, file, "the message")
    post = SocialLayer(call.board).post(call.agent(agent), content, **envelope)
    call.reply(mail.receipt(post), str(post.seq))


@command("swarm messages inbox --agent ada", "swarm messages inbox --wait 10m", group=messages)
@click.option("--peek", is_flag=True, help="Leave them unread.")
@click.option("--all", "everything", is_flag=True, help="Show the latest, read or not.")
@time_option("--wait", default=0, help="Wait this long for a message.")
def inbox(
    call: Call, peek: bool, everything: bool, wait: float, agent: Agent, limit: Limit, full: Full
) -> None:
    """Show your unread messages, and mark them as read."""
    name = call.agent(agent)
    call.reader = None  # the hint in `more` already mentions the unread messages
    size = (limit or PAGE) + 1
    posts = SocialLayer(call.board).inbox(name, unread=not everything, limit=size, wait=wait)
    if everything:
        _show(call, posts, limit, full, newest=True, more="add --limit N")
    else:
        shown = _show(call, posts, limit, full, newest=False, more="read these, then ask again")
        if not peek:
            mail.acknowledge(call.board, name, shown)


@command("swarm messages feed", "swarm messages feed --channel '*' --after 120", group=messages)
@click.option("--channel", metavar="NAME", help="This channel, or * for all that is public.")
def feed(call: Call, channel: str | None, after: After, limit: Limit, full: Full) -> None:
    """Show the latest public messages."""
    size = (limit or PAGE) + 1
    posts = SocialLayer(call.board).feed(channel, after=after or None, limit=size)
    _show(call, posts, limit, full, newest=not after, more="add --limit N or --after NUMBER")


@command("swarm messages thread 120", group=messages)
def thread(call: Call, seq: _Seq, after: After, limit: Limit, full: Full) -> None:
    """Show the conversation that a message belongs to."""
    posts = SocialLayer(call.board).thread(seq, after=after, limit=(limit or PAGE) + 1)
    _show(call, posts, limit, full, newest=False, more="add --after and the last number shown")


@command("swarm messages show 120", group=messages)
def show(call: Call, seq: _Seq) -> None:
    """Show one message whole."""
    post = SocialLayer(call.board).get(seq)
    if post is None:
        raise NotFound(f"no message has the number {seq}; it may have been pruned")
    call.reply(asdict(post), formatting.post(asdict(post)))


def _show(
    call: Call, posts: list[Post], limit: int | None, full: bool, newest: bool, more: str
) -> list[Data]:
    """Reply with the first or the `newest` of `posts`, and return the ones shown."""
    step = -1 if newest else 1
    shown = mail.page(posts[::step][: limit or PAGE], full or bool(limit))[::step]
    hints = [f"There are more: {more}."] if len(shown) < len(posts) else []
    hints += filter(None, [mail.hint_for_cut_message(shown)])
    data: Data = {"messages": shown} | ({"more": " ".join(hints)} if hints else {})
    empty = "No messages." if call.for_a_person else ""
    call.reply(data, "\n".join([*map(formatting.post, shown), *hints]) or empty)
    return shown
