"""A cache of results that depend only on digests: valid signatures, inventories and SBOM comparisons.

Nothing that depends on the policy's rules or on the date may go here, because both are judged again at every start.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from envbuild_core import __version__
from envbuild_core.digests import canonical_json, hex_of
from envbuild_core.files import write_atomic
from envbuild_core.home import Home

_CHECKSUM_BYTES = 32


def cache_folder(home: Home) -> Path:
    """Return the folder of the cache, which holds one folder for each image digest."""
    return home.cache / "admission"


@dataclass(frozen=True)
class ResultCache:
    """The cached results for one image."""

    home: Home
    image: str
    """The image's digest."""
    deep: bool = False
    """Whether to compute every result again, and replace the cached one."""

    def get(self, inputs: list[str], compute: Callable[[], bytes]) -> bytes:
        """Return the cached result for `inputs`, or compute and cache it.

        The result must depend only on the image digest, `inputs` and envbuild's version. Each entry starts with a
        checksum of its key and value, so that a damaged or misplaced one is computed again.
        """
        key = hashlib.sha256(canonical_json([__version__, self.image, *inputs]))
        path = cache_folder(self.home) / hex_of(self.image) / key.hexdigest()

        def checksum(value: bytes) -> bytes:
            return hashlib.sha256(key.digest() + value).digest()

        if not self.deep:
            with suppress(OSError):
                stored = path.read_bytes()
                value = stored[_CHECKSUM_BYTES:]
                if stored[:_CHECKSUM_BYTES] == checksum(value):
                    return value
        value = compute()
        with suppress(OSError):
            write_atomic(path, checksum(value) + value)
        return value
