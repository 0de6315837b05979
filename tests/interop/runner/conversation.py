"""Follows a client process through the lines that it prints. README.md lists them."""

import threading
import time
from collections.abc import Callable

from .processes import Process
from .report import Report

CLIENT_TIMEOUT_S = 300


def follow(
    client: str, process: Process, restart: Callable[[], None], report: Report, *, apache: bool
) -> None:
    """Report every case that the client begins, and restart its servers when it asks."""
    assert process.stdin is not None
    assert process.stdout is not None
    running: dict[str, float] = {}
    excuses: dict[str, str] = {}
    watchdog = threading.Timer(CLIENT_TIMEOUT_S, process.kill)
    watchdog.daemon = True
    watchdog.start()
    try:
        for line in process.stdout:
            match line.rstrip("\n").split("\t", 2):
                case ["@begin", name]:
                    running[name] = time.monotonic()
                case ["@differs", name, reason] if apache:
                    excuses[name] = reason
                case ["@pass", name]:
                    note = f"{time.monotonic() - running.pop(name):.1f} s"
                    if name in excuses:
                        note += f"; may differ on Apache: {excuses[name]}"
                    report.passed(f"{client} {name}", note)
                case ["@fail", name, cause]:
                    del running[name]
                    if name in excuses:
                        report.differed(f"{client} {name}", excuses[name], cause)
                    else:
                        report.failed(f"{client} {name}", cause)
                case ["@restart"]:
                    restart()
                    print("restarted", file=process.stdin, flush=True)
    except BaseException:
        process.kill()
        raise
    finally:
        status = process.wait()
        watchdog.cancel()
    for name in running:
        report.failed(f"{client} {name}", "did not finish")
    if status != 0:
        report.failed(client, f"the client ended with status {status}")
