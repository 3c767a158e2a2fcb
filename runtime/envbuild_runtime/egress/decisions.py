"""Records the proxy's decisions, without letting a guest fill the host's disk or terminal with them."""

import threading
from collections import Counter, deque

from envbuild_core import limits, progress
from envbuild_core.audit.log import AuditLog
from envbuild_core.text import printable
from envbuild_runtime.egress.rules import Destination, EgressDeniedError, EgressError

_MAX_WARNINGS = 20
_MAX_TOTALS = 1000


class DecisionLog:
    """Writes one sandbox's egress decisions to the audit log, and warns the user of requests that were stopped.

    The first `MAX_EGRESS_RECORDS` decisions get a record each. Later ones are only counted, by decision and
    destination, and `close` writes the totals. Any thread may use it.
    """

    def __init__(self, log: AuditLog) -> None:
        self._log = log
        self._lock = threading.Lock()
        self._decision_count = 0
        self._totals: Counter[tuple[str, str]] = Counter()
        self._warned: set[str] = set()
        self._recent_errors: deque[str] = deque(maxlen=_MAX_WARNINGS)

    def record_allowed(self, destination: Destination, **details: object) -> None:
        """Record a request that was let through. `details` become fields of its record."""
        self._record("allowed", str(destination), details)

    def record_error(self, destination: Destination | None, error: EgressError) -> None:
        """Record a request that was denied or that failed. The first few distinct messages are also warnings."""
        decision = "denied" if isinstance(error, EgressDeniedError) else "failed"
        self._record(decision, str(destination or ""), {"reason": printable(error.message)})
        message = f"egress {decision}: {printable(str(error))}"
        with self._lock:
            if message not in self._recent_errors:
                self._recent_errors.append(message)
            should_warn = message not in self._warned and len(self._warned) < _MAX_WARNINGS
            if should_warn:
                self._warned.add(message)
        if should_warn:
            progress.warn(message)

    def take_recent_errors(self) -> list[str]:
        """Return the latest distinct messages of `record_error` since the previous call, oldest first."""
        with self._lock:
            recent = list(self._recent_errors)
            self._recent_errors.clear()
        return recent

    def close(self) -> None:
        """Write the totals of the decisions that were only counted."""
        with self._lock:
            totals, self._totals = self._totals, Counter()
        for (decision, destination), times in totals.items():
            self._log.record("egress", decision=decision, destination=destination, times=times)

    def _record(self, decision: str, destination: str, details: dict[str, object]) -> None:
        with self._lock:
            self._decision_count += 1
            if self._decision_count > limits.MAX_EGRESS_RECORDS:
                has_room = (decision, destination) in self._totals or len(self._totals) < _MAX_TOTALS
                self._totals[decision, destination if has_room else "others"] += 1
                return
        self._log.record("egress", decision=decision, destination=destination, **details)
