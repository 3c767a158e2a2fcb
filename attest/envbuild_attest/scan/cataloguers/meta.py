"""The records that the build leaves in an image, for what no package database holds."""

from typing import Any

from envbuild_attest.scan.index import TreeIndex
from envbuild_core.errors import MalformedError, check_format
from envbuild_core.parsing.documents import parse_object

RESERVED = "/usr/lib/envbuild"
FORMAT = 1


def record_path(name: str) -> str:
    return f"{RESERVED}/meta/{name}.json"


def read_record(index: TreeIndex, name: str) -> dict[str, Any]:
    """Empty where the tree has no such record."""
    path = record_path(name)
    if not (text := index.text(path)):
        return {}
    record = parse_object(text.encode(errors="surrogateescape"), path)
    check_format(path, record.get("format"), FORMAT)
    return record


def objects(record: dict[str, Any], key: str) -> list[dict[str, Any]]:
    values = record.get(key, [])
    if not isinstance(values, list) or not all(isinstance(value, dict) for value in values):
        raise MalformedError(f"a record in {RESERVED}/meta has no valid `{key}`")
    return values


def as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]
