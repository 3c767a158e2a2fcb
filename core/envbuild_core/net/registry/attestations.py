"""Attestations in a registry, stored as referrers of their image.

Each signer's folder is one referrer that holds all its files, so that it arrives whole or not at all. Each Sigstore
bundle also gets a referrer of its own, which shares the same blob and has the form that cosign looks for.
"""

import io
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from envbuild_core import limits, progress
from envbuild_core.digests import canonical_json, digest_bytes, is_digest
from envbuild_core.errors import MalformedError, NetworkError
from envbuild_core.image.attestations import PROVENANCE_BUNDLE, SBOM_BUNDLE, Attestation
from envbuild_core.image.manifest import MANIFEST_TYPE, TITLE, Descriptor, Manifest
from envbuild_core.net.registry.referrers import EMPTY_TYPE, Entry, add_referrers, annotation, list_referrers
from envbuild_core.net.registry.repository import RegistryRepository
from envbuild_core.parsing.documents import member, parse_object

ATTESTATION_TYPE = "application/vnd.envbuild.attestation.v1"

_BUNDLE_TYPE = "application/vnd.dev.sigstore.bundle.v0.3+json"
_PREDICATES = {PROVENANCE_BUNDLE: "https://slsa.dev/provenance/v1", SBOM_BUNDLE: "https://cyclonedx.org/bom"}
_FILE_TYPE = "application/vnd.envbuild.in-toto.v1"
_EMPTY = b"{}"
_EMPTY_CONFIG = Descriptor(EMPTY_TYPE, digest_bytes(_EMPTY), len(_EMPTY))

# The annotations on a referrer: the signer's folder name, its `content_digest`, when it was pushed and, only on the
# referrers for cosign, the bundle's predicate type.
_FOLDER = "dev.envbuild.signer"
_CONTENT = "dev.envbuild.attestation"
_CREATED = "org.opencontainers.image.created"
_PREDICATE = "dev.sigstore.bundle.predicateType"

_WHAT = "an attestation's manifest"


def content_digest(attestation: Attestation) -> str:
    """Return a digest of an attestation's files, which identifies it whatever its folder is called."""
    return digest_bytes(canonical_json({name: digest_bytes(data) for name, data in attestation.files.items()}))


def push_attestations(repository: RegistryRepository, image: Manifest, attestations: Sequence[Attestation]) -> int:
    """Upload the attestations that the repository lacks, and return how many there were.

    They are then looked up as a pull would look them up. If one cannot be found, this raises `NetworkError`.
    """
    current = _offered(repository, image.digest)
    new = [each for each in attestations if each.files and content_digest(each) not in current.values()]
    if not new:
        return 0
    manifests = []
    for attestation in new:
        repository.upload("an empty config", _EMPTY_CONFIG, io.BytesIO(_EMPTY))
        for name, data in attestation.files.items():
            repository.upload(name, _describe(name, data), io.BytesIO(data))
        manifests += _manifests(image, attestation)
    folders = {attestation.folder for attestation in new}
    add_referrers(repository, image.digest, manifests, lambda entry: annotation(entry, _FOLDER) in folders)
    offered = _offered(repository, image.digest)
    for attestation in new:
        if attestation.folder not in offered or offered[attestation.folder] == current.get(attestation.folder):
            raise _not_offered(repository, attestation.folder, is_hidden=attestation.folder in offered)
    return len(new)


def pull_attestations(repository: RegistryRepository, digest: str, held: Sequence[Attestation]) -> list[Attestation]:
    """Download each signer's latest attestation of the image `digest`.

    One that is already in `held` is not downloaded again. A malformed one is skipped with a warning.
    """
    entries = _newest(list_referrers(repository, digest, ATTESTATION_TYPE))
    if len(entries) > limits.MAX_SIGNERS:
        raise MalformedError(f"{repository.reference} is over the limit of {limits.MAX_SIGNERS} signers")
    known = {content_digest(attestation): attestation for attestation in held}
    attestations: list[Attestation] = []
    budget = limits.MAX_ATTESTATION_BYTES
    for entry in entries:
        try:
            attestation = known.get(annotation(entry, _CONTENT)) or _download(repository, entry, budget)
        except MalformedError as error:
            progress.warn(f"passed over an attestation in {repository.reference.origin}: {error.message}")
            continue
        budget -= sum(map(len, attestation.files.values()))
        attestations.append(attestation)
    return attestations


