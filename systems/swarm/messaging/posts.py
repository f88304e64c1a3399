"""A post, and where it goes.

A post is one message, listed in every stream that shows it: a topic of the bus unless it is
directed, the inbox of each member that it reaches, its task's, and its thread's.
"""

import re
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

from swarm._operations import governing
from swarm._operations.inbox import DIRECTED, inbox_stream
from swarm._queries import authorization, finding
from swarm._rules.permissions import Decision
from swarm._storage import Message, Transaction, View
from swarm._util.validation import check_name
from swarm.errors import InvalidInput, InvalidState, NotFound
from swarm.messaging import members, topics
from swarm.task import ENDED, RUNNING

MAX_CONTENT, MAX_MENTIONS = 1_000_000, 1000
# Thai, Lao, kana, Han and Hangul, in which a word may touch a name with no space between.
_UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3"
# After any other letter, an @ is that of an e-mail address. Underscores may be emphasis.
_MENTION = re.compile(rf"(?<![^\W{_UNSPACED}])(?<!@)_{{0,3}}@(\w(?:[\w.:/-]{{0,200}}\w)?)")
# Where a name may end. Not at a lone . / or -: @ada.route, @ada/kit and @ada-2 are not ada.
_NAME_END = re.compile(rf":(?!\d)|\.\.|--|_+(?!\w)|(?<![{_UNSPACED}])[{_UNSPACED}]")
_MOST_ENDS = 4


class PostType(StrEnum):
    """What a post is for. Names are read in any letter case."""

    STATUS = "status"
    INSIGHT = "insight"
    QUESTION = "question"
    ALERT = "alert"
    COMMAND = "command"
    RESPONSE = "response"
    ANNOUNCEMENT = "announcement"

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        return cls.__members__.get(str(value).strip().upper())


@dataclass(frozen=True, kw_only=True)
class Post:
    """Something said on the board.

    `to` is whom it was directed to, which with `to_task` is the holder at the time, if any.
    `thread` is the number of the post that began the conversation, or None if this one did.
    `mentions` has those of the `@names` in the text that were known, and so were reached.
    """

    seq: int = 0
    at: float = 0.0
    sender: str
    content: str
    post_type: PostType
    channel: str | None = None
    to: str | None = None
    to_task: str | None = None
    reply_to: int | None = None
    thread: int | None = None
    mentions: tuple[str, ...] = ()

    @property
    def is_directed(self) -> bool:
        """Whether it was sent to one member or task, and is not public."""
        return self.to is not None or self.to_task is not None


def type_of(name: str) -> PostType:
    try:
        return PostType(name)
    except ValueError:
        known = ", ".join(PostType)
        raise InvalidInput(f"{name!r:.80} is not a type of post; use {known}") from None


def channel_of(name: str) -> str:
    """Normalise a channel's name: `#Builds` and `builds` are one channel."""
    bare = check_name(name, "a channel").removeprefix("#").casefold()
    if not bare or "*" in bare or len(bare) > 100:
        raise InvalidInput(f"a channel is 1 to 100 characters without a *, not {name!r:.120}")
    return bare


def check_content(content: str) -> str:
    if not isinstance(content, str) or not content.strip():
        raise InvalidInput(f"a post needs some text, not {content!r:.80}")
    if len(content) > MAX_CONTENT:
        raise InvalidInput(
            f"the post has {len(content):,} characters, over the limit of {MAX_CONTENT:,}; "
            "keep the text in a file and post its path"
        )
    return content


def topic_of(channel: str | None) -> str:
    return topics.SOCIAL + ("feed" if channel is None else "#" + channel)


def thread_stream(seq: int) -> str:
    return f"thread:{seq}"


def from_message(message: Message) -> Post:
    fields = {key: value for key, value in message.body.items() if key in Post.__annotations__}
    fields |= {"post_type": PostType(fields["post_type"]), "mentions": tuple(fields["mentions"])}
    return Post(seq=message.seq, at=message.at, **fields)


def find(view: View, seq: int) -> Message | None:
    message = view.message(seq)
    public = topics.streams_of(topics.SOCIAL)[0]
    return message if message and message.streams[0].startswith((public, DIRECTED)) else None


def require(view: View, seq: int) -> Post:
    message = find(view, seq)
    if message is None:
        raise NotFound(f"no post has the number {seq}; it may have been pruned")
    return from_message(message)


def send(txn: Transaction, post: Post) -> Post | Decision:
    """Publish a post.

    A refusal is returned and not raised, so that its audit entry is committed.
    """
    if authorization.is_registered(txn, post.sender):
        decision = governing.authorize(txn, post.sender, "post")
        if not decision.allowed:
            return decision
    members.enrol(txn, post.sender)
    if post.to is not None:
        post = replace(post, to=members.recipient(txn, post.to))
    answered: list[str | None] = []
    if post.reply_to is not None:
        parent = require(txn, post.reply_to)
        answered = [] if post.is_directed else [parent.sender, parent.to]
        post = _as_reply(post, parent)
    streams = [DIRECTED] if post.is_directed else topics.streams_of(topic_of(post.channel))
    if post.to_task is not None:
        task = finding.require(txn, post.to_task)
        if task.status in ENDED:
            last = f"; write to {task.claimed_by}, who held it last" if task.claimed_by else ""
            raise InvalidState(f"{task.task_id!r} is {task.status}, so nobody will hold it{last}")
        post = replace(post, to=task.claimed_by if task.status in RUNNING else None)
        streams += members.task_streams(task.sequence)
    post = replace(post, mentions=_mentions(txn, post.content))
    reached = [post.to, *(name for name in (*post.mentions, *answered) if name != post.sender)]
    streams += [inbox_stream(name) for name in reached if name]
    if post.thread:
        streams.append(thread_stream(post.thread))
    body = {key: value for key, value in vars(post).items() if key not in ("seq", "at")}
    message = txn.publish(streams, body)
    return replace(post, seq=message.seq, at=message.at)


def _as_reply(post: Post, parent: Post) -> Post:
    """Address a reply like its parent, since a thread is all directed or all public."""
    if post.is_directed and not parent.is_directed:
        return post  # a private reply to a public post begins a thread of its own
    if post.channel not in (None, parent.channel):
        raise InvalidInput(
            f"a reply stays with post {parent.seq}, which is not in #{post.channel}; "
            "leave out the channel, or write a new post"
        )
    post = replace(post, channel=parent.channel, thread=parent.thread or parent.seq)
    if post.is_directed or not parent.is_directed:
        return post
    if post.sender != parent.sender:
        return replace(post, to=parent.sender)
    return replace(post, to=parent.to, to_task=parent.to_task)


def _mentions(view: View, content: str) -> tuple[str, ...]:
    """The members that the text mentions. An unknown `@name` may be a decorator, and is ignored."""
    written = dict.fromkeys(_MENTION.findall(content))
    if len(written) > MAX_MENTIONS:
        raise InvalidInput(f"the post has over {MAX_MENTIONS:,} different @names; split it")
    return tuple(dict.fromkeys(filter(None, (_mentioned(view, text) for text in written))))


def _mentioned(view: View, text: str) -> str | None:
    """The member with the longest name that the text after an @ can be read as."""
    ends = [found.start() for found in _NAME_END.finditer(text, 1)][:_MOST_ENDS]
    readings = (members.known_as(view, text[:end]) for end in (len(text), *reversed(ends)))
    return next(filter(None, readings), None)
