"""The agent's main program. It runs as root, as process 1 of the guest, and carries out the host's calls.

The agent has no policy of its own. Limits, kernel settings and the seccomp filter all come from the host, so a newer
envbuild can tighten them for an old image.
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
from .channel import HostChannel
from .commands import SpawnedCommand
from .streams import PIPE_BYTES, DescriptorStream, StreamFromHost, StreamToHost

_CHANNEL_FD = 3  # Whatever starts the agent opens the channel to the host on this descriptor.
_OPEN_FILES = 65536
_RNDADDENTROPY, _RNDRESEEDCRNG = 0x40085203, 0x5207  # Requests for `ioctl`, from <linux/random.h>.


class Agent:
    """The calls of the protocol, and the commands, streams and listening sockets that they have opened.

    Each `op_` method is a call that `wire.py` specifies. `number` is the call's number, and the other parameters are
    its arguments, so their names are part of the protocol. Each method sends its own reply, at once or when its work is
    done. The agent has one thread, so none of them may block.
    """

    def __init__(self, channel: HostChannel) -> None:
        self.channel = channel
        self.streams: dict[int, DescriptorStream] = {}
        self.commands: dict[int, SpawnedCommand] = {}
        self.listeners: dict[int, socket.socket] = {}
        self._random = os.open("/dev/urandom", os.O_WRONLY)
        # SIGCHLD wakes the event loop through this pipe. Python writes to it only for a signal that has a handler.
        self._sigchld_pipe, wakeup_fd = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup_fd, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        channel.watch(self._sigchld_pipe, select.EPOLLIN, self._reap)
        channel.watch(channel.fd, select.EPOLLIN, self._receive)

    def op_write(self, number: int, files: list[list[str]]) -> None:
        """Write each text to its path, in order. This is how the host sets limits and kernel settings."""
        for path, text in files:
            commands.write(path, text)
        self.channel.reply(number)

    def op_confine(self, number: int, program: str) -> None:
        """Apply the seccomp filter `program`, given in hex, to the agent and to every later command."""
        privileges.confine(bytes.fromhex(program))
        self.channel.reply(number)

    def op_wake(self, number: int, nanoseconds: int, entropy: str) -> None:
        """Set the clock and reseed the kernel's random numbers, after a boot, a restore or a pause."""
        time.clock_settime_ns(time.CLOCK_REALTIME, nanoseconds)
        seed = bytes.fromhex(entropy)
        fcntl.ioctl(self._random, _RNDADDENTROPY, struct.pack("ii", len(seed) * 8, len(seed)) + seed)
        fcntl.ioctl(self._random, _RNDRESEEDCRNG)
        self.channel.reply(number)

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
        """Start a command and open its streams. `_reap` sends the reply when the command exits."""
        command = self.commands[number] = SpawnedCommand(number, argv, env, cwd, user, terminal, inspect)
        with suppress(OSError):
            for fd in command.agent_fds[:2]:
                fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        finish = _type_eof if terminal else None
        StreamFromHost(self.channel, self.streams, streams[0], command.agent_fds[0], window, finish)
        for stream, fd in zip(streams[1:], command.agent_fds[1:], strict=True):
            StreamToHost(self.channel, self.streams, stream, fd, window)

    def op_signal(self, number: int, command: int, signal: int) -> None:
        """Signal a command's process group, if the command still runs."""
        if command in self.commands:
            self.commands[command].signal(signal)
        self.channel.reply(number)

    def op_kill(self, number: int, command: int | None) -> None:
        """Kill one command, or all of them, with their descendants. The reply is sent when they are gone."""
        victims = [each for key, each in self.commands.items() if command in (key, None)]
        for victim in victims:
            victim.kill()
            victim.kill_calls.append(number)
        if not victims:
            self.channel.reply(number)
        self._forget_finished()

    def op_resize(self, number: int, stream: int, size: list[int]) -> None:
        """Set the rows and columns of the terminal that `stream` belongs to."""
        if stream in self.streams:
            commands.resize(self.streams[stream].fd, size)
        self.channel.reply(number)

    def op_release(self, number: int, streams: list[int]) -> None:
        """End each of `streams` that is still open."""
        for stream in streams:
            if stream in self.streams:
                self.streams[stream].release()
        self.channel.reply(number)

    def op_listen(self, number: int, port: int) -> None:
        """Listen on a loopback port. Connections wait in its backlog until the host calls `accept`."""
        self.listeners[port] = socket.create_server(("127.0.0.1", port), backlog=socket.SOMAXCONN)
        self.listeners[port].setblocking(False)
        self.channel.reply(number)

    def op_accept(self, number: int, port: int, streams: list[int], window: int) -> None:
        """When the next connection to `port` arrives, reply and open a stream in each direction."""
        listener = self.listeners[port]

        def ready() -> None:
            try:
                with listener.accept()[0] as connection:
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    # Each stream closes its own descriptor, so the connection needs two.
                    write_fd, read_fd = os.dup(connection.fileno()), connection.detach()
            except OSError:
                return
            self.channel.unwatch(listener.fileno())
            self.channel.reply(number)
            StreamFromHost(self.channel, self.streams, streams[0], write_fd, window, _shut_down)
            StreamToHost(self.channel, self.streams, streams[1], read_fd, window)

        self.channel.watch(listener.fileno(), select.EPOLLIN, ready)

    def _receive(self) -> None:
        for kind, number, payload in self.channel.receive():
            if kind == wire.CALL:
                self._call(number, payload)
            elif stream := self.streams.get(number):
                stream.handle(kind, payload)

    def _call(self, number: int, payload: memoryview) -> None:
        """Run the method that a call names, and turn any exception into a reply with an `error`."""
        try:
            arguments = json.loads(str(payload, "utf-8"))
            getattr(self, "op_" + arguments.pop("op"))(number, **arguments)
        except Exception as error:
            self.channel.reply(number, error=str(error)[:500])

    def _reap(self) -> None:
        """Collect every child that has exited, orphans included, and report the status of each command among them."""
        with suppress(BlockingIOError):
            os.read(self._sigchld_pipe, 4096)
        with suppress(ChildProcessError):
            while True:
                pid, wait_status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    break
                for number, command in self.commands.items():
                    if command.running and command.pid == pid:
                        command.running = False
                        status = os.waitstatus_to_exitcode(wait_status)
                        self.channel.reply(number, status=status if status >= 0 else 128 - status)
        self._forget_finished()

    def _forget_finished(self) -> None:
        """Forget the commands that have no process left, and reply to each `kill` that waits for no other command."""
        finished = [number for number, command in self.commands.items() if command.remove_cgroup()]
        for number in finished:
            for kill in self.commands.pop(number).kill_calls:
                if not any(kill in other.kill_calls for other in self.commands.values()):
                    self.channel.reply(kill)


def _type_eof(fd: int) -> None:
    """Type Ctrl-D on a terminal."""
    os.write(fd, b"\x04")


def _shut_down(fd: int) -> None:
    """Shut down the sending direction of a socket, and leave its descriptor open."""
    connection = socket.socket(fileno=fd)
    try:
        connection.shutdown(socket.SHUT_WR)
    finally:
        connection.detach()


def main() -> None:
    """Set up the process, greet the host, and serve its calls until it closes the channel."""
    # Python changes the handling of these signals, and commands would inherit that. The defaults are safe for the
    # agent, because the kernel gives process 1 no signal that it has no handler for.
    for number in (signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_NOFILE, (_OPEN_FILES, _OPEN_FILES))
    os.umask(0o022)
    os.setgroups([])
    os.mkdir(commands.CGROUP_ROOT)
    channel = HostChannel(_CHANNEL_FD)
    Agent(channel)
    with open("/proc/meminfo") as file:
        available = next(int(line.split()[1]) << 10 for line in file if line.startswith("MemAvailable:"))
    channel.reply(wire.GREETING, protocol=wire.VERSION, memory=available)
    channel.run()
