"""The promises of the bus, on real boards that senders and readers open separately."""

import asyncio
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import islice

from hypothesis import example, given, settings
from hypothesis import strategies as st

from swarm import EventBus, SocialLayer, TaskBoard

TOPICS = ["a", "a:b", "a:c", "d.e", "é"]
AWKWARD = '\x00\r\n\t\x7f\x85\u2028\u2029\ufeff\U0001f469\u200d\U0001f4bb e\u0301 \\u0041 "שלום"'
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@contextmanager
def buses(count):
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        boards = (TaskBoard(folder, durability="process") for _ in range(count))
        yield [EventBus(stack.enter_context(board)) for board in boards]


@settings(max_examples=12)
@given(messages=st.integers(1, 100), senders=st.integers(2, 5))
@example(messages=100, senders=5)
@example(messages=1, senders=2)
def test_order_holds_for_each_sender_and_is_the_same_for_every_reader(messages, senders):
    def send(bus, sender):
        return [bus.publish(TOPICS[n % 5], [sender, n]) for n in range(sender, messages, senders)]

    with buses(senders + 2) as (live, late, *sending), ThreadPoolExecutor(6) as pool:
        following = pool.submit(list, islice(live.subscribe("*", timeout=60), messages))
        numbers = list(pool.map(send, sending, range(senders)))
        records = late.read(TOPICS)
        assert following.result() == records
    assert [r.seq for r in records] == sorted({seq for sent in numbers for seq in sent})
    for sender, sent in enumerate(numbers):
        own = [(r.seq, r.event[1]) for r in records if r.event[0] == sender]
        assert own == list(zip(sent, range(sender, messages, senders), strict=True))


@settings(max_examples=15)
@given(
    wishes=st.lists(st.sets(st.sampled_from(TOPICS), min_size=1), min_size=1, max_size=10),
    sent=st.lists(st.sampled_from(TOPICS), min_size=1, max_size=40),
)
@example(wishes=[set(TOPICS)] * 10, sent=TOPICS * 20)
def test_each_subscriber_gets_exactly_its_topics_and_then_ends(wishes, sent):
    async def drain(subscription):
        return [record async for record in subscription]

    with buses(2) as (sender, reader):
        reader.subscribe("*", name="never reads")
        subscriptions = [reader.subscribe(wanted, timeout=0) for wanted in wishes]
        for number, topic in enumerate(sent):
            sender.publish(topic, number)
        for place, (wanted, subscription) in enumerate(zip(wishes, subscriptions, strict=True)):
            got = asyncio.run(drain(subscription)) if place % 2 else list(subscription)
            expected = [(topic, number) for number, topic in enumerate(sent) if topic in wanted]
            assert [(record.topic, record.event) for record in got] == expected


@given(event=JSON, text=st.text().filter(str.strip))
@example(event={AWKWARD: AWKWARD}, text=AWKWARD)
def test_any_unicode_comes_back_as_it_was_sent(event, text):
    with buses(2) as (sender, reader):
        sender.publish("a", event)
        SocialLayer(sender.board).post("ada", text)
        assert [record.event for record in reader.read("a")] == [event]
        assert [post.content for post in SocialLayer(reader.board).feed()] == [text]
