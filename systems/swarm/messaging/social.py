"""The social layer: a feed, channels, inboxes and threads, for agents and people alike."""

import heapq
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple, Self

from swarm._operations import governing
from swarm._operations.steering import DIRECTED, inbox_stream
from swarm._queries import authorization, finding
from swarm._queries.authorization import Decision
from swarm._storage import Message, Transaction, View
from swarm._util.validation import Duration, check_name
from swarm.errors import InvalidInput, InvalidState, NotFound, PermissionDenied
from swarm.messaging import bus
from swarm.messaging.paging import Window, check_seq, check_wait, wait_for
from swarm.task import ENDED, RUNNING
from swarm.task_board import TaskBoard, store_of

MEMBERS = "members"
_TO_TASKS = "to-tasks"
_HOW_TO_BE_KNOWN = "a name is known once it has registered, joined, posted, or had a task"


class Mailbox(NamedTuple):
    """A member's read marks: the newest number read in its own stream, and in each task's."""

    name: str
    read: int
    tasks: dict[str, int]

    @classmethod
    def of(cls, view: View, name: str) -> "Mailbox":
        marks = view.record(MEMBERS, name) or {}

        def mark(key: str) -> int:
            return check_seq(marks.get(key, 0), f"{key!r} in the record of the member {name!r}")

        return cls(
            name,
            mark("read"),
            {stream: mark(stream) for stream in _streams_of_held_tasks(view, name)},
        )

    def is_inherited(self, message: Message) -> bool:
        """Whether a post to one of its tasks reaches this member only through that task."""
        return (
            inbox_stream(self.name) not in message.streams and message.body["sender"] != self.name
        )

    def unread(self, view: View) -> int:
        inherited = sum(
            self.is_inherited(message)
            for stream, read in self.tasks.items()
            for message in view.messages(stream, read)
        )
        return view.streams.count(inbox_stream(self.name), self.read) + inherited

    def mark_read(self, txn: Transaction, through: int) -> None:
        """Mark posts as read up to `through`, writing nothing if no mark moves.

        A mark stops at the newest post of its stream. So marking an empty inbox writes no record,
        which would make any name a member.
        """

        def moved(stream: str, read: int) -> int:
            return next(txn.streams.numbers(stream, read, through + 1, backwards=True), read)

        marks = {"read": moved(inbox_stream(self.name), self.read)}
        marks |= {stream: moved(stream, read) for stream, read in self.tasks.items()}
        if marks != {"read": self.read, **self.tasks}:
            txn.put_record(MEMBERS, self.name, marks)


def task_streams(sequence: int) -> list[str]:
    """The streams of a post to a task: by its sequence number, since ids may be used again."""
    return [f"to-task:{sequence:010x}", _TO_TASKS]


def enrol(txn: Transaction, name: str) -> None:
    if txn.record(MEMBERS, name) is None:
        txn.put_record(MEMBERS, name, {"read": 0})


def known_as(view: View, name: str) -> str | None:
    """The member that `name` means: itself, or else the same in lower case."""
    return next((each for each in (name, name.lower()) if _is_known(view, each)), None)


def recipient(view: View, name: str) -> str:
    """The member that `name` means. Raises NotFound, which suggests the nearest names."""
    if known := known_as(view, name) or known_as(view, name.removeprefix("@")):
        return known
    raise NotFound(f"nobody on this board is called {name!r:.80}; {_advice(view, name)}")


def _advice(view: View, name: str) -> str:
    if name.startswith("#"):
        return f"to post in a channel, give channel={name[1:]!r:.80}"
    if task := view.task(name) or view.task(name.removeprefix("task:")):
        return f"to write to whoever holds that task, give to_task={task.task_id!r}"
    from difflib import get_close_matches

    names = {known.casefold(): known for known in everyone(view)}
    near = [repr(names[match]) for match in get_close_matches(name.casefold(), names)]
    return f"did you mean {' or '.join(near)}?" if near else _HOW_TO_BE_KNOWN


def everyone(view: View) -> list[str]:
    return sorted({*view.records(MEMBERS), *view.records(authorization.STANDINGS), *view.agents()})


