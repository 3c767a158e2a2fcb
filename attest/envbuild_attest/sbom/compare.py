"""Checks every claim of a signed SBOM against the inventory that the image's own bytes give."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from envbuild_attest.sbom import claims
from envbuild_attest.sbom.claims import Claim, Claims
from envbuild_attest.sbom.read import Document, read_document
from envbuild_attest.scan import revision
from envbuild_attest.scan.inventory import Inventory
from envbuild_core.errors import MalformedError

_SHOWN_CHARS = 120
_FIELD_NAMES = {"sha256": "hash", "card": "model card", "depends": "dependencies", "paths": "location"}


@dataclass(frozen=True)
class Comparison:
    mismatches: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    """Differences that a change to a cataloguer since the signing explains."""


def compare(signed: dict[str, Any], inventory: Inventory, *, name: str, digest: str | None) -> Comparison:
    try:
        document = read_document(signed)
    except MalformedError as error:
        return Comparison((f"the signed SBOM is not one that envbuild writes: {error.message}",))
    stated = document.properties.get(claims.SCANNER_REVISION, "")
    if not re.fullmatch(r"[1-9][0-9]{0,8}", stated):
        return Comparison(("the signed SBOM names no scanner revision",))
    changed = revision.changed_since(int(stated))
    live = claims.claims_of(inventory, name=name, digest=digest)

    mismatches, warnings = [], []
    for cataloguers, message in _component_differences(document.claims, live):
        if cataloguers <= changed:
            warnings.append(f"{message} (envbuild's scanner has changed since it was signed)")
        else:
            mismatches.append(message)
    if document.properties.get(claims.TREE_DIGEST) != inventory.tree_digest:
        mismatches.append("the signed SBOM describes another file tree")
    if not mismatches:
        mismatches += _frame_differences(document, live)
    if mismatches and int(stated) > revision.REVISION:
        mismatches.append(
            f"it was made by scanner revision {stated}, and this is {revision.REVISION}: upgrade envbuild"
        )
    return Comparison(tuple(mismatches), tuple(warnings))


def _frame_differences(document: Document, live: Claims) -> Iterator[str]:
    """What follows from the signed components is checked against those, which may be an older scanner's."""
    signed = document.claims
    if (
        signed.root != live.root._replace(depends=signed.root.depends)
        or document.serial_number != live.serial_number.urn
    ):
        yield "the signed SBOM describes another image"
    if signed.root.depends != claims.top_level(signed.components):
        yield "the signed SBOM gives the image the wrong dependencies"
    if document.compositions != claims.compositions(signed.components):
        yield "the signed SBOM misstates how complete it is"
    others = {key: text for key, text in document.properties.items() if key not in claims.MEASURED}
    if others != {claims.NOT_EXAMINED: claims.NOT_EXAMINED_TEXT}:
        yield "the signed SBOM has properties that cannot be checked"


def _component_differences(signed: Claims, live: Claims) -> Iterator[tuple[set[str], str]]:
    for ref, actual in live.components.items():
        stated = signed.components.get(ref)
        if stated is None or stated.type == "dependency":
            yield {actual.cataloguer}, f"the image has {_label(actual)}, which the signed SBOM omits"
        elif stated != actual:
            details = "; ".join(_field_differences(stated, actual))
            yield {actual.cataloguer, stated.cataloguer}, f"the signed SBOM is wrong about {_label(actual)}: {details}"
    for ref, stated in signed.components.items():
        if ref not in live.components:
            yield {stated.cataloguer}, f"the signed SBOM lists {_label(stated)}, which the image does not have"


def _field_differences(stated: Claim, actual: Claim) -> Iterator[str]:
    for field, said, found in zip(Claim._fields, stated, actual, strict=True):
        if said == found:
            continue
        if field == "properties" and dict(stated.properties) != dict(actual.properties):
            before, after = dict(stated.properties), dict(actual.properties)
            for key in sorted(key for key in before | after if before.get(key) != after.get(key)):
                yield f"it gives {key} as {_shown(before.get(key))}, not {_shown(after.get(key))}"
        else:
            yield f"it gives the {_FIELD_NAMES.get(field, field)} as {_shown(said)}, not {_shown(found)}"


def _label(claim: Claim) -> str:
    if claim.type == claims.MODEL_TYPE:
        return f"the model {_shown(claim.paths[0] if claim.paths else claim.name)}"
    return _shown(f"the file {claim.name}" if claim.type == "file" else f"{claim.name} {claim.version}".strip())


def _shown(value: object) -> str:
    text = ", ".join(map(str, value)) if isinstance(value, tuple) else str(value or "")
    return (text[:_SHOWN_CHARS] + "…" if len(text) > _SHOWN_CHARS else text) or "nothing"
