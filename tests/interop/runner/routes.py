"""Just enough of the Remoting protocol to ask a name server whether a broker has registered."""

import json
import socket
import struct

GET_ROUTE = 105
# Every broker that creates topics on demand registers this one.
TEMPLATE_TOPIC = "TBW102"


def template_route(port: int) -> str:
    """Return the text of the name server's reply, which is empty if it does not answer."""
    request = {
        "code": GET_ROUTE,
        "language": "JAVA",
        "version": 515,
        "opaque": 1,
        "flag": 0,
        "extFields": {"topic": TEMPLATE_TOPIC},
    }
    header = json.dumps(request).encode()
    try:
        with socket.create_connection(("127.0.0.1", port), timeout=5) as connection:
            connection.sendall(struct.pack(">II", 4 + len(header), len(header)) + header)
            with connection.makefile("rb") as reply:
                (length,) = struct.unpack(">I", reply.read(4))
                return reply.read(length).decode(errors="replace")
    except (OSError, struct.error):
        return ""