def _is_known(view: View, name: str) -> bool:
    return (
        view.knows_agent(name)
        or view.record(MEMBERS, name) is not None
        or authorization.is_registered(view, name)
    )


def _streams_of_held_tasks(view: View, name: str) -> list[str]:
    """The streams of the tasks that `name` holds. Only tasks that have posts are opened."""
    if not view.streams.count(_TO_TASKS):
        return []
    written_to = view.running(lambda row: view.streams.count(task_streams(row.sequence)[0]))
    return [task_streams(task.sequence)[0] for task in written_to if task.claimed_by == name]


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
    return bus.SOCIAL + ("feed" if channel is None else "#" + channel)


def thread_stream(seq: int) -> str:
    return f"thread:{seq}"


def from_message(message: Message) -> Post:
    fields = {key: value for key, value in message.body.items() if key in Post.__annotations__}
    fields |= {"post_type": PostType(fields["post_type"]), "mentions": tuple(fields["mentions"])}
    return Post(seq=message.seq, at=message.at, **fields)


def find(view: View, seq: int) -> Message | None:
    message = view.message(seq)
    public = bus.streams_of(bus.SOCIAL)[0]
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
    enrol(txn, post.sender)
    if post.to is not None:
        post = replace(post, to=recipient(txn, post.to))
    answered: list[str | None] = []
    if post.reply_to is not None:
        parent = require(txn, post.reply_to)
        answered = [] if post.is_directed else [parent.sender, parent.to]
        post = _as_reply(post, parent)
    streams = [DIRECTED] if post.is_directed else bus.streams_of(topic_of(post.channel))
    if post.to_task is not None:
        task = finding.require(txn, post.to_task)
        if task.status in ENDED:
            last = f"; write to {task.claimed_by}, who held it last" if task.claimed_by else ""
            raise InvalidState(f"{task.task_id!r} is {task.status}, so nobody will hold it{last}")
        post = replace(post, to=task.claimed_by if task.status in RUNNING else None)
        streams += task_streams(task.sequence)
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
    readings = (known_as(view, text[:end]) for end in (len(text), *reversed(ends)))
    return next(filter(None, readings), None)


