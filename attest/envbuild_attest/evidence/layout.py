"""The in-toto view of a build: a layout whose rules chain the spec to the exported files, and a link for each step.

It is for in-toto's users, and is no separate evidence: the signed provenance holds the digest of each of its files.
"""

import json
from collections.abc import Mapping
from typing import Any

from cryptography.hazmat.primitives.serialization import load_pem_public_key
from in_toto import verifylib
from in_toto.models.layout import Inspection, Layout, Step
from in_toto.models.link import FILENAME_FORMAT, Link
from in_toto.models.metadata import Metablock
from securesystemslib.signer import CryptoSigner, SSlibKey

from envbuild_attest.evidence.bundles import read_bundle
from envbuild_attest.evidence.statements import read_statement, sbom_copy
from envbuild_attest.signing.private_keys import PrivateKey
from envbuild_attest.signing.provenance import BuildRecord, unicode_name
from envbuild_core.digests import digest_bytes, hex_of
from envbuild_core.errors import DigestMismatchError, EnvbuildError, MalformedError
from envbuild_core.image.attestations import IN_TOTO, SBOM_BUNDLE, SBOM_COPY, Attestation
from envbuild_core.image.folder import IMAGE_FILES, Image
from envbuild_core.image.manifest import CONFIG, LOCK, MANIFEST, ROOTFS, Manifest
from envbuild_core.parsing.documents import member, parse_object

LAYOUT = f"{IN_TOTO}/root.layout"
LAYOUT_KEY = f"{IN_TOTO}/layout.pub"

_NEVER = "9999-12-31T00:00:00Z"
_SPEC = "envbuild.toml"
_EXPORTED = (*IMAGE_FILES, SBOM_COPY)
_BUILT = tuple(name for name in IMAGE_FILES if name != LOCK)


def make_layout(build: BuildRecord, manifest: Manifest, sbom: Mapping[str, Any], key: PrivateKey) -> dict[str, bytes]:
    """The files of `in-toto/`, by their paths in a signer's folder."""
    signer = CryptoSigner(key.secret)
    public = _in_toto_key(signer.public_key)
    exported = _exported(manifest, sbom)
    spec = _artifacts({_SPEC: build.spec_digest})
    local = _artifacts({f"local/{unicode_name(path)}": digest for path, digest in build.local_files.items()})
    links = {
        "lock": (spec, {LOCK: exported[LOCK]}),
        "build": (spec | {LOCK: exported[LOCK]} | local, {name: exported[name] for name in _BUILT}),
        "scan": ({name: exported[name] for name in (MANIFEST, ROOTFS)}, {SBOM_COPY: exported[SBOM_COPY]}),
    }
    documents = {LAYOUT: _layout(public)}
    for step, (materials, products) in links.items():
        documents[_link_file(step, public["keyid"])] = Link(name=step, materials=materials, products=products)
    files = {LAYOUT_KEY: key.public.pem}
    for name, document in documents.items():
        block = Metablock(signed=document)
        block.create_signature(signer)
        files[name] = json.dumps(block.to_dict(), indent=1, sort_keys=True).encode() + b"\n"
    return files


def _layout(key: dict[str, Any]) -> Layout:
    def step(name: str, materials: list[list[str]], products: tuple[str, ...]) -> Step:
        created = [[rule, product] for product in products for rule in ("REQUIRE", "CREATE")]
        last = [["DISALLOW", "*"]]
        return Step(
            name=name, pubkeys=[key["keyid"]], expected_materials=materials + last, expected_products=created + last
        )

    def same(name: str, origin: str, side: str = "PRODUCTS") -> list[list[str]]:
        return [["REQUIRE", name], ["MATCH", name, "WITH", side, "FROM", origin], ["DISALLOW", name]]

    origins = dict.fromkeys(_BUILT, "build") | {LOCK: "lock", SBOM_COPY: "scan"}
    return Layout(
        expires=_NEVER,
        readme="envbuild: the spec is locked, the lock is built, and the image is scanned. Verify it in its export.",
        keys={key["keyid"]: key},
        steps=[
            step("lock", [["REQUIRE", _SPEC], ["ALLOW", _SPEC]], (LOCK,)),
            step("build", [*same(_SPEC, "lock", "MATERIALS"), *same(LOCK, "lock"), ["ALLOW", "local/*"]], _BUILT),
            step("scan", [*same(MANIFEST, "build"), *same(ROOTFS, "build")], (SBOM_COPY,)),
        ],
        # An inspection sees only the folder that it runs in, so one links the exported files in and one unlinks them.
        inspect=[
            Inspection(
                name="export",
                run=["ln", "-sf", *(f"../../../{name}" for name in _EXPORTED), "."],
                expected_products=[rule for name in _EXPORTED for rule in same(name, origins[name])],
            ),
            Inspection(name="tidy", run=["rm", "-f", *_EXPORTED]),
        ],
    )


