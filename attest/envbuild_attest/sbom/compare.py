"""Checks every claim of a signed SBOM against the inventory that was derived from the image's own bytes.

Any difference is a mismatch, with one exception, so that upgrading envbuild does not lock out old images. An SBOM
states the revision of the scanner that made it. What a later revision added, changed or rated again
(`scan/revision.py`) gives only a warning. The digest of the file tree must match in every case.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from envbuild_attest.sbom import claims
from envbuild_attest.sbom.claims import Claim, Claims
from envbuild_attest.sbom.older import older_sbom_warning, rated_again
from envbuild_attest.sbom.read import UNLISTED_TYPE, SbomDocument, read_document
from envbuild_attest.scan import revision
from envbuild_attest.scan.inventory import Inventory
from envbuild_core.errors import MalformedError

_SHOWN_CHARS = 120
# The words that messages use for the fields of a `Claim`, where those differ from the field's name.
_FIELD_NAMES = {"sha256": "hash", "card": "model card", "depends": "dependencies", "paths": "location"}


@dataclass(frozen=True)
class Comparison:
    """The ways in which a signed SBOM differs from an inventory, as messages for the user."""

    mismatches: tuple[str, ...] = ()
    """The differences that make the SBOM false."""
    warnings: tuple[str, ...] = ()
    """The differences that are excused because a cataloguer has changed since the SBOM was signed."""


def compare(signed: dict[str, Any], inventory: Inventory, *, name: str, digest: str | None) -> Comparison:
    """Compare the CycloneDX document `signed` with the inventory of the image that has this name and digest.

    A malformed document is reported as a mismatch, and does not raise.
    """
    try:
        document = read_document(signed)
    except MalformedError as error:
        return Comparison((f"the signed SBOM is not one that envbuild writes: {error.message}",))
    signed_revision = document.properties.get(claims.SCANNER_REVISION, "")
    if not re.fullmatch(r"[1-9][0-9]{0,8}", signed_revision):
        return Comparison(("the signed SBOM names no scanner revision",))
    changed = revision.changed_since(int(signed_revision))
    live = claims.claims_of(inventory, name=name, digest=digest, revision=int(signed_revision))
    rerated = rated_again(document.claims, live, inventory) if "ratings" in changed else set()

    mismatches = []
    warnings = list(older_sbom_warning(inventory, int(signed_revision), len(rerated)))
    for cataloguers, message in _component_differences(document.claims, live, rerated):
        if cataloguers <= changed:
            warnings.append(f"{message} (envbuild's scanner has changed since it was signed)")
        else:
            mismatches.append(message)
    if document.properties.get(claims.TREE_DIGEST) != inventory.tree_digest:
        mismatches.append("the signed SBOM describes another file tree")
    if not mismatches:
        mismatches += _document_differences(document, live)
    if mismatches and int(signed_revision) > revision.REVISION:
        mismatches.append(
            f"it was made by scanner revision {signed_revision}, and this is {revision.REVISION}: upgrade envbuild"
        )
    return Comparison(tuple(mismatches), tuple(warnings))


def _document_differences(document: SbomDocument, live: Claims) -> Iterator[str]:
    """Yield what is wrong with the parts of the document other than its components.

    The root's dependencies and the compositions are derived from the components. They are checked against the signed
    components and not the live ones, because an older scanner may have listed different components.
    """
    signed = document.claims
    expected_root = live.root._replace(depends=signed.root.depends)
    if signed.root != expected_root or document.serial_number != live.serial_number.urn:
        yield "the signed SBOM describes another image"
    if signed.root.depends != claims.top_level(signed.components):
        yield "the signed SBOM gives the image the wrong dependencies"
    if document.compositions != claims.compositions(signed.components):
        yield "the signed SBOM misstates how complete it is"
    already_checked = (claims.TREE_DIGEST, claims.SCANNER_REVISION)
    others = {key: text for key, text in document.properties.items() if key not in already_checked}
    if others != {claims.NOT_EXAMINED: claims.NOT_EXAMINED_TEXT}:
        yield "the signed SBOM has properties that cannot be checked"


def _component_differences(signed: Claims, live: Claims, excused: set[str]) -> Iterator[tuple[set[str], str]]:
    """Yield a message for each component that differs, with the cataloguers that must have changed to excuse it.

    The components whose refs are in `excused` are passed over.
    """
    for ref, actual in live.components.items():
        if ref in excused:
            continue
        stated = signed.components.get(ref)
        if stated is None or stated.type == UNLISTED_TYPE:
            yield {actual.cataloguer}, f"the image has {_label(actual)}, which the signed SBOM omits"
        elif stated != actual:
            details = "; ".join(_field_differences(stated, actual))
            yield {actual.cataloguer, stated.cataloguer}, f"the signed SBOM is wrong about {_label(actual)}: {details}"
    for ref, stated in signed.components.items():
        if ref not in live.components and ref not in excused:
            yield {stated.cataloguer}, f"the signed SBOM lists {_label(stated)}, which the image does not have"


def _field_differences(stated: Claim, actual: Claim) -> Iterator[str]:
    """Yield a phrase for each field or property in which two claims about one component differ."""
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
    """Return the words by which a message names a component."""
    if claim.type == claims.MODEL_TYPE:
        return f"the model {_shown(claim.paths[0] if claim.paths else claim.name)}"
    if claim.type == "file":
        return _shown(f"the file {claim.name}")
    name = _shown(f"{claim.name} {claim.version}".strip())
    return f"{name} inside {_shown(claim.paths)}" if claim.is_embedded else name


def _shown(value: object) -> str:
    """Format a field's value for a message, shortening it if it is long."""
    text = ", ".join(map(str, value)) if isinstance(value, tuple) else str(value or "")
    if len(text) > _SHOWN_CHARS:
        return text[:_SHOWN_CHARS] + "…"
    return text or "nothing"
