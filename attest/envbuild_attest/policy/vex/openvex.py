"""Parses an OpenVEX document, of version 0.2 or of the first version, in which flaws and products were plain text."""

from collections.abc import Iterator
from dataclasses import replace

from envbuild_attest.policy.vex.nodes import JsonNode
from envbuild_attest.policy.vex.products import Product
from envbuild_attest.policy.vex.statements import VexStatement
from envbuild_core.digests import is_digest

_STATUSES = ("not_affected", "fixed", "affected", "under_investigation")
_JUSTIFICATIONS = (
    "component_not_present",
    "vulnerable_code_not_present",
    "vulnerable_code_not_in_execute_path",
    "vulnerable_code_cannot_be_controlled_by_adversary",
    "inline_mitigations_already_exist",
)


def read_openvex(document: JsonNode) -> Iterator[VexStatement]:
    """Yield a document's statements. One that the specification calls incomplete is an error."""
    issued, author = document["timestamp"].time(), document["author"].remark()
    if not document["statements"]:
        raise document["statements"].error("is required")
    for order, statement in enumerate(document["statements"].elements(), start=1):
        statement["status"].required()
        status = statement["status"].choice(_STATUSES)
        justification = statement["justification"].choice(_JUSTIFICATIONS) or statement["impact_statement"].remark()
        if status == "not_affected" and not justification:
            raise statement.error("is `not_affected` and does not say why", "add `justification` or `impact_statement`")
        time = statement["timestamp"].time() or issued
        if time is None:
            raise statement.error("has no time", "add `timestamp` to it or to the document")
        name, *aliases = _names(statement["vulnerability"])
        yield VexStatement(
            file=document.file,
            label=statement["@id"].remark() or statement.place,
            vulnerability=name,
            aliases=tuple(aliases),
            products=_products(statement),
            status=status,
            lifts=status in ("not_affected", "fixed"),
            justification=justification,
            author=author,
            time=time,
            order=order,
        )


def _names(vulnerability: JsonNode) -> list[str]:
    if isinstance(vulnerability.value, str):
        return [vulnerability.required()]
    aliases = [vulnerability["@id"], *vulnerability["aliases"].elements()]
    return [vulnerability["name"].required(), *filter(None, map(JsonNode.text, aliases))]


def _products(statement: JsonNode) -> tuple[Product, ...]:
    shared = tuple(map(_component, statement["subcomponents"].elements()))  # Only the first version has these.
    products = []
    for product in statement["products"].elements():
        own = [] if isinstance(product.value, str) else product["subcomponents"].elements()
        products.append(replace(_component(product), subcomponents=tuple(map(_component, own)) or shared))
    if not products:
        raise statement.error("names no product", 'add "products": [{"@id": "pkg:pypi/example@1.2.3"}]')
    return tuple(products)


def _component(component: JsonNode) -> Product:
    """Return a product or a subcomponent. An id that is neither a purl nor a digest, such as a CPE, is left out."""
    if isinstance(component.value, str):
        own_id, purls, digests = component, [], []
    else:
        own_id, purl, sha256 = component["@id"], component["identifiers"]["purl"], component["hashes"]["sha-256"]
        purls = [purl.purl()] if purl else []
        digests = [f"sha256:{sha256.text().lower()}"] if sha256 else []
    if own_id.text().startswith("pkg:"):
        purls.append(own_id.purl())
    elif is_digest(digest := own_id.text().rpartition("@")[2]):
        digests.append(digest)
    return Product(tuple(purls), tuple(digests))
