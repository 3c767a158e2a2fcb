"""Strict reading of untrusted JSON. Anything that two parsers could read differently is refused as malformed."""

import json
from typing import Any, TypeVar

from envbuild_core.errors import MalformedError

T = TypeVar("T")


def parse_object(data: bytes, what: str) -> dict[str, Any]:
    """Parse `data` as a JSON object. `what` names the document in errors.

    Repeated keys, `NaN`, `Infinity` and any encoding other than UTF-8 raise `MalformedError`.
    """
    try:
        value = json.loads(data.decode(), object_pairs_hook=_refuse_repeated_keys, parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        raise MalformedError(f"{what} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise MalformedError(f"{what} is not a JSON object")
    return value


def member(parent: object, key: str, kind: type[T], what: str) -> T:
    """Return `parent[key]`, or raise `MalformedError` unless it exists and is exactly of type `kind`.

    A boolean therefore does not count as an integer. `what` names the document in the error.
    """
    value = parent.get(key) if isinstance(parent, dict) else None
    if type(value) is not kind:
        raise MalformedError(f"{what} has no valid `{key}`")
    return value


def _refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) != len(pairs):
        raise ValueError("a key is repeated")
    return value


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")
