"""Reading the JSON records that the build leaves in an image, for facts that no package database holds."""

from typing import Any

from envbuild_attest.scan.index import TreeIndex
from envbuild_core.errors import MalformedError, check_format
from envbuild_core.guest_layout import ENVBUILD_FILES
from envbuild_core.parsing.documents import parse_object

FORMAT = 1


def record_path(name: str) -> str:
    """Return the path in the image of the record called `name`."""
    return f"{ENVBUILD_FILES}/meta/{name}.json"


def read_record(index: TreeIndex, name: str) -> dict[str, Any]:
    """Return the record called `name`, or an empty one if the tree does not have it."""
    path = record_path(name)
    if not (text := index.text(path)):
        return {}
    record = parse_object(text.encode(errors="surrogateescape"), path)
    check_format(path, record.get("format"), FORMAT)
    return record


def objects(record: dict[str, Any], key: str) -> list[dict[str, Any]]:
    """Return the list of objects at `key` of a record. The key may be absent, but any other value is malformed."""
    values = record.get(key, [])
    if not isinstance(values, list) or not all(isinstance(value, dict) for value in values):
        raise MalformedError(f"a record in {ENVBUILD_FILES}/meta has no valid `{key}`")
    return values


def as_list(value: object) -> list[object]:
    """Return `value` if it is a list, and else a list that holds it."""
    return value if isinstance(value, list) else [value]
