"""Free loopback ports."""

import random
import socket
import threading

# Below the ephemeral range, so that no outgoing connection takes a port during a restart.
FIRST, LAST = 20000, 32000
# A broker also listens two below its port, and Apache's one above.
NEIGHBOURS = range(-2, 3)

_lock = threading.Lock()
_candidates = list(range(FIRST, LAST, len(NEIGHBOURS)))
random.shuffle(_candidates)


def reserve() -> int:
    """Return a port that is free together with its neighbours, and never return it again."""
    with _lock:
        while True:
            port = _candidates.pop()
            if all(_is_free(port + step) for step in NEIGHBOURS):
                return port


def is_listening(port: int) -> bool:
    """Tell whether a server accepts connections on the port."""
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True
