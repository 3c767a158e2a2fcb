"""Reads the server name (SNI) out of a TLS ClientHello. RFC 8446 and RFC 6066 give the layout."""

from collections.abc import Callable

from envbuild_core import limits
from envbuild_runtime.egress.rules import EgressDeniedError

HANDSHAKE_RECORD = b"\x16"
"""The type of a record that holds a handshake message, and so the first byte of every TLS connection."""

_RECORD_HEADER_BYTES = 5  # The type, the version in two bytes, and the length in two.
_MESSAGE_HEADER_BYTES = 4  # The type, and the length in three bytes.
_CLIENT_HELLO_MESSAGE = b"\x01"
_SERVER_NAME_EXTENSION = b"\0\0"
_MALFORMED = "the TLS handshake is malformed"


class _TlsFieldReader:
    """Takes fields off the front of a TLS message, and denies the connection if one runs past the end."""

    def __init__(self, data: bytes) -> None:
        self.rest = memoryview(data)

    def take(self, size: int) -> bytes:
        """Return the next `size` bytes."""
        if size > len(self.rest):
            raise EgressDeniedError(_MALFORMED)
        taken, self.rest = self.rest[:size], self.rest[size:]
        return bytes(taken)

    def take_vector(self, length_bytes: int) -> bytes:
        """Return the content of the next field, which starts with its own length in `length_bytes` bytes."""
        return self.take(int.from_bytes(self.take(length_bytes)))


def read_hello(start: bytes, receive: Callable[[], bytes]) -> tuple[str | None, bytes]:
    """Read a ClientHello. Return its server name, or None if it has none, and every byte that was read.

    `start` is what has already arrived, and `receive` returns more. The hello may be split over any number of records.
    """
    data, message, position = bytearray(start), bytearray(), 0

    def read_to(end: int) -> None:
        while len(data) < end:
            if end > limits.MAX_CLIENT_HELLO_BYTES or not (more := receive()):
                raise EgressDeniedError(_MALFORMED)
            data.extend(more)

    while not _is_complete(message):
        body_start = position + _RECORD_HEADER_BYTES
        read_to(body_start)
        if data[position] != HANDSHAKE_RECORD[0]:
            raise EgressDeniedError(_MALFORMED)
        body_end = body_start + int.from_bytes(data[body_start - 2 : body_start])
        read_to(body_end)
        message += data[body_start:body_end]
        position = body_end
    return _server_name(_TlsFieldReader(bytes(message))), bytes(data)


def _is_complete(message: bytearray) -> bool:
    """Return whether a handshake message has its header, and as many bytes as the header announces."""
    return len(message) >= _MESSAGE_HEADER_BYTES + int.from_bytes(message[1:_MESSAGE_HEADER_BYTES])


def _server_name(message: _TlsFieldReader) -> str | None:
    if message.take(1) != _CLIENT_HELLO_MESSAGE:
        raise EgressDeniedError(_MALFORMED)
    hello = _TlsFieldReader(message.take_vector(3))
    hello.take(2 + 32)  # The version and the random bytes.
    hello.take_vector(1)  # The session id.
    hello.take_vector(2)  # The cipher suites.
    hello.take_vector(1)  # The compression methods.
    extensions = _TlsFieldReader(hello.take_vector(2) if hello.rest else b"")
    names = []
    while extensions.rest:
        kind, body = extensions.take(2), extensions.take_vector(2)
        if kind != _SERVER_NAME_EXTENSION:
            continue
        entries = _TlsFieldReader(_TlsFieldReader(body).take_vector(2))
        while entries.rest:
            entries.take(1)  # The type of the name.
            names.append(entries.take_vector(2).decode("ascii", "replace"))
    if len(names) > 1:
        raise EgressDeniedError("the TLS handshake has more than one server name")
    return names[0] if names else None