def _offered(repository: RegistryRepository, digest: str) -> dict[str, str]:
    """Return the content digest of the attestation that a pull would get now, for each signer's folder.

    An entry counts only if its manifest is still there. A registry's clean-up of untagged manifests leaves the entry.
    """
    offered = {}
    for entry in _newest(list_referrers(repository, digest, ATTESTATION_TYPE)):
        if is_digest(manifest := str(entry.get("digest"))) and repository.get_manifest(manifest):
            offered[annotation(entry, _FOLDER)] = annotation(entry, _CONTENT)
    return offered


def _not_offered(repository: RegistryRepository, folder: str, *, is_hidden: bool) -> NetworkError:
    """Return the error for an attestation that was accepted, but is lost or is hidden by the signer's previous one."""
    problem = f"{repository.reference.registry} accepted the signatures of {folder}, but a pull would not get them"
    if is_hidden:
        return NetworkError(
            f"{problem}, because that signer's previous ones are dated later",
            hint="no tag was moved; check the clocks of the machines that push",
        )
    return NetworkError(problem, hint="no tag was moved; use a registry that keeps OCI artifacts, or `envbuild export`")


def _newest(entries: Sequence[Entry]) -> list[Entry]:
    """Return the most recently pushed referrer of each signer's folder, leaving out those made for cosign.

    Only the last push counts, so that signing an unchanged image every night does not pile up attestations.
    """
    ours = [entry for entry in entries if annotation(entry, _FOLDER) and not annotation(entry, _PREDICATE)]
    by_age = sorted(ours, key=lambda entry: annotation(entry, _CREATED))
    return list({annotation(entry, _FOLDER): entry for entry in by_age}.values())


def _download(repository: RegistryRepository, entry: Entry, budget: int) -> Attestation:
    """Download the attestation that `entry` lists, if its files total at most `budget` bytes."""
    raw = repository.get_manifest(Descriptor.parse(entry, "its entry").digest)
    if raw is None:
        raise MalformedError("its manifest has been deleted")
    document = parse_object(raw, _WHAT)
    if document.get("artifactType") != ATTESTATION_TYPE:
        raise MalformedError("it is of a type that this envbuild does not know")
    layers = member(document, "layers", list, _WHAT)
    blobs = {member(member(each, "annotations", dict, _WHAT), TITLE, str, _WHAT): each for each in layers}
    descriptors = {name: Descriptor.parse(layer, _WHAT) for name, layer in blobs.items()}
    if not 0 < len(blobs) <= limits.MAX_ATTESTATION_FILES or sum(d.size for d in descriptors.values()) > budget:
        raise MalformedError("it is empty, or over the limit on the number or size of files")
    folder = annotation(entry, _FOLDER)
    Attestation(folder, dict.fromkeys(blobs, b""))  # This refuses an unsafe name before anything is downloaded.
    return Attestation(folder, {name: repository.read_blob(name, blob) for name, blob in descriptors.items()})


def _manifests(image: Manifest, attestation: Attestation) -> list[dict[str, Any]]:
    """Return an attestation's referrers: one for each bundle, for cosign, and last the one with all its files."""
    created = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    common = {_CREATED: created, _FOLDER: attestation.folder, _CONTENT: content_digest(attestation)}

    def manifest(kind: str, names: Sequence[str], annotations: Mapping[str, str]) -> dict[str, Any]:
        return {
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "artifactType": kind,
            "config": _EMPTY_CONFIG.to_json(),
            "layers": [_describe(n, attestation.files[n]).to_json() | {"annotations": {TITLE: n}} for n in names],
            "subject": Descriptor(MANIFEST_TYPE, image.digest, len(image.raw)).to_json(),
            "annotations": {**common, **annotations},
        }

    bundles = [
        manifest(_BUNDLE_TYPE, [name], {"dev.sigstore.bundle.content": "dsse-envelope", _PREDICATE: predicate})
        for name, predicate in _PREDICATES.items()
        if name in attestation.files
    ]
    return [*bundles, manifest(ATTESTATION_TYPE, sorted(attestation.files), {})]


def _describe(name: str, data: bytes) -> Descriptor:
    return Descriptor(_BUNDLE_TYPE if name in _PREDICATES else _FILE_TYPE, digest_bytes(data), len(data))
