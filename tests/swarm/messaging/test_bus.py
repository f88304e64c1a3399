import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from swarm import EventBus, InvalidInput, Task
from swarm.messaging import FellBehind
from swarm.messaging.bus import publish
from swarm.task_board import store_of

TOPICS = ["build", "build:linux", "build:linux:done", "builder:x", "a.b", "aXb", "[ab]?", "日本"]


def events(records):
    return [record.event for record in records]


def test_a_record_has_its_number_time_topic_and_event(bus, clock):
    first = bus.publish("news", {"n": [1, None]})
    second = bus.publish("news", "plain", durable=False)
    one, two = bus.read("news")
    assert (one.seq, one.at, one.topic, one.event) == (first, clock(), "news", {"n": [1, None]})
    assert first < second == two.seq == bus.last_seq()
    assert bus.read(["news"], after=first) == [two]
    assert bus.read("news", after=second + 100) == bus.read("other") == []


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ("build", ["build"]),
        ("build:*", ["build:linux", "build:linux:done"]),
        ("build*", TOPICS[:4]),
        ("*:done", ["build:linux:done"]),
        ("a.*", ["a.b"]),
        ("[ab]?*", ["[ab]?"]),
        ("BUILD", []),
        ("*", TOPICS),
        (["日本", "build:*", "build:linux", "*:done"], ["build:linux", "build:linux:done", "日本"]),
    ],
)
def test_patterns_match_each_record_once(bus, wanted, expected):
    for topic in TOPICS:
        bus.publish(topic, topic)
    assert events(bus.read(wanted)) == expected


def test_pages_cover_a_long_bus_without_gaps(bus, board):
    def fill(txn):
        for number in range(1200):
            publish(txn, "rare:x" if number % 550 == 0 else "common:x", number)

    store_of(board).write(fill)
    seen, after = [], 0
    while (page := bus.page(["*", "common:x"], after, limit=333)).records:
        seen += events(page.records)
        after = page.after
    assert seen == list(range(1200))
    rare = bus.page("rar*")
    assert (events(rare.records), rare.after) == ([0, 550, 1100], bus.last_seq())
    assert events(bus.subscribe("rar*", after=0, timeout=0)) == [0, 550, 1100]


def test_an_event_is_undone_with_its_transaction(bus, board):
    def fail(txn):
        publish(txn, "news", 1)
        raise KeyError

    with pytest.raises(KeyError):
        store_of(board).write(fail)
    assert bus.read("*") == []


def test_task_events_come_in_one_order_with_the_rest(bus, board):
    board.post(Task(task_id="t", task_type="demo"))
    bus.publish("news", 1)
    board.complete(board.claim_next("ada"), 42)
    assert [r.topic for r in bus.read("*")] == ["task:post", "news", "task:claim", "task:complete"]
    assert len(bus.read("task:*")) == 3
    (done,) = events(bus.read("task:complete"))
    assert (done["task_id"], done["status"], done["task"]["result"]) == ("t", "COMPLETED", 42)


def test_read_waits_for_an_event(live_board):
    bus = EventBus(live_board)
    assert bus.read("news", wait=0.01) == []
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(bus.read, "news", wait=60)
        bus.publish("other", 0)
        bus.publish("news", 1)
        assert events(reading.result()) == [1]


@pytest.mark.parametrize("rebuilt", [False, True])
@pytest.mark.parametrize("wanted", ["news:a", "news:*", "n*"])
def test_a_reader_behind_the_pruning_is_told(bus, board, clock, wanted, rebuilt):
    first, lost = bus.publish("news:a", 1), bus.publish("news:a", 2)
    bus.publish("other", 0)
    clock.advance(100)
    bus.publish("news:a", 3)
    assert board.prune(50).messages == 3
    if rebuilt:
        store_of(board).rebuild()
    with pytest.raises(FellBehind, match="pruned") as told:
        bus.read(wanted, after=first)
    assert pickle.loads(pickle.dumps(told.value)).through == lost
    assert events(bus.read(wanted, after=lost)) == events(bus.read(wanted)) == [3]


def test_a_reader_of_task_events_behind_the_pruning_is_told(bus, board, clock):
    board.post(Task(task_id="t", task_type="demo"))
    after = bus.last_seq()
    board.cancel("t")
    clock.advance(100)
    board.prune(50)
    with pytest.raises(FellBehind):
        bus.read("task:*", after)
    assert bus.publish("news", 1) > after + 1


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda bus: bus.publish("", 1), "a topic"),
        (lambda bus: bus.publish("a:*", 1), "pattern"),
        (lambda bus: bus.publish("task:complete", 1), "board's own"),
        (lambda bus: bus.publish("social:feed", 1), "board's own"),
        (lambda bus: bus.publish("a", {1, 2}), "not JSON"),
        (lambda bus: bus.publish("a", float("nan")), "not JSON"),
        (lambda bus: bus.publish("a", "\ud800"), "UTF-8"),
        (lambda bus: bus.publish("a", "x" * 2**24), "16 MiB"),
        (lambda bus: bus.read([]), "at least one"),
        (lambda bus: bus.read("a", after=-1), "after"),
        (lambda bus: bus.read("a", after="3"), "after"),
        (lambda bus: bus.read("a", limit=0), "limit"),
        (lambda bus: bus.read("a", wait=-1), "wait"),
        (lambda bus: bus.subscribe("a", name=""), "name"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(bus, call, cause):
    with pytest.raises(InvalidInput, match=cause):
        call(bus)
    assert bus.last_seq() == 0


@pytest.mark.parametrize("wanted", [None, 5, b"a", [None]])
def test_topics_that_are_not_text_are_refused(bus, wanted):
    for call in (bus.read, bus.page, bus.subscribe):
        with pytest.raises(InvalidInput, match="topic"):
            call(wanted)
