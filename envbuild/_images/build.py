"""Building an image. The builder may not import the runtime, so this module hands it the runtime's guest files."""

import json
import os
from contextlib import suppress
from pathlib import Path

from envbuild_attest.admission.gather.cache import ResultCache
from envbuild_attest.scan.inventory import cache_key
from envbuild_builder.build.image import BuiltImage, build_image
from envbuild_builder.specfile.loading import find_spec, load_spec
from envbuild_core import progress
from envbuild_core.digests import is_digest
from envbuild_core.errors import InputError, MalformedError
from envbuild_core.home import Home
from envbuild_core.image.store import Store
from envbuild_runtime import GUEST


def build(
    spec: str | os.PathLike[str] | None = None,
    *,
    check: bool = False,
    expect: str | None = None,
    trust_cache: bool = True,
) -> BuiltImage:
    """Build the image of a locked spec, by default `./envbuild.toml`, and put it in the store under the spec's name.

    With `check`, the image is built a second time from the downloads, and the two results must be identical. `expect`
    is a digest that the image must have. If `trust_cache` is false, nothing from a Nix binary cache or a remote builder
    is used.
    """
    if expect is not None and not is_digest(expect):
        raise InputError(f"{expect!r} is not a digest", hint="write sha256: and 64 hex digits")
    loaded = load_spec(find_spec(spec))
    home = Home.current()
    built = build_image(loaded, GUEST, home, check=check, expect=expect, trust_cache=trust_cache)
    _warn_of_overlaps(built.digest, home)
    return built


def _warn_of_overlaps(digest: str, home: Home) -> None:
    """Warn if packages have overwritten one another's files. The answer is cached for builds that change nothing."""

    def find() -> bytes:
        from envbuild_attest.scan.overlaps import image_overlaps, overlap_warnings

        with Store(home).open(digest) as image:
            return json.dumps(overlap_warnings(image_overlaps(image))).encode()

    # A root that the scanner refuses was still built. Signing it gives that error.
    with suppress(MalformedError):
        for warning in json.loads(ResultCache(home, digest).get(["overlaps", cache_key()], find)):
            progress.warn(warning)


def export_sources(digest: str, target: Path) -> None:
    """Write the spec, the lock, the local files and the downloads of an image built here to the new folder `target`."""
    from envbuild_builder.build.export import write_sources

    write_sources(digest, target, GUEST, Home.current())
