"""Sandboxes that are started ahead of need."""

import os
import threading
from collections import deque
from typing import Self, Unpack

from envbuild._images.refs import DEFAULT_REF, RegistryReference, parse_ref
from envbuild._sandbox.launch import Launched, new_sandbox_id
from envbuild._sandbox.options import SandboxOptions, Setup
from envbuild._sandbox.sandbox import Sandbox, check_before_launch
from envbuild_core import progress
from envbuild_core.digests import digest_bytes
from envbuild_core.errors import EnvbuildError, InputError
from envbuild_core.home import Home
from envbuild_core.image.folder import read_manifest

_REFILL_DELAY_SECONDS = 0.5  # lets a new sandbox's first command have the CPUs, unless the pool has run dry


class Pool:
    """Keeps `size` admitted machines paused and ready. Each is handed out once, and replaced in the background.

    `options` are the defaults for `sandbox`. Making a pool fills it, and raises if the image is refused.
    """

    def __init__(self, ref: RegistryReference = DEFAULT_REF, size: int = 1, **options: Unpack[SandboxOptions]) -> None:
        if size < 1:
            raise InputError(f"a pool's size must be at least 1, not {size}")
        self.size = size
        self._setup, self._ref, self._home = Setup().updated(options), parse_ref(ref), Home.current()
        self._owner = os.getpid()
        self._ready: deque[Launched] = deque()
        self._changed = threading.Condition()
        self._closed = self._stalled = False
        self._filler = threading.Thread(target=self._refill, daemon=True)
        check_before_launch(self._setup, self._home)
        try:
            while len(self._ready) < size:
                self._ready.append(self._prepare())
        except BaseException:
            self.close()
            raise
        self._filler.start()

    @property
    def ready(self) -> int:
        """How many machines wait to be handed out."""
        return len(self._ready)

    def sandbox(self, **options: Unpack[SandboxOptions]) -> Sandbox:
        """A sandbox that nobody has used, of the image that the pool's REF means now, and judged as a fresh start is.

        It is started on the spot when none is ready, or when it asks for another size than the pool's.
        """
        if os.getpid() != self._owner:
            raise EnvbuildError(
                "this pool belongs to the process that made it, and cannot be used after a fork",
                hint="make another pool in the child process",
            )
        setup = self._setup.updated(options)
        return Sandbox._adopt(setup, self._home, lambda: self._hand_out(setup))

    def close(self) -> None:
        """End the waiting machines. Sandboxes that were handed out carry on. In a forked child this does nothing."""
        if os.getpid() != self._owner:
            return
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        if self._filler.is_alive():
            self._filler.join()
        while launched := self._take():
            launched.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _hand_out(self, setup: Setup) -> Launched:
        if self._closed:
            raise EnvbuildError("the pool is closed")
        candidate = None
        while _shape(setup) == _shape(self._setup) and (launched := self._take()):
            try:
                candidate = candidate or self._ref.locate(self._home)
                is_current = digest_bytes(read_manifest(candidate.folder)) == launched.admitted.image.digest
                if is_current and launched.machine.running:
                    launched.renew(candidate, setup, self._home)
                    launched.machine.resume()
                    return launched
            except BaseException:
                launched.close()
                raise
            launched.close()
        return Launched.start(self._ref, setup, self._home, new_sandbox_id())

    def _take(self) -> Launched | None:
        with self._changed:
            self._stalled = False
            self._changed.notify_all()
            return self._ready.popleft() if self._ready else None

    def _prepare(self) -> Launched:
        launched = Launched.start(self._ref, self._setup, self._home, new_sandbox_id())
        try:
            launched.machine.warm()
            launched.machine.pause()
        except BaseException:
            launched.close()
            raise
        return launched

    def _refill(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed or (len(self._ready) < self.size and not self._stalled))
                self._changed.wait_for(lambda: self._closed or not self._ready, _REFILL_DELAY_SECONDS)
                if self._closed:
                    return
            try:
                self._ready.append(self._prepare())
            except (EnvbuildError, OSError) as error:
                progress.warn(f"the pool is not refilled until its next use: {error}")
                self._stalled = True


def _shape(setup: Setup) -> tuple[object, ...]:
    return setup.cpus, setup.memory, setup.disk, setup.cold
