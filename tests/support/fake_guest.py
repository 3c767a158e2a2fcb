"""A guest that is only a socket, so that a test can send the host any bytes at all."""

import json
import socket
import threading
from contextlib import suppress

from envbuild_core.errors import EnvbuildError
from envbuild_runtime.agent.channel import Channel
from envbuild_runtime.agent.process import Process
from envbuild_runtime.errors import GuestError
from envbuild_runtime.guest.root import wire

STDIN, STDOUT, STDERR, SPAWN = 1, 2, 3, 4
"""The numbers that the first command on a channel gets."""


def frame(kind, number, payload=b""):
    """Return the bytes of one frame. A payload that is a dict is encoded as JSON."""
    payload = json.dumps(payload).encode() if isinstance(payload, dict) else payload
    return wire.HEADER.pack(kind, number, len(payload)) + payload


class FakeGuest:
    """A real `Channel` whose other end the test holds. It is also the channel's `GuestRunner`."""

    output = ""

    def __init__(self, greets=False):
        host_end, self.socket = socket.socketpair()
        self.socket.settimeout(120)
        self.killed = threading.Event()
        self.channel = Channel(host_end, self, greets=greets)

    def kill(self):
        self.killed.set()

    def failure(self):
        return GuestError("the machine stopped unexpectedly")

    def spawn(self, **options):
        """Have the host start a command, and return its `Process`."""
        return Process(self.channel, ["cat"], env={"A": "b"}, cwd="/", **options)

    def send(self, *frames):
        """Send frames to the host, and return False if it no longer listens."""
        try:
            self.socket.sendall(b"".join(frames))
        except ConnectionError:
            return False
        return True

    def take(self, size):
        """Return the next `size` bytes that the host has sent."""
        data = b""
        while len(data) < size:
            piece = self.socket.recv(size - len(data))
            assert piece, "the host closed the channel"
            data += piece
        return data

    def next_frame(self):
        """Return the kind, the number and the payload of the host's next frame."""
        kind, number, length = wire.HEADER.unpack(self.take(wire.HEADER.size))
        return kind, number, self.take(length)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()
        self.socket.close()


def survive(data):
    """Send `data` to a host that is waiting for a greeting and for a command.

    Every wait must end, with a result or an `EnvbuildError`, and no thread may crash.
    """
    crashes = []
    hook, threading.excepthook = threading.excepthook, crashes.append
    try:
        with FakeGuest(greets=True) as guest:
            process = guest.spawn()
            process.stdin.write(b"12345678")
            guest.send(data)
            guest.socket.shutdown(socket.SHUT_WR)
            assert guest.killed.wait(120)
            with suppress(EnvbuildError):
                guest.channel.greeting(120)
            with suppress(EnvbuildError):
                out, err = process.communicate()
                assert len(out) + len(err) <= 10 * len(data)
                assert 0 <= process.wait() <= 255
            assert guest.channel.failure.message.isprintable()
    finally:
        threading.excepthook = hook
    assert not crashes, crashes[0].exc_value
