"""Records the proxy's decisions, without letting a guest fill the host's disk or terminal with them."""

import threading
from collections import Counter, deque

from envbuild_core import limits, progress
from envbuild_core.audit.log import AuditLog
from envbuild_core.text import printable
from envbuild_runtime.egress.rules import Denied, Destination, Stop

_MOST_WARNINGS = 20
_MOST_COUNTED = 1000


class Journal:
    def __init__(self, log: AuditLog) -> None:
        self._log = log
        self._lock = threading.Lock()
        self._records = 0
        self._counted: Counter[tuple[str, str]] = Counter()
        self._warned: set[str] = set()
        self._recent: deque[str] = deque(maxlen=_MOST_WARNINGS)

    def allowed(self, destination: Destination, **details: object) -> None:
        self._record("allowed", str(destination), details)

    def stopped(self, destination: Destination | None, stop: Stop) -> None:
        decision, reason = "denied" if isinstance(stop, Denied) else "failed", printable(stop.message)
        self._record(decision, str(destination or ""), {"reason": reason})
        message = f"egress {decision}: {printable(str(stop))}"
        with self._lock:
            if message not in self._recent:
                self._recent.append(message)
            is_news = message not in self._warned and len(self._warned) < _MOST_WARNINGS
            if is_news:
                self._warned.add(message)
        if is_news:
            progress.warn(message)

    def take_recent(self) -> list[str]:
        with self._lock:
            recent = list(self._recent)
            self._recent.clear()
        return recent

    def close(self) -> None:
        with self._lock:
            counted, self._counted = self._counted, Counter()
        for (decision, destination), times in counted.items():
            self._log.record("egress", decision=decision, destination=destination, times=times)

    def _record(self, decision: str, destination: str, details: dict[str, object]) -> None:
        with self._lock:
            self._records += 1
            if self._records > limits.MAX_EGRESS_RECORDS:
                has_room = (decision, destination) in self._counted or len(self._counted) < _MOST_COUNTED
                self._counted[decision, destination if has_room else "others"] += 1
                return
        self._log.record("egress", decision=decision, destination=destination, **details)
