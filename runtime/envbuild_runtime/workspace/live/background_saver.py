"""Saves a workspace in the background, whenever the guest's watcher signals that something has changed.

There are four worker threads, and each saves when it has finished a piece of work. The `events` worker does only what
is quick: it polls the watcher and fetches small files. It wakes the other three for whatever can take long. `files`
fetches large or many files, `commits` fetches the git bundle, and `moves` searches for moved files.
"""

import math
import threading
import time
from collections.abc import Callable

from envbuild_core import progress
from envbuild_core.errors import EnvbuildError
from envbuild_core.text import printable
from envbuild_runtime.workspace.live.tracker import ChangeTracker

_DEBOUNCE_SECONDS = 1.0
"""How long the `events` worker waits for more changes before it starts, unless a command ends first."""
_MAX_PAUSE_SECONDS = 30.0
_THROTTLED_WORKER = "files"


class BackgroundSaver:
    """The threads that keep one tracker up to date and saved. They start at once, and sleep while the guest is idle."""

    def __init__(self, tracker: ChangeTracker, save: Callable[[list[str]], None]) -> None:
        """`save` stores the tracker's diff. It is given the error of each worker whose last attempt failed."""
        self._problems: dict[str, str] = {}
        self._has_warned = False
        self._hurried_at = -math.inf
        self._tracker, self._store = tracker, save
        self._stopped, self._hurry = threading.Event(), threading.Event()
        self._wanted = {
            "events": tracker.monitor.has_events,
            "files": threading.Event(),
            "commits": threading.Event(),
            "moves": threading.Event(),
        }
        """For each worker, the event that wakes it."""
        work: dict[str, Callable[[], None]] = {
            "events": self._handle_events,
            "files": self._fetch_remaining_files,
            "commits": tracker.update_commits,
            "moves": tracker.detect_moves,
        }
        self._threads = [threading.Thread(target=self._run, args=item, daemon=True) for item in work.items()]
        for thread in self._threads:
            thread.start()

    def hurry(self) -> None:
        """Skip the wait for more changes, because a command has ended. This does not wait for the save."""
        self._hurried_at = time.monotonic()
        self._hurry.set()

    def stop(self) -> None:
        """Start no more work. Work that is under way ends when the guest's commands are killed."""
        self._stopped.set()
        for event in (self._hurry, *self._wanted.values()):
            event.set()

    def join(self, seconds: float) -> bool:
        """Wait up to `seconds` for each thread to end, and return whether they all have."""
        for thread in self._threads:
            thread.join(seconds)
        return not any(thread.is_alive() for thread in self._threads)

    def _handle_events(self) -> None:
        tracker = self._tracker
        tracker.files.reader.start()
        self._hurry.clear()
        self._check_running()
        # A command's events can arrive just after it has ended, so a recent call of `hurry` skips the wait too.
        if time.monotonic() - self._hurried_at > _DEBOUNCE_SECONDS:
            self._hurry.wait(_DEBOUNCE_SECONDS)
            self._check_running()
        tracker.monitor.poll_watcher()
        if tracker.commits.is_outdated:
            self._wanted["commits"].set()
        tracker.files.fetch_small(tracker.monitor.tree)
        if tracker.files.stale(tracker.monitor.tree):
            self._wanted["files"].set()
        if tracker.has_deletions():
            self._wanted["moves"].set()

    def _fetch_remaining_files(self) -> None:
        self._tracker.files.fetch_all(lambda: self._tracker.monitor.tree, self._between_batches)

    def _between_batches(self) -> None:
        self._check_running()
        self._save()

    def _save(self) -> None:
        self._store(sorted(set(self._problems.copy().values())))

    def _check_running(self) -> None:
        if self._stopped.is_set():
            raise EnvbuildError("the sandbox is closing")

    def _run(self, worker: str, work: Callable[[], None]) -> None:
        """Run one worker until the saver or the machine stops. A failure is retried with exponential backoff."""
        wanted, failures = self._wanted[worker], 0
        while not self._stopped.is_set() and wanted.wait():
            wanted.clear()
            started = time.monotonic()
            failures = 0 if self._attempt(worker, work) else failures + 1
            if not self._tracker.guest.machine.running:
                return
            if failures:
                wanted.set()
                self._stopped.wait(min(2.0 ** min(failures - 1, 10), _MAX_PAUSE_SECONDS))
            elif worker == _THROTTLED_WORKER:  # A large file that keeps changing must not take all of the guest's time.
                self._stopped.wait(min(time.monotonic() - started, _MAX_PAUSE_SECONDS))

    def _attempt(self, worker: str, work: Callable[[], None]) -> bool:
        """Do a worker's work and save, and return whether both succeeded. The save mentions any failed work."""
        self._problems.pop(worker, None)
        for step in (work, self._save):
            try:
                self._check_running()
                step()
            except (EnvbuildError, OSError) as error:
                self._problems.setdefault(worker, printable(str(error))[:500])
        if worker in self._problems and not self._has_warned and not self._stopped.is_set():
            self._has_warned = True
            progress.warn(f"the workspace's latest changes are not saved: {self._problems[worker]}")
        return worker not in self._problems
