"""The errors that a registry's unexpected answers become, with the registry's own explanation in them."""

import json
from contextlib import suppress
from typing import Any

from envbuild_core.errors import NetworkError

_SHOWN_ERRORS = 3
_SHOWN_CHARACTERS = 300


class TransientError(NetworkError):
    """A failure that may not happen again, so the request is worth retrying.

    `pause` is the number of seconds that the registry asked the client to wait.
    """

    def __init__(self, message: str, pause: int = 0) -> None:
        super().__init__(message, hint="check the network and the registry, and run this again")
        self.pause = pause


class RequestRefusedError(NetworkError):
    """An answer that repeating the same request would not change. `status` is its HTTP status."""

    def __init__(self, message: str, status: int = 0, *, hint: str | None = None) -> None:
        super().__init__(message, hint=hint)
        self.status = status


def explanation(body: bytes, content_type: str) -> str:
    """Return what the body of an error response says, on one line, or an empty string if it is a web page or empty.

    In the standard form, `message` is often a fixed phrase, and the limit or quota that was met is only in `detail`.
    """
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return "; ".join(filter(None, map(_describe, json.loads(body)["errors"][:_SHOWN_ERRORS])))
    if content_type.startswith(("text/plain", "application/json")):
        return _one_line(body.decode(errors="replace"))
    return ""


def _describe(error: dict[str, Any]) -> str:
    message = _one_line(error.get("message") or error.get("code") or "")
    detail = _one_line(error.get("detail") or "")
    if message and detail and detail != message:
        return f"{message} ({detail})"
    return message or detail


def _one_line(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    return " ".join(text.split())[:_SHOWN_CHARACTERS]
