import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from swarm import EventBus, InvalidInput, InvalidState
from swarm.messaging import FellBehind


def events(records):
    return [record.event for record in records]


def test_a_subscription_begins_now_unless_told_otherwise(bus):
    first = bus.publish("a", 1)
    bus.publish("a", 2)
    starts = [{}, {"after": 0}, {"after": first}, {"name": "new"}, {"name": "x", "after": first}]
    subscriptions = [bus.subscribe("a", timeout=0, **start) for start in starts]
    bus.publish("a", 3)
    assert list(map(events, subscriptions)) == [[3], [1, 2, 3], [2, 3], [1, 2, 3], [2, 3]]
    bus.publish("a", 4)
    assert list(map(events, subscriptions)) == [[4]] * 5


def test_a_name_resumes_after_what_it_acknowledged(bus):
    for number in range(4):
        bus.publish("a", number)
    with bus.subscribe("a", name="reader") as subscription:
        zero, one, _ = next(subscription), next(subscription), next(subscription)
        subscription.ack(one)
        subscription.ack(zero)
    again = bus.subscribe("a", name="reader", timeout=0)
    assert events(again) == [2, 3]
    again.ack()
    assert events(bus.subscribe("a", name="reader", after=0, timeout=0)) == []
    assert bus.unsubscribe("reader") and not bus.unsubscribe("reader")
    assert events(bus.subscribe("a", name="reader", timeout=0)) == [0, 1, 2, 3]


def test_only_what_a_name_was_given_can_be_acknowledged(bus):
    seq = bus.publish("a", 1)
    with pytest.raises(InvalidState, match="name="):
        bus.subscribe("a").ack()
    with pytest.raises(InvalidInput, match="not been delivered"):
        bus.subscribe("a", name="reader").ack(seq)


def test_a_subscriber_behind_the_pruning_is_told_once_and_goes_on(bus, board, clock):
    bus.subscribe("a", name="away")
    bus.subscribe("quiet", name="unharmed")
    bus.publish("a", "lost")
    clock.advance(100)
    bus.publish("a", "kept")
    board.prune(50)
    back = bus.subscribe("a", name="away", timeout=0)
    with pytest.raises(FellBehind):
        next(back)
    assert events(back) == events(bus.subscribe("a", name="new", timeout=0)) == ["kept"]
    back.ack()
    assert list(bus.subscribe("a", name="away", timeout=0)) == []
    assert list(bus.subscribe("quiet", name="unharmed", timeout=0)) == []


def test_closing_ends_a_waiting_reader_and_no_other(live_board):
    bus = EventBus(live_board)
    leaving, staying = bus.subscribe("a"), bus.subscribe("a")
    with ThreadPoolExecutor() as pool:
        left, stayed = pool.submit(list, leaving), pool.submit(staying.get, 60)
        leaving.close()
        assert left.result() == []
        bus.publish("a", 1)
        assert stayed.result().event == 1
    assert staying.get(0.01) is None


def test_subscribers_do_not_share_an_event(bus):
    one, two = bus.subscribe("a"), bus.subscribe("a")
    bus.publish("a", {"n": 1})
    next(one).event.clear()
    assert next(two).event == {"n": 1}


def test_async_iteration_waits_and_loses_nothing_when_cancelled(live_board):
    bus = EventBus(live_board)

    async def main():
        async with bus.subscribe(["a", "b:*"]) as subscription:
            waiting = asyncio.ensure_future(anext(subscription))
            await asyncio.sleep(0)  # it is now fetching
            waiting.cancel()
            bus.publish("a", 1)
            assert (await anext(subscription)).event == 1
            waiting = asyncio.ensure_future(anext(subscription))
            await asyncio.to_thread(bus.publish, "b:c", 2)
            assert (await waiting).event == 2
            waiting = asyncio.ensure_future(anext(subscription, "ended"))
        assert await waiting == "ended"
        return [record.event async for record in bus.subscribe("*", after=0, timeout=0.01)]

    assert asyncio.run(main()) == [1, 2]
