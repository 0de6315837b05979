"""The ways to receive."""

from check import equal, eventually, not_before, now_ms
from fixture import Fixture


def _send_tags(t: Fixture, *tags: str) -> None:
    for tag in tags:
        t.send(t.message(tag, tags=tag))
    t.wait_for_stored(len(tags))


def push_by_tag(t: Fixture) -> None:
    _send_tags(t, "red", "green", "订单", "red")
    t.member("red || 订单").wait_for_bodies("red", "red", "订单")


def pull_by_tag(t: Fixture) -> None:
    _send_tags(t, "red", "green", "blue")
    equal("bodies", ["blue", "red"], sorted(m.body for m in t.pull_all("red || blue")))


def clustering(t: Fixture) -> None:
    _send_tags(t, "a", "b", "c", "d")
    members = [t.member(), t.member()]

    # The client does not show its assignment, so rounds of one message per queue reveal it.
    def round_is_shared() -> None:
        body = str(now_ms())
        for queue in range(4):
            t.producer.send_orderly(t.message(body), queue)
        eventually(
            lambda: equal("shares", [2, 2], [m.received().count(body) for m in members]), limit_s=2
        )

    eventually(round_is_shared)


def broadcasting(t: Fixture) -> None:
    _send_tags(t, "old")
    members = [t.member(broadcasting=True), t.member(broadcasting=True)]

    # A broadcasting member begins at the end, at a moment that it does not show.
    def round_reaches_both() -> None:
        body = str(now_ms())
        t.send(t.message(body))
        eventually(
            lambda: equal("copies", [1, 1], [m.received().count(body) for m in members]), limit_s=2
        )

    eventually(round_reaches_both)


def in_order(t: Fixture) -> None:
    sent = [f"step-{number}" for number in range(30)]
    for body in sent:
        t.producer.send_orderly(t.message(body), 1)
    t.wait_for_stored(len(sent))
    member = t.member(orderly=True)
    eventually(lambda: equal("deliveries", sent, member.received()))


def retry_delays_rise(t: Fixture) -> None:
    _send_tags(t, "retried")
    first, second, third = t.member(fails=lambda delivery: delivery.retries < 2).wait_for(3)

    # Retries begin at the third delay level.
    not_before("the first retry", first.at_ms + 3000, second.at_ms)
    not_before("the second retry", second.at_ms + 5000, third.at_ms)
    equal("retry counts", [0, 1, 2], [first.retries, second.retries, third.retries])
    equal("retried message", ("retried", "retried", first.id), (third.body, third.tags, third.id))


def delay_by_level(t: Fixture) -> None:
    message = t.message("delayed")
    message.set_delay_time_level(5)
    due_ms = now_ms() + 8000
    t.send(message)

    (stored,) = t.wait_for_stored(1)
    equal("body", "delayed", stored.body)
    not_before("the message", due_ms, stored.at_ms)


CASES = {
    "tag.push": push_by_tag,
    "tag.pull": pull_by_tag,
    "group.clustering": clustering,
    "group.broadcasting": broadcasting,
    "order.within-queue": in_order,
    "retry.delays-rise": retry_delays_rise,
    "delay.by-level": delay_by_level,
}
