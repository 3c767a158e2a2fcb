"""Writes an inventory as CycloneDX 1.6."""

import json
from typing import Any

from cyclonedx import spdx
from cyclonedx.model import HashAlgorithm, HashType, Property
from cyclonedx.model.bom import Bom, BomMetaData
from cyclonedx.model.component import Component, ComponentType
from cyclonedx.model.component_evidence import ComponentEvidence, Occurrence
from cyclonedx.model.contact import OrganizationalEntity
from cyclonedx.model.license import DisjunctiveLicense, License, LicenseExpression
from cyclonedx.model.model_card import ModelCard, ModelParameters
from cyclonedx.model.tool import ToolRepository
from cyclonedx.output.json import JsonV1Dot6
from cyclonedx.schema.schema import SchemaVersion1Dot6

from envbuild_attest.sbom import claims
from envbuild_attest.sbom.claims import Card, Claim, Properties
from envbuild_attest.scan.inventory import Inventory
from envbuild_attest.scan.revision import REVISION
from envbuild_core import __version__


def render(inventory: Inventory, *, name: str, digest: str | None) -> dict[str, Any]:
    """The same inventory always gives the same document. `digest` is the image's, or None for a folder or file.

    The library's own way of assembling a document takes time that grows with the square of its components, so it
    writes the frame and each component apart.
    """
    stated = claims.claims_of(inventory, name=name, digest=digest)
    document = _frame(stated, inventory)
    written: dict[str, dict[str, Any]] = {}
    document["components"] = []
    for ref, claim in stated.components.items():
        written[ref] = _component(claim)
        (written[claim.parent] if claim.parent else document).setdefault("components", []).append(written[ref])
    graph = (claim for claim in (stated.root, *stated.components.values()) if claim is stated.root or claim.purl)
    document["dependencies"] = [{"ref": claim.ref, "dependsOn": list(claim.depends)} for claim in graph]
    document["compositions"] = claims.compositions(stated.components)
    return document


def _frame(stated: claims.Claims, inventory: Inventory) -> dict[str, Any]:
    facts = (
        (claims.NOT_EXAMINED, claims.NOT_EXAMINED_TEXT),
        (claims.SCANNER_REVISION, str(REVISION)),
        (claims.TREE_DIGEST, inventory.tree_digest),
    )
    tool = Component(type=ComponentType.APPLICATION, name="envbuild", version=__version__, bom_ref="envbuild")
    metadata = BomMetaData(tools=ToolRepository(components=[tool]), properties=_properties(facts))
    bom = Bom(serial_number=stated.serial_number, metadata=metadata)
    frame: dict[str, Any] = json.loads(JsonV1Dot6(bom).output_as_string())
    del frame["metadata"]["timestamp"]
    frame["metadata"]["component"] = _component(stated.root)
    return {key: frame[key] for key in ("$schema", "bomFormat", "specVersion", "serialNumber", "version", "metadata")}


def _component(claim: Claim) -> dict[str, Any]:
    component = Component(
        bom_ref=claim.ref,
        type=ComponentType(claim.type),
        name=claim.name,
        version=claim.version or None,
        description=claim.description or None,
        supplier=OrganizationalEntity(name=claim.supplier) if claim.supplier else None,
        hashes=[HashType(alg=HashAlgorithm.SHA_256, content=claim.sha256)] if claim.sha256 else None,
        licenses=_licenses(claim.licenses),
        properties=_properties(claim.properties),
        evidence=_evidence(claim.paths) if claim.paths else None,
        model_card=_card(claim.card) if claim.card else None,
    )
    written: dict[str, Any] = json.loads(component.as_json(view_=SchemaVersion1Dot6))  # type: ignore[attr-defined]
    if claim.purl:
        written["purl"] = claim.purl  # as it is: the library would lower the case of npm names
    return written


def _licenses(names: tuple[str, ...]) -> list[License]:
    joined = len(names) == 1 and any(joint in names[0] for joint in (" OR ", " AND ", " WITH "))
    if joined and spdx.is_expression(names[0]):
        return [LicenseExpression(names[0])]
    return [
        DisjunctiveLicense(id=name) if spdx.is_supported_id(name) else DisjunctiveLicense(name=name) for name in names
    ]


def _evidence(paths: tuple[str, ...]) -> ComponentEvidence:
    return ComponentEvidence(occurrences=[Occurrence(location=path) for path in paths])


def _card(card: Card) -> ModelCard:
    parameters = ModelParameters(task=card.task or None, model_architecture=card.architecture or None)
    known = card.task or card.architecture
    return ModelCard(model_parameters=parameters if known else None, properties=_properties(card.properties))


def _properties(properties: Properties) -> list[Property]:
    return [Property(name=name, value=value) for name, value in properties]
