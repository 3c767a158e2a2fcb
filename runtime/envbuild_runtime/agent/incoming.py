"""The checks on what arrives from the guest, which is untrusted.

`Channel` prints the message of a `MalformedError` after the words "the guest broke the protocol". That is why such
messages, here and in every `FrameReceiver`, call the guest "it".
"""

import re
from typing import Any, Protocol

from envbuild_core import limits
from envbuild_core.errors import MalformedError, check_format
from envbuild_core.text import printable
from envbuild_runtime.guest.root import wire

# What Python says, in the agent, of a call or an argument that the agent does not have.
_UNKNOWN_TO_AGENT = re.compile(r"has no attribute 'op_(\w+)'|op_\w+\(\) got an unexpected keyword argument '(\w+)'")


class FrameReceiver(Protocol):
    """The host's end of a call or a stream. The channel gives it the guest's frames that carry its number."""

    def receive(self, kind: int, payload: bytes) -> bool:
        """Take a frame, and return whether it was the last. Raise `MalformedError` if it breaks the protocol."""

    def wake(self) -> None:
        """Wake the threads that wait on this receiver, so that they notice that the channel has failed."""


def check_header(kind: int, length: int) -> None:
    """Raise `MalformedError` unless a guest may send a frame of this kind with a payload of this length."""
    length_ranges = {
        wire.REPLY: (2, limits.MAX_REPLY_BYTES),
        wire.DATA: (1, wire.MAX_DATA_BYTES),
        wire.CREDIT: (wire.COUNT.size, wire.COUNT.size),
        wire.EOF: (0, 0),
        wire.STOP: (0, 0),
    }
    if kind not in length_ranges:
        raise MalformedError(f"it sent a frame of the unknown kind {kind}")
    shortest, longest = length_ranges[kind]
    if not shortest <= length <= longest:
        raise MalformedError(f"it sent a frame of kind {kind} with the wrong size, {length:,} bytes")


def check_greeting(greeting: dict[str, Any]) -> None:
    """Refuse a guest whose version of the protocol this envbuild does not speak."""
    check_format("the image's guest protocol", greeting.get("protocol"), wire.VERSION)


def explain_error(error: object) -> str:
    """Return the `error` of an agent's reply as text that is safe to print.

    If the error shows that the agent is older than the feature that was asked for, the text says to rebuild the image.
    """
    text = printable(str(error)[:500])
    if unknown := _UNKNOWN_TO_AGENT.search(text):
        feature = unknown[1] or unknown[2]
        return f"the image's guest agent is too old for `{feature}`; rebuild the image with `envbuild sign`"
    return text