def layout_files(attestation: Attestation, provenance: Mapping[str, Any]) -> dict[str, bytes]:
    """The files of `in-toto/` that the provenance predicate vouches for, each checked against its digest there."""
    details = provenance.get("runDetails")
    byproducts = details.get("byproducts") if isinstance(details, dict) else None
    files = {}
    for byproduct in byproducts if isinstance(byproducts, list) else []:
        name = byproduct.get("name") if isinstance(byproduct, dict) else None
        if isinstance(name, str) and name.startswith(f"{IN_TOTO}/"):
            expected = member(byproduct.get("digest"), "sha256", str, "the provenance")
            if name not in attestation.files:
                raise DigestMismatchError(f"{name}, which the provenance lists, is missing")
            if hex_of(digest_bytes(attestation.files[name])) != expected:
                raise DigestMismatchError(f"{name} differs from its digest in the provenance")
            files[name] = attestation.files[name]
    return files


def check_layout(attestation: Attestation, provenance: Mapping[str, Any], image: Image) -> bool:
    """Verify a signer's layout as in-toto would, but run nothing. False if its provenance predicate lists none."""
    files = layout_files(attestation, provenance)
    if not files:
        return False
    sbom = read_statement(read_bundle(attestation.files[SBOM_BUNDLE]).payload).predicate
    try:
        _verify(files, _exported(image.manifest, sbom))
    except EnvbuildError:
        raise
    except Exception as error:  # in-toto has no common class for what a bad document can raise
        reason = str(error).partition("\n")[0][:300]
        raise MalformedError(f"the in-toto layout does not hold: {type(error).__name__}: {reason}") from None
    return True


def _verify(files: Mapping[str, bytes], exported: dict[str, dict[str, str]]) -> None:
    def load(name: str) -> Metablock:
        return Metablock.from_dict(parse_object(files[name], name))

    key = _in_toto_key(SSlibKey.from_crypto(load_pem_public_key(files[LAYOUT_KEY])))
    block = load(LAYOUT)
    verifylib.verify_metadata_signatures(block, {key["keyid"]: key})
    layout = block.get_payload()
    verifylib.verify_layout_expiration(layout)
    signed = {step.name: {k: load(_link_file(step.name, k)) for k in step.pubkeys} for step in layout.steps}
    verified = verifylib.verify_link_signature_thresholds(layout, signed)
    by_key = {step: {k: block.get_payload() for k, block in blocks.items()} for step, blocks in verified.items()}
    verifylib.verify_threshold_constraints(layout, by_key)
    links = verifylib.reduce_chain_links(by_key)
    verifylib.verify_all_item_rules(layout.steps, links)
    # In place of the inspections: the steps' products must be the files of this image.
    products = {name: digest for link in links.values() for name, digest in link.products.items()}
    if differing := [name for name in _EXPORTED if products.get(name) != exported[name]]:
        raise DigestMismatchError(f"the in-toto links do not describe this image's {', '.join(differing)}")


def _exported(manifest: Manifest, sbom: Mapping[str, Any]) -> dict[str, dict[str, str]]:
    layers = {name: layer.digest for name, layer in manifest.layers.items()}
    others = {CONFIG: manifest.config.digest, MANIFEST: manifest.digest, SBOM_COPY: digest_bytes(sbom_copy(sbom))}
    return _artifacts(layers | others)


def _artifacts(digests: Mapping[str, str]) -> dict[str, dict[str, str]]:
    return {name: {"sha256": hex_of(digest)} for name, digest in digests.items()}


def _in_toto_key(key: SSlibKey) -> dict[str, Any]:
    return {**key.to_dict(), "keyid": key.keyid}


def _link_file(step: str, keyid: str) -> str:
    return f"{IN_TOTO}/{FILENAME_FORMAT.format(step_name=step, keyid=keyid)}"
