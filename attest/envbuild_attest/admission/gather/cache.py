"""Remembered results of pure functions of digests. Nothing that depends on the policy or the date may go here."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from envbuild_core import __version__
from envbuild_core.digests import canonical_json, hex_of
from envbuild_core.files import write_atomic
from envbuild_core.home import Home


def cache_folder(home: Home) -> Path:
    return home.cache / "admission"


@dataclass(frozen=True)
class Cache:
    """The results for one image. With `deep`, each is worked out again and replaces what was remembered."""

    home: Home
    image: str
    deep: bool = False

    def get(self, inputs: list[str], compute: Callable[[], bytes]) -> bytes:
        """`compute()`, which must depend only on the image digest, `inputs` and envbuild's version."""
        key = hashlib.sha256(canonical_json([__version__, self.image, *inputs]))
        path = cache_folder(self.home) / hex_of(self.image) / key.hexdigest()

        def seal(value: bytes) -> bytes:
            return hashlib.sha256(key.digest() + value).digest()

        if not self.deep:
            with suppress(OSError):
                stored = path.read_bytes()
                if stored[:32] == seal(stored[32:]):
                    return stored[32:]
        value = compute()
        with suppress(OSError):
            write_atomic(path, seal(value) + value)
        return value
