"""Writes an inventory as a CycloneDX 1.6 document in JSON.

The same image must give the same bytes, so the order of keys and every text here are part of the SBOM's format.
"""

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
from envbuild_attest.sbom.claims import CardClaim, Claim, Properties
from envbuild_attest.scan.inventory import Inventory
from envbuild_attest.scan.revision import REVISION
from envbuild_core import __version__


def render(inventory: Inventory, *, name: str, digest: str | None) -> dict[str, Any]:
    """Return the SBOM of an inventory. `digest` is the image's, or None for a folder or a file.

    The CycloneDX library takes quadratic time to assemble a document with many components. So it serialises only the
    header and each single component, and they are put together here.
    """
    stated = claims.claims_of(inventory, name=name, digest=digest, revision=REVISION)
    document = _header(stated, inventory)
    written: dict[str, dict[str, Any]] = {}
    document["components"] = []
    for ref, claim in stated.components.items():
        written[ref] = _component(claim)
        container = written[claim.parent] if claim.parent else document
        container.setdefault("components", []).append(written[ref])
    # An entry in the graph would say that an embedded package has no dependencies, which is not known.
    graph = [stated.root, *(claim for claim in stated.components.values() if claim.purl and not claim.is_embedded)]
    document["dependencies"] = [{"ref": claim.ref, "dependsOn": list(claim.depends)} for claim in graph]
    document["compositions"] = claims.compositions(stated.components)
    return document


def _header(stated: claims.Claims, inventory: Inventory) -> dict[str, Any]:
    """Return the start of the document, up to and including its `metadata`."""
    facts = (
        (claims.NOT_EXAMINED, claims.NOT_EXAMINED_TEXT),
        (claims.SCANNER_REVISION, str(REVISION)),
        (claims.TREE_DIGEST, inventory.tree_digest),
    )
    tool = Component(type=ComponentType.APPLICATION, name="envbuild", version=__version__, bom_ref="envbuild")
    metadata = BomMetaData(tools=ToolRepository(components=[tool]), properties=_properties(facts))
    bom = Bom(serial_number=stated.serial_number, metadata=metadata)
    header: dict[str, Any] = json.loads(JsonV1Dot6(bom).output_as_string())
    del header["metadata"]["timestamp"]  # It would make every SBOM of the same image different.
    header["metadata"]["component"] = _component(stated.root)
    return {key: header[key] for key in ("$schema", "bomFormat", "specVersion", "serialNumber", "version", "metadata")}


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
    if claim.paths:
        # The library orders occurrences by their addresses in memory, which differ from run to run.
        written["evidence"]["occurrences"].sort(key=lambda occurrence: occurrence["location"])
    if claim.purl:
        written["purl"] = claim.purl  # Not set through the library, which would put npm names in lower case.
    return written


def _licenses(names: tuple[str, ...]) -> list[License]:
    """Return licences as an SPDX expression, SPDX ids or free text. CycloneDX allows an expression only on its own."""
    compound = len(names) == 1 and any(operator in names[0] for operator in (" OR ", " AND ", " WITH "))
    if compound and spdx.is_expression(names[0]):
        return [LicenseExpression(names[0])]
    return [
        DisjunctiveLicense(id=name) if spdx.is_supported_id(name) else DisjunctiveLicense(name=name) for name in names
    ]


def _evidence(paths: tuple[str, ...]) -> ComponentEvidence:
    return ComponentEvidence(occurrences=[Occurrence(location=path) for path in paths])


def _card(card: CardClaim) -> ModelCard:
    parameters = ModelParameters(task=card.task or None, model_architecture=card.architecture or None)
    known = card.task or card.architecture
    return ModelCard(model_parameters=parameters if known else None, properties=_properties(card.properties))


def _properties(properties: Properties) -> list[Property]:
    return [Property(name=name, value=value) for name, value in properties]
