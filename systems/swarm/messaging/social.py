"""The social layer: a feed, channels, inboxes and threads, for agents and people alike.

A post is one message, listed in every stream that shows it: a topic of the bus unless it is
directed, the inbox of each member that it reaches, its task's, and its thread's.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain, starmap

from swarm._operations import governing
from swarm._operations.steering import DIRECTED, inbox_stream
from swarm._queries import authorization, finding
from swarm._queries.authorization import Decision
from swarm._storage import STANDINGS, Message, Transaction, View
from swarm._util.validation import Choice, Duration, check_name
from swarm.errors import InvalidInput, InvalidState, NotFound, PermissionDenied
from swarm.messaging import bus
from swarm.messaging.paging import Window, check_seq, check_wait, wait_for
from swarm.task import ENDED, RUNNING
from swarm.task_board import TaskBoard, store_of

MAX_CONTENT, MAX_MENTIONS = 1_000_000, 1000
_MEMBERS, _TO_TASKS = "members", "to-tasks"
# Thai, Lao, kana, Han and Hangul, in which a word may touch a name with no space between.
_UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3"
# After any other letter, an @ is that of an e-mail address. Underscores may be emphasis.
_MENTION = re.compile(rf"(?<![^\W{_UNSPACED}])(?<!@)_{{0,3}}@(\w(?:[\w.:/-]{{0,200}}\w)?)")
# Where a name may end. Not at a lone . / or -: @ada.route, @ada/kit and @ada-2 are not ada.
_NAME_END = re.compile(rf":(?!\d)|\.\.|--|_+(?!\w)|(?<![{_UNSPACED}])[{_UNSPACED}]")
_MOST_ENDS = 4


class PostType(Choice):
    """What a post is for. Names are read in any letter case."""

    STATUS = "status"
    INSIGHT = "insight"
    QUESTION = "question"
    ALERT = "alert"
    COMMAND = "command"
    RESPONSE = "response"
    ANNOUNCEMENT = "announcement"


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
        if not isinstance(content, str) or not content.strip():
            raise InvalidInput(f"a post needs some text, not {content!r:.80}")
        if len(content) > MAX_CONTENT:
            raise InvalidInput(
                f"the post has {len(content):,} characters, over the limit of {MAX_CONTENT:,}; "
                "keep the text in a file and post its path"
            )
        draft = Post(
            sender=check_name(sender, "a sender"),
            content=content,
            post_type=PostType(post_type),
            channel=_channel(channel),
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
        message = store_of(self.board).read(lambda view: _find(view, seq))
        return _post(message) if message else None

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
        wanted = None if post_type is None else PostType(post_type)
        selection = bus.Selection(bus.SOCIAL + "*" if channel == "*" else _topic(_channel(channel)))
        (stream,) = selection.streams

        def query(view: View) -> list[Message]:
            if after:
                selection.check_kept(view, after)
            walked = window.walk(view, stream)
            return window.cut(m for m in walked if wanted in (None, m.body["post_type"]))

        return list(map(_post, store_of(self.board).read(query)))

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
            root = _require(view, seq).thread or seq
            is_inside = (after or 0) < root and (before is None or root < before)
            first = _find(view, root) if is_inside else None
            replies = window.walk(view, f"thread:{root}")
            return window.cut([first] if first else [], replies)

        return list(map(_post, store_of(self.board).read(query)))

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
            box = _Mailbox(view, name)
            own = window.walk(view, inbox_stream(name), box.read if unread else 0)
            inherited = [
                filter(box.is_inherited, window.walk(view, stream, read if unread else 0))
                for stream, read in box.tasks.items()
            ]
            return window.cut(own, *inherited)

        found = wait_for(store, lambda: store.read(query), check_wait(wait, "wait"))
        return list(map(_post, found))

    def unread_count(self, agent_id: str) -> int:
        """How many unread posts a member has. It takes no lock, and reads few of them."""
        name = check_name(agent_id, "an agent id")
        return store_of(self.board).read(lambda view: _Mailbox(view, name).unread(view))

    def mark_read(self, agent_id: str, through: Post | int | None = None) -> None:
        """Mark an inbox read up to the post `through`, or else all of it. A mark never moves back.

        Pass the last post that was shown, so that one that arrived meanwhile stays unread.
        """
        name = check_name(agent_id, "an agent id")
        seq = None if through is None else _number(through, "through")
        store_of(self.board).write(lambda txn: _Mailbox(txn, name).mark_read(txn, seq))

    def join(self, name: str) -> None:
        """Make a name known, so that it can be written to before it has posted or had a task."""
        check_name(name, "a name")
        store_of(self.board).write(lambda txn: _enrol(txn, name))

    def members(self) -> list[str]:
        """The names that can be written to, in order."""
        return store_of(self.board).read(_everyone)


class _Mailbox:
    """A member's read marks: the newest number read in its own stream, and in each task's.

    An inbox also has the posts to the tasks that its member holds. Such a post may be older than
    all that the task's next holder has read, so each of those streams has its own mark.
    """

    def __init__(self, view: View, name: str) -> None:
        marks = view.record(_MEMBERS, name) or {}

        def mark(key: str) -> int:
            return check_seq(marks.get(key, 0), f"{key!r} in the record of the member {name!r}")

        self.name, self.read, self.tasks = name, mark("read"), dict[str, int]()
        if view.streams.count(_TO_TASKS):  # only tasks that have posts are opened
            written_to = view.running(lambda row: view.streams.count(_task_stream(row.sequence)))
            streams = (_task_stream(t.sequence) for t in written_to if t.claimed_by == name)
            self.tasks = {stream: mark(stream) for stream in streams}

    def is_inherited(self, message: Message) -> bool:
        """Whether a post to one of its tasks reaches this member only through that task."""
        is_addressed = inbox_stream(self.name) in message.streams
        return not is_addressed and message.body["sender"] != self.name

    def unread(self, view: View) -> int:
        to_tasks = chain.from_iterable(starmap(view.messages, self.tasks.items()))
        own = view.streams.count(inbox_stream(self.name), self.read)
        return own + sum(map(self.is_inherited, to_tasks))

    def mark_read(self, txn: Transaction, through: int | None) -> None:
        """Mark posts as read up to `through`, or else all, writing nothing if no mark moves.

        A mark stops at the newest post of its stream. So marking an empty inbox writes no record,
        which would make any name a member.
        """
        end = (txn.seq if through is None else through) + 1

        def moved(stream: str, read: int) -> int:
            return next(txn.streams.numbers(stream, read, end, backwards=True), read)

        marks = {"read": moved(inbox_stream(self.name), self.read)}
        marks |= {stream: moved(stream, read) for stream, read in self.tasks.items()}
        if marks != {"read": self.read, **self.tasks}:
            txn.put_record(_MEMBERS, self.name, marks)


def send(txn: Transaction, post: Post) -> Post | Decision:
    """Publish a post. A refusal is returned and not raised, so that its audit entry stays."""
    if authorization.is_registered(txn, post.sender):
        decision = governing.authorize(txn, post.sender, "post")
        if not decision.allowed:
            return decision
    _enrol(txn, post.sender)
    if post.to is not None:
        post = replace(post, to=_recipient(txn, post.to))
    answered: list[str | None] = []
    if post.reply_to is not None:
        parent = _require(txn, post.reply_to)
        answered = [] if post.is_directed else [parent.sender, parent.to]
        post = _as_reply(post, parent)
    streams = [DIRECTED] if post.is_directed else bus.streams_of(_topic(post.channel))
    if post.to_task is not None:
        task = finding.require(txn, post.to_task)
        if task.status in ENDED:
            last = f"; write to {task.claimed_by}, who held it last" if task.claimed_by else ""
            raise InvalidState(f"{task.task_id!r} is {task.status}, so nobody will hold it{last}")
        post = replace(post, to=task.claimed_by if task.status in RUNNING else None)
        streams += [_task_stream(task.sequence), _TO_TASKS]
    post = replace(post, mentions=_mentions(txn, post.content))
    reached = [post.to, *(name for name in (*post.mentions, *answered) if name != post.sender)]
    streams += [inbox_stream(name) for name in reached if name]
    if post.thread:
        streams.append(f"thread:{post.thread}")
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

    def longest_name(text: str) -> str | None:
        ends = [found.start() for found in _NAME_END.finditer(text, 1)][:_MOST_ENDS]
        return _first_known(view, (text[:end] for end in (len(text), *reversed(ends))))

    written = dict.fromkeys(_MENTION.findall(content))
    if len(written) > MAX_MENTIONS:
        raise InvalidInput(f"the post has over {MAX_MENTIONS:,} different @names; split it")
    return tuple(dict.fromkeys(filter(None, map(longest_name, written))))


def _recipient(view: View, name: str) -> str:
    """The member that `name` means. Raises NotFound, which suggests the nearest names."""
    if known := _first_known(view, (name, name.removeprefix("@"))):
        return known
    advice = "a name is known once it has registered, joined, posted, or had a task"
    if name.startswith("#"):
        advice = f"to post in a channel, give channel={name[1:]!r:.80}"
    elif task := view.task(name) or view.task(name.removeprefix("task:")):
        advice = f"to write to whoever holds that task, give to_task={task.task_id!r}"
    else:
        from difflib import get_close_matches

        names = {known.casefold(): known for known in _everyone(view)}
        if near := [repr(names[match]) for match in get_close_matches(name.casefold(), names)]:
            advice = f"did you mean {' or '.join(near)}?"
    raise NotFound(f"nobody on this board is called {name!r:.80}; {advice}")


def _first_known(view: View, names: Iterable[str]) -> str | None:
    """The first that is a member's name, as it is or in lower case."""
    for name in (each for given in names for each in (given, given.lower())):
        is_known = view.knows_agent(name) or view.record(_MEMBERS, name) is not None
        if is_known or authorization.is_registered(view, name):
            return name
    return None


