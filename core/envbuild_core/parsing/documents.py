"""Strict reading of untrusted JSON. Anything that two parsers could read differently is malformed."""

import json
from typing import Any, TypeVar

from envbuild_core.errors import MalformedError

T = TypeVar("T")


def parse_object(data: bytes, what: str) -> dict[str, Any]:
    try:
        value = json.loads(data.decode(), object_pairs_hook=_unique, parse_constant=_no_constant)
    except (ValueError, RecursionError) as error:
        raise MalformedError(f"{what} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise MalformedError(f"{what} is not a JSON object")
    return value


def member(parent: object, key: str, kind: type[T], what: str) -> T:
    """`parent[key]`, which must be exactly of type `kind`."""
    value = parent.get(key) if isinstance(parent, dict) else None
    if type(value) is not kind:
        raise MalformedError(f"{what} has no valid `{key}`")
    return value


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) != len(pairs):
        raise ValueError("a key is repeated")
    return value


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")
