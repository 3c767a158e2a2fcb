"""The agent: process 1 of the guest, and the only one that runs as root. It does what the host's calls say.

Limits, kernel settings and the seccomp filter all come from the host, so a newer envbuild can tighten them in an old
image. Each `op_` method is a call. It replies by itself, at once or when its work is done.
"""

import fcntl
import json
import os
import resource
import select
import signal
import socket
import struct
import time
from contextlib import suppress

from . import commands, privileges, wire
from .channel import Port
from .commands import Command
from .streams import LARGEST_PIPE, Sink, Source, Stream

_CHANNEL = 3
_OPEN_FILES = 65536
_RNDADDENTROPY, _RNDRESEEDCRNG = 0x40085203, 0x5207


class Agent:
    def __init__(self, port: Port) -> None:
        self.port = port
        self.streams: dict[int, Stream] = {}
        self.commands: dict[int, Command] = {}
        self.listeners: dict[int, socket.socket] = {}
        self._random = os.open("/dev/urandom", os.O_WRONLY)
        self._deaths, alarm = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        port.watch(self._deaths, select.EPOLLIN, self._reap)
        port.watch(port.fd, select.EPOLLIN, self._receive)

    def op_write(self, number: int, files: list[list[str]]) -> None:
        """Write each text to its path, in order. This is how the host sets limits and kernel settings."""
        for path, text in files:
            commands.write(path, text)
        self.port.reply(number)

    def op_confine(self, number: int, program: str) -> None:
        privileges.confine(bytes.fromhex(program))
        self.port.reply(number)

    def op_wake(self, number: int, nanoseconds: int, entropy: str) -> None:
        """Set the clock and reseed the kernel's random numbers, after a boot, a restore or a pause."""
        time.clock_settime_ns(time.CLOCK_REALTIME, nanoseconds)
        seed = bytes.fromhex(entropy)
        fcntl.ioctl(self._random, _RNDADDENTROPY, struct.pack("ii", len(seed) * 8, len(seed)) + seed)
        fcntl.ioctl(self._random, _RNDRESEEDCRNG)
        self.port.reply(number)

    def op_spawn(
        self,
        number: int,
        argv: list[str],
        env: dict[str, str],
        cwd: str,
        user: int,
        terminal: list[int] | None,
        inspect: bool,
        streams: list[int],
        window: int,
    ) -> None:
        """Start a command on the streams for stdin, stdout and, with no terminal, stderr. The reply is its `status`."""
        command = self.commands[number] = Command(number, argv, env, cwd, user, terminal, inspect)
        with suppress(OSError):
            for fd in command.ends[:2]:
                fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, LARGEST_PIPE)
        Sink(self.port, self.streams, streams[0], command.ends[0], window, _type_eof if terminal else None)
        for stream, fd in zip(streams[1:], command.ends[1:], strict=True):
            Source(self.port, self.streams, stream, fd, window)

    def op_signal(self, number: int, command: int, signal: int) -> None:
        if command in self.commands:
            self.commands[command].signal(signal)
        self.port.reply(number)

    def op_kill(self, number: int, command: int | None) -> None:
        """End a command's whole tree, or every command's. The reply comes when they are gone."""
        victims = [each for key, each in self.commands.items() if command in (key, None)]
        for victim in victims:
            victim.kill()
            victim.kills.append(number)
        if not victims:
            self.port.reply(number)
        self._sweep()

    def op_resize(self, number: int, stream: int, size: list[int]) -> None:
        if stream in self.streams:
            commands.resize(self.streams[stream].fd, size)
        self.port.reply(number)

    def op_release(self, number: int, streams: list[int]) -> None:
        for stream in streams:
            if stream in self.streams:
                self.streams[stream].release()
        self.port.reply(number)

    def op_listen(self, number: int, port: int) -> None:
        self.listeners[port] = socket.create_server(("127.0.0.1", port), backlog=socket.SOMAXCONN)
        self.listeners[port].setblocking(False)
        self.port.reply(number)

    def op_accept(self, number: int, port: int, streams: list[int], window: int) -> None:
        """Wait for the next connection, and join it to the streams that run to it and from it."""
        listener = self.listeners[port]

        def ready() -> None:
            try:
                with listener.accept()[0] as connection:
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    spare, fd = os.dup(connection.fileno()), connection.detach()
            except OSError:
                return
            self.port.unwatch(listener.fileno())
            self.port.reply(number)
            Sink(self.port, self.streams, streams[0], spare, window, _shut_down)
            Source(self.port, self.streams, streams[1], fd, window)

        self.port.watch(listener.fileno(), select.EPOLLIN, ready)

    def _receive(self) -> None:
        for kind, number, payload in self.port.receive():
            if kind == wire.CALL:
                self._call(number, payload)
            elif stream := self.streams.get(number):
                stream.handle(kind, payload)

    def _call(self, number: int, payload: memoryview) -> None:
        """A call that fails opens no stream."""
        try:
            arguments = json.loads(str(payload, "utf-8"))
            getattr(self, "op_" + arguments.pop("op"))(number, **arguments)
        except Exception as error:
            self.port.reply(number, error=str(error)[:500])

    def _reap(self) -> None:
        with suppress(BlockingIOError):
            os.read(self._deaths, 4096)
        with suppress(ChildProcessError):
            while (death := os.waitpid(-1, os.WNOHANG))[0]:
                for number, command in self.commands.items():
                    if command.running and command.pid == death[0]:
                        command.running = False
                        status = os.waitstatus_to_exitcode(death[1])
                        self.port.reply(number, status=status if status >= 0 else 128 - status)
        self._sweep()

    def _sweep(self) -> None:
        for number in [number for number, command in self.commands.items() if command.remove()]:
            for kill in self.commands.pop(number).kills:
                if not any(kill in other.kills for other in self.commands.values()):
                    self.port.reply(kill)


def _type_eof(fd: int) -> None:
    os.write(fd, b"\x04")


def _shut_down(fd: int) -> None:
    connection = socket.socket(fileno=fd)
    try:
        connection.shutdown(socket.SHUT_WR)
    finally:
        connection.detach()


def main() -> None:
    # Commands inherit these. Process 1 is deaf to every signal that it has no handler for.
    for number in (signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_NOFILE, (_OPEN_FILES, _OPEN_FILES))
    os.umask(0o022)
    os.setgroups([])
    os.mkdir(commands.GROUPS)
    port = Port(_CHANNEL)
    Agent(port)
    with open("/proc/meminfo") as file:
        available = next(int(line.split()[1]) << 10 for line in file if line.startswith("MemAvailable:"))
    port.reply(wire.GREETING, protocol=wire.VERSION, memory=available)
    port.run()
