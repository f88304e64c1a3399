"""The event bus: ordered publish and subscribe between the processes of one board."""

from functools import partial

from swarm._storage import Transaction, View
from swarm._util.validation import Duration, check_name
from swarm.messaging.paging import check_limit, check_seq, check_wait, wait_for
from swarm.messaging.subscription import SUBSCRIBERS, Place, Subscription
from swarm.messaging.topics import BusRecord, Page, Selection, Topics, publish
from swarm.task_board import TaskBoard, store_of


class EventBus:
    """Events on named topics, in one order that is the same for every reader.

    Readers name topics, or patterns in which `*` stands for any text. Each change to a task is
    an event on `task:<verb>`, and each public post is one on `social:feed` or `social:#<channel>`.
    """

    def __init__(self, board: TaskBoard) -> None:
        self.board = board

    def publish(self, topic: str, event: object, *, durable: bool = True) -> int:
        """Add an event, which is any JSON data, and return its sequence number.

        Without `durable` the disk is not synced, so a power cut may lose the event.
        """
        return store_of(self.board).write(lambda txn: publish(txn, topic, event, durable=durable))

    def last_seq(self) -> int:
        """The board's newest sequence number: read after it to get only what is still to come."""
        return store_of(self.board).read(lambda view: view.seq)

    def read(
        self, topics: Topics, after: int = 0, *, limit: int | None = None, wait: Duration = 0
    ) -> list[BusRecord]:
        """The records numbered above `after`, oldest first, waiting up to `wait` seconds for one.

        Raises FellBehind if some have been pruned. `after=0` asks for whatever is kept.
        """

        def look() -> list[BusRecord]:
            nonlocal after
            records, after = self._page(selection, after, limit)
            return records

        selection = Selection(topics)
        return wait_for(store_of(self.board), look, check_wait(wait, "wait"))

    def page(self, topics: Topics, after: int = 0, *, limit: int | None = 100) -> Page:
        """Like `read`, with the `after` for the next call, so that nothing is searched twice.

        A page of fewer than `limit` records has reached the present.
        """
        return self._page(Selection(topics), after, limit)

    def subscribe(
        self,
        topics: Topics,
        *,
        name: str | None = None,
        after: int | None = None,
        timeout: Duration | None = None,
    ) -> Subscription:
        """Follow topics from this moment on, or from `after`.

        With a `name`, begin after the record last acknowledged under it. A new name begins at
        `after`, or else with the oldest record that is kept.
        Iteration ends when `timeout` seconds pass without a record, or on `close`.
        """
        store, selection = store_of(self.board), Selection(topics)
        patience = check_wait(timeout, "timeout")
        check_seq(0 if after is None else after, "after")
        if name is None:
            place = store.read(lambda view: Place.start(view, selection, after))
        else:
            known_as = check_name(name, "a subscriber's name")
            place = store.write(lambda txn: _enrol(txn, known_as, selection, after or 0))
        return Subscription(store, selection, place, name, patience)

    def unsubscribe(self, name: str) -> bool:
        """Forget a named subscriber's place. False if it had none."""
        check_name(name, "a subscriber's name")
        return store_of(self.board).write(lambda txn: txn.delete_record(SUBSCRIBERS, name))

    def _page(self, selection: Selection, after: int, limit: int | None) -> Page:
        check_seq(after, "after")
        check_limit(limit)
        store = store_of(self.board)
        records: list[BusRecord] = []
        # The end is fixed first, or busy publishers could keep a reader here for ever.
        place, end = store.read(lambda view: (Place.start(view, selection, after), view.seq))

        def step(view: View, after: int) -> Page:
            selection.check_kept(view, max(after, place.forgone))
            return selection.step(view, after, limit and limit - len(records))

        while after < end and len(records) != limit:
            found, after = store.read(partial(step, after=after))
            records += found
        return Page(records, after)


def _enrol(txn: Transaction, name: str, selection: Selection, after: int) -> Place:
    place = Place.saved(txn, name) or Place.start(txn, selection, after)
    place.save(txn, name)
    return place
