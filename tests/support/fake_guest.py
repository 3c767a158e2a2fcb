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
    payload = json.dumps(payload).encode() if isinstance(payload, dict) else payload
    return wire.HEADER.pack(kind, number, len(payload)) + payload


class FakeGuest:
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
        return Process(self.channel, ["cat"], env={"A": "b"}, cwd="/", **options)

    def send(self, *frames):
        """False once the host no longer listens."""
        try:
            self.socket.sendall(b"".join(frames))
        except ConnectionError:
            return False
        return True

    def take(self, size):
        data = b""
        while len(data) < size:
            piece = self.socket.recv(size - len(data))
            assert piece, "the host closed the channel"
            data += piece
        return data

    def next_frame(self):
        kind, number, length = wire.HEADER.unpack(self.take(wire.HEADER.size))
        return kind, number, self.take(length)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()
        self.socket.close()


def survive(data):
    """Play `data` to a host with a greeting and a command pending. All that it does must end, in no other error."""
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
