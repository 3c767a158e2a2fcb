"""SHA-256 digests, written `sha256:<hex>`, and the canonical JSON that they are taken over."""

import hashlib
import json
import re
from pathlib import Path
from typing import TypeGuard

_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")


def is_digest(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and _DIGEST.fullmatch(value) is not None


def hex_of(digest: str) -> str:
    return digest.removeprefix("sha256:")


def short(digest: str) -> str:
    return digest[: len("sha256:") + 12]


def digest_bytes(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()


def canonical_json(value: object) -> bytes:
    """One byte string for each value: sorted keys, no spaces, ASCII only."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()
