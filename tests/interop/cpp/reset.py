"""Whether running consumers follow an operator's reset."""

import json
import os
import socket
import struct
import time

from check import equal, eventually, now_ms
from fixture import Fixture, Member

RESET_OFFSET = 222


def _rewind_group(t: Fixture) -> None:
    """Send what mqadmin's resetOffsetByTime does, for which this client has no call."""
    fields = {"topic": t.topic, "group": t.group, "timestamp": "1", "isForce": "true"}
    request = {"code": RESET_OFFSET, "language": "JAVA", "version": 515, "extFields": fields}
    header = json.dumps(request).encode()
    host, port = os.environ["INTEROP_BROKERS"].split(":")
    with socket.create_connection((host, int(port))) as connection:
        connection.sendall(struct.pack(">II", 4 + len(header), len(header)) + header)
        with connection.makefile("rb") as frame:
            _, length = struct.unpack(">II", frame.read(8))
            reply = json.loads(frame.read(length))
    equal(f"response code in {reply}", 0, reply["code"])


def _receive_one(t: Fixture, member: Member) -> str:
    """Send until a message arrives, since a member may begin at the end."""

    def arrives() -> None:
        t.send(t.message(str(now_ms())))
        eventually(lambda: equal("any delivery", True, bool(member.deliveries)), limit_s=2)

    eventually(arrives)
    return member.received()[0]


def _expect_replay(t: Fixture, *, broadcasting: bool) -> None:
    t.send(t.message("creates the topic"))
    member = t.member(broadcasting=broadcasting)
    body = _receive_one(t, member)
    # The library can deadlock if a reset meets one of the notices that follow its joining.
    time.sleep(3)
    _rewind_group(t)
    eventually(lambda: equal("delivered again", True, member.received().count(body) > 1))


def replays(t: Fixture) -> None:
    _expect_replay(t, broadcasting=False)


def broadcasting_replays(t: Fixture) -> None:
    _expect_replay(t, broadcasting=True)


CASES = {"reset.replays": replays, "reset.broadcasting-replays": broadcasting_replays}
