"""Joining a guest's command to this process's stdin, stdout, stderr, terminal and signals."""

import os
import select
import signal
import termios
import threading
import tty
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

from envbuild.cli import output
from envbuild_runtime.agent.process import Process, background
from envbuild_runtime.agent.streams import Reader

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_GRACE_SECONDS = 5


def terminal_size() -> tuple[int, int] | None:
    """Rows and columns, when this process has a whole terminal to itself."""
    with suppress(OSError):
        if all(map(os.isatty, (0, 1, 2))) and os.tcgetpgrp(0) == os.getpgrp():
            columns, rows = os.get_terminal_size(1)
            return rows or 24, columns or 80
    return None


def attach(process: Process, *, on_terminal: bool) -> None:
    """Return when the command has ended and all its output is written.

    Ctrl-C, SIGTERM and SIGHUP go to the command. A second one, or some seconds without an end, kills it.
    """
    killer = threading.Timer(_GRACE_SECONDS, process.kill)
    killer.daemon = True

    def stop(number: int) -> None:
        if killer.ident is None:
            killer.start()
            background(lambda: process.send_signal(number))
        else:
            background(process.kill)

    def resize(_: int) -> None:
        if size := terminal_size():
            background(lambda: process.resize(*size))

    with ExitStack() as stack:
        stack.callback(killer.cancel)
        stack.enter_context(handling({**dict.fromkeys(STOP_SIGNALS, stop), signal.SIGWINCH: resize}))
        if on_terminal:
            stack.enter_context(_raw_terminal())
        background(lambda: _copy_in(process))
        for copier in [
            background(lambda: _copy_out(process.stdout, 1)),
            background(lambda: _copy_out(process.stderr, 2)),
        ]:
            while copier.is_alive():
                copier.join(0.2)  # a signal that lands on another thread is handled only when this one wakes
        while process.poll() is None:
            with suppress(TimeoutError):
                process.wait(0.2)


@contextmanager
def handling(handlers: Mapping[signal.Signals, Callable[[int], None]]) -> Iterator[None]:
    """Handle signals during the block, except those that this process was started to ignore."""
    before = {number: signal.getsignal(number) for number in handlers if signal.getsignal(number) != signal.SIG_IGN}
    for number in before:
        signal.signal(number, lambda received, _: handlers[signal.Signals(received)](received))
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class Stopped(KeyboardInterrupt):
    """SIGTERM or SIGHUP has arrived. It unwinds the program as Ctrl-C does, so that the work is saved on the way."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.signal = number


def stopping() -> AbstractContextManager[None]:
    """Turn SIGTERM and SIGHUP into `Stopped` during the block."""

    def stop(number: int) -> None:
        raise Stopped(number)

    return handling(dict.fromkeys((signal.SIGTERM, signal.SIGHUP), stop))


@contextmanager
def finishing(what: str) -> Iterator[None]:
    """Let the block outlast one more signal, since interrupting it would lose the user's work."""
    warned = False

    def interrupt(_: int) -> None:
        nonlocal warned
        if warned:
            raise KeyboardInterrupt
        warned = True
        output.say(f"{what}; press Ctrl-C again to give that up")

    with handling(dict.fromkeys(STOP_SIGNALS, interrupt)):
        yield


@contextmanager
def _raw_terminal() -> Iterator[None]:
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        with suppress(termios.error):  # the terminal may have hung up
            termios.tcsetattr(0, termios.TCSADRAIN, before)


def _copy_in(process: Process) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTIN])  # a background job gets no input, and is not stopped
    with suppress(OSError), process.stdin:
        while select.select([0], [], []) and (data := os.read(0, 1 << 20)):
            process.stdin.write(data)


def _copy_out(reader: Reader, fd: int) -> None:
    """When our own reader goes away, the command gets the broken pipe."""
    with suppress(OSError), reader:
        while data := memoryview(reader.read1()):
            while data:
                try:
                    data = data[os.write(fd, data) :]
                except BlockingIOError:
                    select.select([], [fd], [])
