"""Reads the server name out of a TLS ClientHello."""

from collections.abc import Callable

from envbuild_core import limits
from envbuild_runtime.egress.rules import Denied

HANDSHAKE = b"\x16"

_MALFORMED = "the TLS handshake is malformed"


class _Fields:
    def __init__(self, data: bytes) -> None:
        self.rest = memoryview(data)

    def take(self, size: int) -> bytes:
        if size > len(self.rest):
            raise Denied(_MALFORMED)
        taken, self.rest = self.rest[:size], self.rest[size:]
        return bytes(taken)

    def sized(self, length_bytes: int) -> bytes:
        return self.take(int.from_bytes(self.take(length_bytes)))


def read_hello(start: bytes, receive: Callable[[], bytes]) -> tuple[str | None, bytes]:
    """The server name, if there is one, and all that was read. The hello may be split over any number of records."""
    data, message, at = bytearray(start), bytearray(), 0

    def read_to(end: int) -> None:
        while len(data) < end:
            if end > limits.MAX_CLIENT_HELLO_BYTES or not (more := receive()):
                raise Denied(_MALFORMED)
            data.extend(more)

    while len(message) < 4 or len(message) < 4 + int.from_bytes(message[1:4]):
        read_to(at + 5)
        if data[at] != HANDSHAKE[0]:
            raise Denied(_MALFORMED)
        end = at + 5 + int.from_bytes(data[at + 3 : at + 5])
        read_to(end)
        message += data[at + 5 : end]
        at = end
    return _server_name(_Fields(bytes(message))), bytes(data)


def _server_name(message: _Fields) -> str | None:
    if message.take(1) != b"\x01":
        raise Denied(_MALFORMED)
    hello = _Fields(message.sized(3))
    hello.take(2 + 32)  # version and random
    for length_bytes in (1, 2, 1):  # session id, cipher suites, compression methods
        hello.sized(length_bytes)
    extensions, names = _Fields(hello.sized(2) if hello.rest else b""), []
    while extensions.rest:
        kind, body = extensions.take(2), extensions.sized(2)
        listed = _Fields(_Fields(body).sized(2) if kind == b"\0\0" else b"")
        while listed.rest:
            listed.take(1)
            names.append(listed.sized(2).decode("ascii", "replace"))
    if len(names) > 1:
        raise Denied("the TLS handshake has more than one server name")
    return names[0] if names else None
