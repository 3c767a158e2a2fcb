"""Parses the `vulnerabilities` of a CycloneDX document in JSON, whether it is an SBOM or has nothing else."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from urllib.parse import unquote

from envbuild_attest.policy.purls import PackagePattern
from envbuild_attest.policy.vex.nodes import JsonNode
from envbuild_attest.policy.vex.products import Product, Purl, VersionConstraints
from envbuild_attest.policy.vex.statements import VexStatement
from envbuild_attest.sbom.claims import ROOT_REF

_NOT_AFFECTED = ("not_affected", "false_positive")
_LIFTING = (*_NOT_AFFECTED, "resolved", "resolved_with_pedigree")
_STATES = (*_LIFTING, "exploitable", "in_triage")
_VERSION_STATUSES = ("affected", "unaffected", "unknown")
_BOM_LINK = re.compile(r"urn:cdx:([0-9a-fA-F-]{36})/[0-9]+(?:#(.+))?")


def read_cyclonedx(document: JsonNode) -> Iterator[VexStatement]:
    """Yield a statement for each component and range of versions that a vulnerability's analysis is about."""
    metadata = document["metadata"]
    components = _components_by_ref(document)
    authors = [each["name"] for each in (*metadata["authors"].elements(), metadata["supplier"])]
    author = next(filter(None, map(JsonNode.remark, authors)), "")
    for vulnerability in document["vulnerabilities"].elements():
        analysis = vulnerability["analysis"]
        state = analysis["state"].choice(_STATES)
        statement = VexStatement(
            file=document.file,
            label=vulnerability["bom-ref"].remark() or vulnerability.place,
            vulnerability=vulnerability["id"].text(),
            aliases=tuple(each["id"].required() for each in vulnerability["references"].elements()),
            products=(),
            status=state,
            lifts=state in _LIFTING,
            justification=analysis["justification"].remark() or analysis["detail"].remark(),
            author=author,
            time=analysis["lastUpdated"].time() or analysis["firstIssued"].time() or metadata["timestamp"].time(),
        )
        for affected in vulnerability["affects"].elements():
            product = _resolve(affected["ref"], components, document)
            versions = affected["versions"].elements()
            parts = [_for_versions(statement, product, each) for each in versions]
            # A vulnerability that has no analysis is a scanner's result, and not a statement.
            yield from (each for each in parts or [replace(statement, products=(product,))] if each.status)


def _for_versions(statement: VexStatement, product: Product, entry: JsonNode) -> VexStatement:
    """Narrow a statement to one entry of `versions`, whose own status can overrule the analysis."""
    if entry["range"]:
        versions = VersionConstraints.parse(entry["range"].text())
        if versions is None:
            raise entry["range"].error("is not a range of versions", "write it as vers:pypi/>=1.0|<2.0")
    else:
        versions = VersionConstraints((("=", entry["version"].required()),))
    purls = tuple(
        purl if purl.pattern.type == "oci" else purl._replace(pattern=replace(purl.pattern, version=None))
        for purl in product.purls
    )
    statement = replace(statement, products=(replace(product, purls=purls, versions=versions),))
    status = entry["status"].choice(_VERSION_STATUSES)
    if status == "unaffected" and not statement.lifts:
        return replace(statement, status=status, lifts=True)
    if status in ("affected", "unknown") and statement.lifts and statement.status not in _NOT_AFFECTED:
        # The flaw was resolved in some other version.
        return replace(statement, status=status, lifts=False)
    return statement


def _components_by_ref(document: JsonNode) -> dict[str, JsonNode]:
    found = {}
    pending = [document["metadata"]["component"], *document["components"].elements(), *document["services"].elements()]
    while pending:
        component = pending.pop()
        if ref := component["bom-ref"].text():
            if ref in found:
                raise component["bom-ref"].error("is used twice", "give each component a reference of its own")
            found[ref] = component
        pending += component["components"].elements() + component["services"].elements()
    return found


def _resolve(node: JsonNode, components: Mapping[str, JsonNode], document: JsonNode) -> Product:
    """Return what a reference points to: a component of this document, a part of another SBOM, or a bare purl."""
    ref = node.required()
    if link := _BOM_LINK.fullmatch(ref):
        serial, ref = link[1].lower(), link[2] or ROOT_REF
        # Tools differ in whether they percent-encode a reference that they put into a link.
        if ref not in components and "#" not in ref:
            ref = unquote(ref)
        if ref not in components or document["serialNumber"].text().lower() != f"urn:uuid:{serial}":
            if ref.startswith("pkg:"):
                return Product((node.purl(ref),), sbom=serial)
            return Product(sbom=serial) if ref == ROOT_REF else Product()
    if ref in components:
        return _product(components[ref])
    if ref.startswith("pkg:"):
        return Product((node.purl(),))
    raise node.error(f"names no component of this file: {node.remark()!r}", "use a `bom-ref`, a BOM-Link or a purl")


def _product(component: JsonNode) -> Product:
    """Return a component by its purl. A container or the document's own subject may be an image, by name or digest."""
    if component["purl"]:
        return Product((component["purl"].purl(),))
    if component["type"].text() != "container" and component.place != "metadata.component":
        return Product()
    hashes = [each["content"].text() for each in component["hashes"].elements() if each["alg"].text() == "SHA-256"]
    image = PackagePattern("oci", "", component["name"].required().lower(), component["version"].text() or None)
    return Product((Purl(image),), tuple(f"sha256:{content.lower()}" for content in hashes))
