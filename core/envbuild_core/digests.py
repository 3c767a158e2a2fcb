"""SHA-256 digests in the form `sha256:<hex>`, and canonical JSON for documents that are hashed."""

import hashlib
import json
import re
from pathlib import Path
from typing import TypeGuard

_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")


def is_digest(value: object) -> TypeGuard[str]:
    """Return whether `value` is `sha256:` followed by 64 lower-case hex digits."""
    return isinstance(value, str) and _DIGEST.fullmatch(value) is not None


def hex_of(digest: str) -> str:
    """Return `digest` without its `sha256:` prefix."""
    return digest.removeprefix("sha256:")


def short(digest: str) -> str:
    """Return `digest` cut to 12 hex digits, for messages."""
    return digest[: len("sha256:") + 12]


def digest_bytes(data: bytes) -> str:
    """Return the SHA-256 of `data`, as `sha256:<hex>`."""
    return "sha256:" + hashlib.sha256(data).hexdigest()


def digest_file(path: Path) -> str:
    """Return the SHA-256 of a file's content, as `sha256:<hex>`, without reading it all into memory."""
    with path.open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()


def canonical_json(value: object) -> bytes:
    """Return `value` as JSON that always has the same bytes: sorted keys, no spaces and only ASCII."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()
