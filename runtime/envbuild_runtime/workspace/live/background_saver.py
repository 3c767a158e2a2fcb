"""Saving a workspace in the background, whenever the guest's watcher says that something has changed.

A quick round surveys the news, reads the small files and saves. Whatever can take long has a lane of its own: large
or many files, the bundle of commits, and the search for moved files. Each lane saves again when it has finished.
"""

import math
import threading
import time
from collections.abc import Callable

from envbuild_core import progress
from envbuild_core.errors import EnvbuildError
from envbuild_core.text import printable
from envbuild_runtime.workspace.live.tracker import Mirror

_GATHER_SECONDS = 1.0
"""How long changes gather before a round, unless a command ends first."""
_LONGEST_REST_SECONDS = 30.0
_RESTING_LANE = "files"


class Saver:
    """The threads that keep one mirror up to date. They sleep while the guest is idle."""

    def __init__(self, mirror: Mirror, save: Callable[[list[str]], None]) -> None:
        """`save` stores the mirror. It is told why each lane failed the last time that it ran, if one did."""
        self._problems: dict[str, str] = {}
        self._has_warned = False
        self._hurried_at = -math.inf
        self._mirror, self._store = mirror, save
        self._stopped, self._hurry = threading.Event(), threading.Event()
        self._wanted = {"round": mirror.names.news} | {
            lane: threading.Event() for lane in ("files", "commits", "moves")
        }
        work: dict[str, Callable[[], None]] = {
            "round": self._round,
            "files": self._fetch_the_rest,
            "commits": mirror.update_history,
            "moves": mirror.trace_moves,
        }
        self._threads = [threading.Thread(target=self._run, args=item, daemon=True) for item in work.items()]
        for thread in self._threads:
            thread.start()

    def hurry(self) -> None:
        """If changes are gathering, save them now. This does not wait."""
        self._hurried_at = time.monotonic()
        self._hurry.set()

    def stop(self) -> None:
        """Start no more work. What is under way ends when the guest's commands are killed."""
        self._stopped.set()
        for event in (self._hurry, *self._wanted.values()):
            event.set()

    def join(self, seconds: float) -> bool:
        """Wait for the threads to end, and say whether they have."""
        for thread in self._threads:
            thread.join(seconds)
        return not any(thread.is_alive() for thread in self._threads)

    def _round(self) -> None:
        mirror = self._mirror
        mirror.files.reader.start()
        self._hurry.clear()
        self._check_running()
        if time.monotonic() - self._hurried_at > _GATHER_SECONDS:  # News can arrive just after its command has ended.
            self._hurry.wait(_GATHER_SECONDS)
            self._check_running()
        mirror.names.follow_watcher()
        if mirror.history.is_outdated:
            self._wanted["commits"].set()
        mirror.files.fetch_small(mirror.names.survey)
        if mirror.files.stale(mirror.names.survey):
            self._wanted["files"].set()
        if mirror.has_deletions():
            self._wanted["moves"].set()

    def _fetch_the_rest(self) -> None:
        self._mirror.files.fetch_all(lambda: self._mirror.names.survey, self._between_batches)

    def _between_batches(self) -> None:
        self._check_running()
        self._save()

    def _save(self) -> None:
        self._store(sorted(set(self._problems.copy().values())))

    def _check_running(self) -> None:
        if self._stopped.is_set():
            raise EnvbuildError("the sandbox is closing")

    def _run(self, lane: str, work: Callable[[], None]) -> None:
        wanted, failures = self._wanted[lane], 0
        while not self._stopped.is_set() and wanted.wait():
            wanted.clear()
            started = time.monotonic()
            failures = 0 if self._attempt(lane, work) else failures + 1
            if not self._mirror.guest.machine.running:
                return
            if failures:
                wanted.set()
                self._stopped.wait(min(2.0 ** min(failures - 1, 10), _LONGEST_REST_SECONDS))
            elif lane == _RESTING_LANE:  # A large file that keeps changing must not take all of the guest's time.
                self._stopped.wait(min(time.monotonic() - started, _LONGEST_REST_SECONDS))

    def _attempt(self, lane: str, work: Callable[[], None]) -> bool:
        """Do a lane's work and save. A failure is noted in the save, if one can be made at all."""
        self._problems.pop(lane, None)
        for step in (work, self._save):
            try:
                self._check_running()
                step()
            except (EnvbuildError, OSError) as error:
                self._problems.setdefault(lane, printable(str(error))[:500])
        if lane in self._problems and not self._has_warned and not self._stopped.is_set():
            self._has_warned = True
            progress.warn(f"the workspace's latest changes are not saved: {self._problems[lane]}")
        return lane not in self._problems
