"""Uploading and downloading the blobs and manifests of one repository."""

import hashlib
import io
from collections.abc import Mapping
from typing import IO

from envbuild_core import limits, progress
from envbuild_core.digests import digest_bytes, is_digest
from envbuild_core.errors import DigestMismatchError
from envbuild_core.image.manifest import MANIFEST_TYPE, Descriptor
from envbuild_core.net.registry.connection import RegistryConnection
from envbuild_core.net.registry.refusals import TransientError
from envbuild_core.net.registry.upload import BlobUpload
from envbuild_core.parsing.units import format_size

INDEX_TYPE = "application/vnd.oci.image.index.v1+json"

# Docker's types are accepted only so that a container image is reported as one, rather than as missing.
_DOCKER = "application/vnd.docker.distribution.manifest"
_ACCEPT = f"{MANIFEST_TYPE}, {INDEX_TYPE}, {_DOCKER}.v2+json, {_DOCKER}.list.v2+json"
_REPORT_BYTES = 8 * limits.MIB


class RegistryRepository(RegistryConnection):
    """The blobs and manifests in a repository of a registry.

    Every method retries transient failures. Whatever is fetched by digest is checked against that digest before the
    method returns.
    """

    def get_manifest(self, name: str, limit: int = limits.MAX_MANIFEST_BYTES) -> bytes | None:
        """Return the manifest with the tag or digest `name`, or None if there is none."""

        def attempt() -> bytes | None:
            with self.request("GET", f"manifests/{name}", accept=(200, 404), headers={"Accept": _ACCEPT}) as response:
                return None if response.status_code == 404 else self.read(response, limit)

        raw = self.retrying(attempt)
        if raw is not None and is_digest(name) and digest_bytes(raw) != name:
            raise self._corrupt(f"the manifest {name}")
        return raw

    def put_manifest(self, name: str, raw: bytes, media_type: str = MANIFEST_TYPE) -> Mapping[str, str]:
        """Store a manifest under `name`, which is a tag or its digest, and return the response's headers."""

        def attempt() -> Mapping[str, str]:
            headers = {"Content-Type": media_type}
            with self.request("PUT", f"manifests/{name}", accept=(200, 201), headers=headers, body=raw) as response:
                return response.headers

        headers = self.retrying(attempt)
        if headers.get("Docker-Content-Digest", digest_bytes(raw)) != digest_bytes(raw):
            raise DigestMismatchError(f"{self.reference.registry} altered a manifest, which breaks its signatures")
        return headers

    def upload(self, name: str, blob: Descriptor, content: IO[bytes]) -> bool:
        """Upload a blob unless the repository has it, and return whether it was sent. `name` is for messages."""
        return BlobUpload(self, name, blob, content).run()

    def download(self, name: str, blob: Descriptor, target: IO[bytes]) -> None:
        """Stream a blob into the empty file `target`. `name` is for messages.

        An interrupted transfer resumes where it stopped. If this raises, the caller must discard `target`.
        """
        digest = hashlib.sha256()

        def attempt() -> None:
            nonlocal digest
            headers = {"Range": f"bytes={target.tell()}-"} if target.tell() else {}
            with self.request("GET", f"blobs/{blob.digest}", accept=(200, 206), headers=headers) as response:
                if response.status_code == 200:  # This is the whole blob, even if only a range was requested.
                    digest = hashlib.sha256()
                    target.seek(0)
                    target.truncate()
                for chunk in self.chunks(response):
                    if target.tell() + len(chunk) > blob.size:
                        raise self._corrupt(name)
                    digest.update(chunk)
                    target.write(chunk)
                    if target.tell() // _REPORT_BYTES != (target.tell() - len(chunk)) // _REPORT_BYTES:
                        progress.detail(f"{name}, {format_size(target.tell())} of {format_size(blob.size)}")
            if target.tell() < blob.size:
                raise TransientError(f"{self.reference.registry} sent only a part of {name}")

        self.retrying(attempt)
        if f"sha256:{digest.hexdigest()}" != blob.digest:
            raise self._corrupt(name)

    def read_blob(self, name: str, blob: Descriptor) -> bytes:
        """Download a blob into memory. The caller must have checked that its size is acceptable."""
        buffer = io.BytesIO()
        self.download(name, blob, buffer)
        return buffer.getvalue()

    def _corrupt(self, name: str) -> DigestMismatchError:
        return DigestMismatchError(
            f"{name} from {self.reference.origin} does not match its digest",
            hint="nothing was kept; the registry's copy, or a proxy's, is damaged",
        )
