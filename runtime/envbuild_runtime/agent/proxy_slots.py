"""The limit on a guest's open connections. When all slots are taken, an idle connection gives its slot up.

Package managers keep connections open in case they need them again, and open another when they find one closed.
"""

import math
import threading
import time
from collections.abc import Callable

from envbuild_core import limits


class Slot:
    """One connection's place, and when bytes last moved on it."""

    def __init__(self) -> None:
        self.hang_up: Callable[[], None] | None = None
        """Ends the connection. It is None before the connection is set up, and once it has been called."""
        self.yields_at = time.monotonic() + limits.YIELD_AFTER_IDLE_SECONDS

    def asked(self) -> None:
        """The guest has sent something, so it is probably waiting for an answer, which may take long."""
        self.yields_at = time.monotonic() + limits.YIELD_AFTER_UNANSWERED_SECONDS

    def answering(self) -> None:
        """Bytes are on their way to the guest, which may be slow to take them."""
        self.yields_at = math.inf

    def answered(self) -> None:
        self.yields_at = time.monotonic() + limits.YIELD_AFTER_IDLE_SECONDS


class Slots:
    """One thread takes slots, and any thread gives them back."""

    def __init__(self) -> None:
        self._taken: set[Slot] = set()
        self._changed = threading.Condition()

    def take(self) -> Slot:
        """Wait for a slot, ending the connection that has been idle the longest if there is none."""
        with self._changed:
            while len(self._taken) >= limits.MAX_PROXY_CONNECTIONS:
                open_slots = (slot for slot in self._taken if slot.hang_up)
                idlest = min(open_slots, key=lambda slot: slot.yields_at, default=None)
                if idlest and idlest.yields_at <= time.monotonic() and (hang_up := idlest.hang_up):
                    idlest.hang_up = None
                    hang_up()
                self._changed.wait(0.25)
            self._taken.add(slot := Slot())
            return slot

    def give_back(self, slot: Slot) -> None:
        with self._changed:
            self._taken.discard(slot)
            self._changed.notify()
