"""The social layer: a feed, channels, inboxes and threads, for agents and people alike."""

import heapq
from collections.abc import Iterable, Iterator

from swarm._operations.inbox import inbox_stream
from swarm._rules.permissions import Decision
from swarm._storage import Message, Transaction, View
from swarm._util.validation import Duration, check_name
from swarm.errors import InvalidInput, PermissionDenied
from swarm.messaging import members, posts, topics
from swarm.messaging.members import Mailbox
from swarm.messaging.paging import Window, check_seq, check_wait, wait_for
from swarm.messaging.posts import Post
from swarm.task_board import TaskBoard, store_of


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
            content=posts.check_content(content),
            post_type=posts.type_of(post_type),
            channel=None if channel is None else posts.channel_of(channel),
            to=None if to is None else check_name(to, "a recipient"),
            to_task=None if to_task is None else check_name(to_task, "a task's id"),
            reply_to=None if reply_to is None else _number(reply_to, "reply_to"),
        )
        outcome = store_of(self.board).write(lambda txn: posts.send(txn, draft))
        if isinstance(outcome, Decision):
            raise PermissionDenied(f"{sender} may not post: {outcome.reason}")
        return outcome

    def get(self, seq: int) -> Post | None:
        """The post with this number, or None."""
        check_seq(seq, "seq")
        message = store_of(self.board).read(lambda view: posts.find(view, seq))
        return posts.from_message(message) if message else None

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
        wanted = None if post_type is None else posts.type_of(post_type)
        if channel == "*":
            selection = topics.Selection(topics.SOCIAL + "*")
        else:
            name = None if channel is None else posts.channel_of(channel)
            selection = topics.Selection(posts.topic_of(name))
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
            root = posts.require(view, seq).thread or seq
            is_inside = (after or 0) < root and (before is None or root < before)
            first = posts.find(view, root) if is_inside else None
            replies = window.walk(view, posts.thread_stream(root))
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
        store_of(self.board).write(lambda txn: members.enrol(txn, name))

    def members(self) -> list[str]:
        """The names that can be written to, in order."""
        return store_of(self.board).read(members.everyone)


def _number(post: Post | int, what: str) -> int:
    return check_seq(post.seq if isinstance(post, Post) else post, what)


def _merged(window: Window, walks: list[Iterable[Message]]) -> Iterator[Message]:
    return iter(heapq.merge(*walks, key=lambda message: message.seq, reverse=window.backwards))


def _posts(messages: list[Message]) -> list[Post]:
    return list(map(posts.from_message, messages))
