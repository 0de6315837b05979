"""The ways to send."""

import random
import string

from check import equal, eventually
from fixture import Fixture


def keeps_every_field(t: Fixture) -> None:
    message = t.message("body 正文", tags="paid")
    message.set_keys("order-1")
    message.set_property("colour", "红")
    sent = t.send(message)

    (stored,) = t.wait_for_stored(1)
    equal("offset in the reply", 0, sent.offset)
    equal("body", "body 正文", stored.body)
    equal("topic", t.topic, stored.topic)
    equal("tag", "paid", stored.tags)
    equal("key", "order-1", stored.keys)
    equal("property", "红", stored.colour)
    equal("unique id", sent.msg_id, stored.id)


def asynchronous(t: Fixture) -> None:
    t.send(t.message("first"))
    statuses: list[object] = []
    message = t.message("async")
    t.producer.send_async(message, lambda result: statuses.append(result.status), statuses.append)

    eventually(lambda: equal("statuses", [0], statuses))
    equal("bodies", ["async", "first"], sorted(stored.body for stored in t.wait_for_stored(2)))


def one_way(t: Fixture) -> None:
    t.send(t.message("first"))
    t.producer.send_oneway(t.message("one-way"))
    equal("bodies", ["first", "one-way"], sorted(stored.body for stored in t.wait_for_stored(2)))


def batch(t: Fixture) -> None:
    t.producer.send_batch([t.message(body, tags=f"tag-{body}") for body in "abc"])

    t.differs_on_apache('it reads this client\'s batch flag, "1", as false and stores one message')
    expected = [(0, "a", "tag-a"), (1, "b", "tag-b"), (2, "c", "tag-c")]
    eventually(
        lambda: equal("items", expected, [(m.queue_offset, m.body, m.tags) for m in t.pull_all()]),
        limit_s=20,
    )


def compressed(t: Fixture) -> None:
    text = "compressible " * 10_000
    t.send(t.message(text))

    (stored,) = t.wait_for_stored(1)
    equal("body", text, stored.body)
    assert stored.store_size < 4096, f"the record takes {stored.store_size} bytes"


def largest_body(t: Fixture) -> None:
    text = "".join(random.Random(0).choices(string.ascii_letters, k=4 << 20))
    t.send(t.message(text))
    t.member().wait_for_bodies(text)


CASES = {
    "send.keeps-every-field": keeps_every_field,
    "send.async": asynchronous,
    "send.one-way": one_way,
    "send.batch": batch,
    "send.compressed": compressed,
    "send.largest-body": largest_body,
}
