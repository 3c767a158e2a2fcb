"""Making the in-toto layout and links of a build.

`envbuild_attest.evidence.layout` explains these files and verifies them. Their bytes are a stored format, including
the layout's `readme` and the order of its rules.
"""

import json
from collections.abc import Mapping
from typing import Any

from in_toto.models.layout import Inspection, Layout, Step
from in_toto.models.link import Link
from in_toto.models.metadata import Metablock
from securesystemslib.signer import CryptoSigner

from envbuild_attest.evidence.layout import (
    EXPORTED_FILES,
    LAYOUT,
    LAYOUT_KEY,
    exported_artifacts,
    in_toto_artifacts,
    in_toto_key,
    link_path,
)
from envbuild_attest.signing.private_keys import PrivateKey
from envbuild_attest.signing.provenance import BuildRecord, unicode_name
from envbuild_core.image.attestations import SBOM_COPY
from envbuild_core.image.folder import IMAGE_FILES
from envbuild_core.image.manifest import LOCK, MANIFEST, ROOTFS, Manifest

# in-toto requires an expiry date, but it is the policy that decides when an image stops being trusted.
_NEVER_EXPIRES = "9999-12-31T00:00:00Z"
# The layout's name for the spec, whatever its file is really called.
_SPEC = "envbuild.toml"
_BUILT_FILES = tuple(name for name in IMAGE_FILES if name != LOCK)


def make_layout(build: BuildRecord, manifest: Manifest, sbom: Mapping[str, Any], key: PrivateKey) -> dict[str, bytes]:
    """Return the layout, its public key and a link for each step, by their paths within a signer's folder.

    `key` signs the layout and every link.
    """
    signer = CryptoSigner(key.secret)
    public_key = in_toto_key(signer.public_key)
    exported = exported_artifacts(manifest, sbom)
    spec = in_toto_artifacts({_SPEC: build.spec_digest})
    lock = {LOCK: exported[LOCK]}
    local_files = in_toto_artifacts(
        {f"local/{unicode_name(path)}": digest for path, digest in build.local_files.items()}
    )
    materials_and_products = {
        "lock": (spec, lock),
        "build": (spec | lock | local_files, {name: exported[name] for name in _BUILT_FILES}),
        "scan": ({name: exported[name] for name in (MANIFEST, ROOTFS)}, {SBOM_COPY: exported[SBOM_COPY]}),
    }
    documents = {LAYOUT: _layout(public_key)}
    for step, (materials, products) in materials_and_products.items():
        documents[link_path(step, public_key["keyid"])] = Link(name=step, materials=materials, products=products)
    files = {LAYOUT_KEY: key.public.pem}
    for name, document in documents.items():
        block = Metablock(signed=document)
        block.create_signature(signer)
        files[name] = json.dumps(block.to_dict(), indent=1, sort_keys=True).encode() + b"\n"
    return files


def _layout(key: dict[str, Any]) -> Layout:
    """Return the unsigned layout, which is the same for every image that `key` signs."""
    lock_materials = [["REQUIRE", _SPEC], ["ALLOW", _SPEC]]
    build_materials = [*_must_match(_SPEC, "lock", "MATERIALS"), *_must_match(LOCK, "lock"), ["ALLOW", "local/*"]]
    scan_materials = [*_must_match(MANIFEST, "build"), *_must_match(ROOTFS, "build")]
    produced_by = dict.fromkeys(_BUILT_FILES, "build") | {LOCK: "lock", SBOM_COPY: "scan"}
    return Layout(
        expires=_NEVER_EXPIRES,
        readme="envbuild: the spec is locked, the lock is built, and the image is scanned. Verify it in its export.",
        keys={key["keyid"]: key},
        steps=[
            _step("lock", key["keyid"], lock_materials, (LOCK,)),
            _step("build", key["keyid"], build_materials, _BUILT_FILES),
            _step("scan", key["keyid"], scan_materials, (SBOM_COPY,)),
        ],
        # An inspection sees only the folder that it runs in, `attestations/SIGNER/in-toto`. So the first one puts
        # symbolic links to the exported files there, for in-toto to hash, and the second one removes them.
        inspect=[
            Inspection(
                name="export",
                run=["ln", "-sf", *(f"../../../{name}" for name in EXPORTED_FILES), "."],
                expected_products=[rule for name in EXPORTED_FILES for rule in _must_match(name, produced_by[name])],
            ),
            Inspection(name="tidy", run=["rm", "-f", *EXPORTED_FILES]),
        ],
    )


def _step(name: str, key_id: str, material_rules: list[list[str]], products: tuple[str, ...]) -> Step:
    """Return a step that may read only what `material_rules` accept, and must create exactly `products`."""
    product_rules = [[rule, product] for product in products for rule in ("REQUIRE", "CREATE")]
    nothing_else = [["DISALLOW", "*"]]
    return Step(
        name=name,
        pubkeys=[key_id],
        expected_materials=material_rules + nothing_else,
        expected_products=product_rules + nothing_else,
    )


def _must_match(name: str, step: str, side: str = "PRODUCTS") -> list[list[str]]:
    """Return the rules that require the file `name` to have the digest that it has on one side of an earlier step.

    MATCH never fails by itself: it only takes a matching file out of in-toto's queue. REQUIRE catches a missing file,
    and DISALLOW catches one that MATCH left in the queue.
    """
    return [["REQUIRE", name], ["MATCH", name, "WITH", side, "FROM", step], ["DISALLOW", name]]