class SocialLayer:
    """Posts between the agents and people of one board.

    Every list of posts is a page, oldest first: the newest `limit` posts, or the first `limit`
    above `after`. To page back, pass the first post's `seq` as `before`. `limit=None` gives all.
    """

    def __init__(self, board: TaskBoard) -> None:
        self.board = board

    def post(
        self,
        sender: str,
        content: str,
        post_type: str = "status",
        to: str | None = None,
        reply_to: Post | int | None = None,
        *,
        channel: str | None = None,
        to_task: str | None = None,
    ) -> Post:
        """Say something: in public, in a `channel`, `to` someone, or to whoever holds `to_task`.

        A reply goes where its parent is, and reaches the parent's sender. `@name` reaches that
        inbox. A sender need not be registered, but one that is must be allowed to "post".

        Raises PermissionDenied, NotFound for an unknown recipient, task or parent, and
        InvalidState for a task that has ended.
        """
        if sum(place is not None for place in (to, channel, to_task)) > 1:
            raise InvalidInput("a post has one address: give one of to, channel and to_task")
        draft = Post(
            sender=check_name(sender, "a sender"),
            content=check_content(content),
            post_type=type_of(post_type),
            channel=None if channel is None else channel_of(channel),
            to=None if to is None else check_name(to, "a recipient"),
            to_task=None if to_task is None else check_name(to_task, "a task's id"),
            reply_to=None if reply_to is None else _number(reply_to, "reply_to"),
        )
        outcome = store_of(self.board).write(lambda txn: send(txn, draft))
        if isinstance(outcome, Decision):
            raise PermissionDenied(f"{sender} may not post: {outcome.reason}")
        return outcome

    def get(self, seq: int) -> Post | None:
        """The post with this number, or None."""
        check_seq(seq, "seq")
        message = store_of(self.board).read(lambda view: find(view, seq))
        return from_message(message) if message else None

    def feed(
        self,
        channel: str | None = None,
        *,
        post_type: str | None = None,
        after: int | None = None,
        before: int | None = None,
        limit: int | None = 50,
    ) -> list[Post]:
        """The public posts, or a channel's, or with `"*"` all that are not directed.

        Raises FellBehind if posts above `after` have been pruned.
        """
        window = Window(after, before, limit)
        wanted = None if post_type is None else type_of(post_type)
        if channel == "*":
            selection = bus.Selection(bus.SOCIAL + "*")
        else:
            name = None if channel is None else channel_of(channel)
            selection = bus.Selection(topic_of(name))
        (stream,) = selection.streams

        def query(view: View) -> list[Message]:
            if after:
                selection.check_kept(view, after)
            walked = window.walk(view, stream)
            return window.cut(m for m in walked if wanted in (None, m.body["post_type"]))

        return _posts(store_of(self.board).read(query))

    def thread(
        self,
        post: Post | int,
        *,
        after: int | None = None,
        before: int | None = None,
        limit: int | None = 50,
    ) -> list[Post]:
        """The conversation that `post` belongs to, its first post included. Raises NotFound."""
        window, seq = Window(after, before, limit), _number(post, "post")

        def query(view: View) -> list[Message]:
            root = require(view, seq).thread or seq
            is_inside = (after or 0) < root and (before is None or root < before)
            first = find(view, root) if is_inside else None
            replies = window.walk(view, thread_stream(root))
            return window.cut(_merged(window, [[first] if first else [], replies]))

        return _posts(store_of(self.board).read(query))

    def inbox(
        self,
        agent_id: str,
        *,
        unread: bool = False,
        after: int | None = None,
        before: int | None = None,
        limit: int | None = 50,
        wait: Duration = 0,
    ) -> list[Post]:
        """What was directed to a member or to a task that it holds, mentions it, or answers it.

        With `unread`, the page begins at the oldest post that is not marked read. Reading marks
        nothing. If there is no such post, wait up to `wait` seconds for one.
        """
        store, name = store_of(self.board), check_name(agent_id, "an agent id")
        window = Window(0 if unread and after is None else after, before, limit)

        def query(view: View) -> list[Message]:
            box = Mailbox.of(view, name)
            own = window.walk(view, inbox_stream(name), box.read if unread else 0)
            inherited = [
                filter(box.is_inherited, window.walk(view, stream, read if unread else 0))
                for stream, read in box.tasks.items()
            ]
            return window.cut(_merged(window, [own, *inherited]))

        return _posts(wait_for(store, lambda: store.read(query), check_wait(wait, "wait")))

    def unread_count(self, agent_id: str) -> int:
        """How many unread posts a member has.

        It takes no lock, and does not read the whole inbox.
        """
        name = check_name(agent_id, "an agent id")
        return store_of(self.board).read(lambda view: Mailbox.of(view, name).unread(view))

    def mark_read(self, agent_id: str, through: Post | int | None = None) -> None:
        """Mark an inbox read up to the post `through`, or else all of it. A mark never moves back.

        Pass the last post that was shown, so that one that arrived meanwhile stays unread.
        """
        name = check_name(agent_id, "an agent id")
        seq = None if through is None else _number(through, "through")

        def change(txn: Transaction) -> None:
            Mailbox.of(txn, name).mark_read(txn, txn.seq if seq is None else seq)

        store_of(self.board).write(change)

    def join(self, name: str) -> None:
        """Make a name known, so that it can be written to before it has posted or had a task."""
        check_name(name, "a name")
        store_of(self.board).write(lambda txn: enrol(txn, name))

    def members(self) -> list[str]:
        """The names that can be written to, in order."""
        return store_of(self.board).read(everyone)


def _number(post: Post | int, what: str) -> int:
    return check_seq(post.seq if isinstance(post, Post) else post, what)


def _merged(window: Window, walks: list[Iterable[Message]]) -> Iterator[Message]:
    return iter(heapq.merge(*walks, key=lambda message: message.seq, reverse=window.backwards))


def _posts(messages: list[Message]) -> list[Post]:
    return list(map(from_message, messages))
