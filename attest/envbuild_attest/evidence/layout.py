"""Verifying the in-toto layout that comes with a signer's bundles.

in-toto describes a supply chain as steps. A link records the digests of one step's inputs (materials) and outputs
(products), and the layout has the rules that chain the links together. envbuild's steps are lock, build and scan, and
they lead from the spec to the exported files.

These files exist for people who use in-toto's own tools. They are not separate evidence: they are trusted only because
the signed provenance holds the digest of each. `envbuild_attest.signing.layout` makes them, and shares the names and
encodings in this module.
"""

from collections.abc import Mapping
from typing import Any

from cryptography.hazmat.primitives.serialization import load_pem_public_key
from in_toto import verifylib
from in_toto.models.link import FILENAME_FORMAT
from in_toto.models.metadata import Metablock
from securesystemslib.signer import SSlibKey

from envbuild_attest.evidence.bundles import read_bundle
from envbuild_attest.evidence.statements import read_statement, sbom_copy
from envbuild_core.digests import digest_bytes, hex_of
from envbuild_core.errors import DigestMismatchError, EnvbuildError, MalformedError
from envbuild_core.image.attestations import IN_TOTO, SBOM_BUNDLE, SBOM_COPY, Attestation
from envbuild_core.image.folder import IMAGE_FILES, Image
from envbuild_core.image.manifest import CONFIG, MANIFEST, Manifest
from envbuild_core.parsing.documents import member, parse_object

LAYOUT = f"{IN_TOTO}/root.layout"
LAYOUT_KEY = f"{IN_TOTO}/layout.pub"

EXPORTED_FILES = (*IMAGE_FILES, SBOM_COPY)
"""The files of an export whose digests the links record."""


def layout_files(attestation: Attestation, provenance: Mapping[str, Any]) -> dict[str, bytes]:
    """Return the in-toto files that a provenance predicate lists, by their paths within the signer's folder.

    Raises `DigestMismatchError` if one is missing, or differs from its digest in the provenance.
    """
    files = {}
    for byproduct in _byproducts(provenance):
        name = byproduct.get("name")
        if not isinstance(name, str) or not name.startswith(f"{IN_TOTO}/"):
            continue
        expected = member(byproduct.get("digest"), "sha256", str, "the provenance")
        if name not in attestation.files:
            raise DigestMismatchError(f"{name}, which the provenance lists, is missing")
        if hex_of(digest_bytes(attestation.files[name])) != expected:
            raise DigestMismatchError(f"{name} differs from its digest in the provenance")
        files[name] = attestation.files[name]
    return files


def check_layout(attestation: Attestation, provenance: Mapping[str, Any], image: Image) -> bool:
    """Verify a signer's layout and links against `image`, without running any command that the layout names.

    The caller must already have verified the attestation's bundles, and `provenance` is the predicate of one of them.
    Returns True if the layout verifies, and False if the provenance lists no layout. Raises an `EvidenceError`
    otherwise.
    """
    files = layout_files(attestation, provenance)
    if not files:
        return False
    sbom = read_statement(read_bundle(attestation.files[SBOM_BUNDLE]).payload).predicate
    try:
        _verify_layout(files, exported_artifacts(image.manifest, sbom))
    except EnvbuildError:
        raise
    except Exception as error:  # in-toto's errors for a bad document have no common base class.
        reason = str(error).partition("\n")[0][:300]
        raise MalformedError(f"the in-toto layout does not verify: {type(error).__name__}: {reason}") from None
    return True


def exported_artifacts(manifest: Manifest, sbom: Mapping[str, Any]) -> dict[str, dict[str, str]]:
    """Return the digest of each of an image's `EXPORTED_FILES`, in the form that a link records."""
    layers = {name: layer.digest for name, layer in manifest.layers.items()}
    others = {CONFIG: manifest.config.digest, MANIFEST: manifest.digest, SBOM_COPY: digest_bytes(sbom_copy(sbom))}
    return in_toto_artifacts(layers | others)


def in_toto_artifacts(digests: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """Convert a mapping of file names to digests into the form of a link's materials or products."""
    return {name: {"sha256": hex_of(digest)} for name, digest in digests.items()}


def in_toto_key(key: SSlibKey) -> dict[str, Any]:
    """Return a public key as in-toto takes it: a dictionary that includes the key id."""
    return {**key.to_dict(), "keyid": key.keyid}


def link_path(step: str, keyid: str) -> str:
    """Return the path, within a signer's folder, at which in-toto looks for this key's link for a step."""
    return f"{IN_TOTO}/{FILENAME_FORMAT.format(step_name=step, keyid=keyid)}"


def _byproducts(provenance: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the entries of `runDetails.byproducts`. Another tool's provenance may have none, or any other shape."""
    details = provenance.get("runDetails")
    if not isinstance(details, dict):
        return []
    byproducts = details.get("byproducts")
    if not isinstance(byproducts, list):
        return []
    return [byproduct for byproduct in byproducts if isinstance(byproduct, dict)]


def _verify_layout(files: Mapping[str, bytes], exported: dict[str, dict[str, str]]) -> None:
    """Follow the stages of in-toto's own verification, but on files in memory and without the inspections."""

    def load(name: str) -> Metablock:
        return Metablock.from_dict(parse_object(files[name], name))

    key = in_toto_key(SSlibKey.from_crypto(load_pem_public_key(files[LAYOUT_KEY])))
    signed_layout = load(LAYOUT)
    verifylib.verify_metadata_signatures(signed_layout, {key["keyid"]: key})
    layout = signed_layout.get_payload()
    verifylib.verify_layout_expiration(layout)

    # Until `reduce_chain_links`, in-toto holds the links by step name and then by key id.
    signed_links = {
        step.name: {keyid: load(link_path(step.name, keyid)) for keyid in step.pubkeys} for step in layout.steps
    }
    verified_links = verifylib.verify_link_signature_thresholds(layout, signed_links)
    link_payloads = {
        step: {keyid: block.get_payload() for keyid, block in blocks.items()} for step, blocks in verified_links.items()
    }
    verifylib.verify_threshold_constraints(layout, link_payloads)
    links = verifylib.reduce_chain_links(link_payloads)
    verifylib.verify_all_item_rules(layout.steps, links)

    # The inspections would run commands to compare the steps' products with the exported files. Compare them here.
    products = {name: digest for link in links.values() for name, digest in link.products.items()}
    differing = [name for name in EXPORTED_FILES if products.get(name) != exported[name]]
    if differing:
        raise DigestMismatchError(f"the in-toto links do not describe this image's {', '.join(differing)}")