def _everyone(view: View) -> list[str]:
    return sorted({*view.records(_MEMBERS), *view.records(STANDINGS), *view.agents()})


def _enrol(txn: Transaction, name: str) -> None:
    if txn.record(_MEMBERS, name) is None:
        txn.put_record(_MEMBERS, name, {"read": 0})


def _channel(name: str | None) -> str | None:
    """Normalise a channel's name: `#Builds` and `builds` are one channel."""
    if name is None:
        return None
    bare = check_name(name, "a channel").removeprefix("#").casefold()
    if not bare or "*" in bare or len(bare) > 100:
        raise InvalidInput(f"a channel is 1 to 100 characters without a *, not {name!r:.120}")
    return bare


def _topic(channel: str | None) -> str:
    return bus.SOCIAL + ("feed" if channel is None else "#" + channel)


def _task_stream(sequence: int) -> str:
    """By the task's sequence number, since its id may be used again."""
    return f"to-task:{sequence:010x}"


def _find(view: View, seq: int) -> Message | None:
    message, public = view.message(seq), bus.streams_of(bus.SOCIAL)[0]
    return message if message and message.streams[0].startswith((public, DIRECTED)) else None


def _require(view: View, seq: int) -> Post:
    if message := _find(view, seq):
        return _post(message)
    raise NotFound(f"no post has the number {seq}; it may have been pruned")


def _post(message: Message) -> Post:
    fields = {key: value for key, value in message.body.items() if key in Post.__annotations__}
    fields |= {"post_type": PostType(fields["post_type"]), "mentions": tuple(fields["mentions"])}
    return Post(seq=message.seq, at=message.at, **fields)


def _number(post: Post | int, what: str) -> int:
    return check_seq(post.seq if isinstance(post, Post) else post, what)
