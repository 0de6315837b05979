"""The outcomes of a run, printed as they arrive."""

import threading


class Report:
    """Counts outcomes from several threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._passed = 0
        self._differed = 0
        self.failures: list[str] = []

    def passed(self, case: str, note: str) -> None:
        """Record a case that held."""
        with self._lock:
            self._passed += 1
            print(f"ok       {case} ({note})", flush=True)

    def differed(self, case: str, reason: str, observed: str) -> None:
        """Record that Apache did not do what only Apogee promises."""
        with self._lock:
            self._differed += 1
            print(f"differs  {case}: {reason}\n           {observed}", flush=True)

    def failed(self, case: str, cause: str) -> None:
        """Record a case that did not hold, or a fault that kept cases from running."""
        with self._lock:
            self.failures.append(f"FAILED   {case}: {cause}")
            print(self.failures[-1], flush=True)

    def print_totals(self) -> None:
        """Print the last lines of the run."""
        if self._differed:
            print(f"{self._differed} differed on Apache, as expected")
        print(f"{self._passed} passed, {len(self.failures)} failed")
