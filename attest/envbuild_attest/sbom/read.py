"""Reads the claims out of an untrusted CycloneDX document.

This is not a general CycloneDX parser. A field that envbuild does not write is an error, because it could say something
false that the comparison would never check.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from envbuild_attest.sbom.claims import SPEC_VERSION, CardClaim, Claim, Claims, Properties
from envbuild_core.errors import MalformedError

UNLISTED_TYPE = "dependency"
"""The type of the placeholder claim for a ref that has an entry in the dependency graph but is not a component."""

_HEADER_KEYS = {"$schema", "bomFormat", "specVersion", "serialNumber", "version", "metadata"}
_DOCUMENT_KEYS = _HEADER_KEYS | {"components", "dependencies", "compositions"}
_IDENTITY_KEYS = {"bom-ref", "type", "name", "version", "purl", "hashes"}
_COMPONENT_KEYS = _IDENTITY_KEYS | {
    "description",
    "supplier",
    "licenses",
    "evidence",
    "properties",
    "modelCard",
    "components",
}


@dataclass(frozen=True)
class SbomDocument:
    """What a CycloneDX document states. None of it has been checked against an image yet."""

    claims: Claims
    serial_number: str
    properties: dict[str, str]
    """The properties of the document as a whole."""
    compositions: object
    """The `compositions` as raw JSON. They are only ever compared with the expected value."""


def read_document(document: object) -> SbomDocument:
    """Read a parsed JSON document. Raise `MalformedError` if it does not have the shape that envbuild writes."""
    top = _object(document, _DOCUMENT_KEYS, "the document")
    if (top.get("bomFormat"), top.get("specVersion"), top.get("version")) != ("CycloneDX", SPEC_VERSION, 1):
        raise MalformedError(f"it is not the first version of a CycloneDX {SPEC_VERSION} document")
    metadata = _object(top.get("metadata"), {"component", "properties", "tools"}, "metadata")
    for tool in _list(_object(metadata.get("tools"), {"components"}, "tools"), "components"):
        if _object(tool, {"bom-ref", "type", "name", "version"}, "a tool").get("name") != "envbuild":
            raise MalformedError("it names a tool other than envbuild")

    graph = _dependency_graph(top)
    root, *nested_in_root = _claims([metadata.get("component")], None, graph)
    listed = [*nested_in_root, *_claims(_list(top, "components"), None, graph)]
    components = {claim.ref: claim for claim in listed}
    if len(components) != len(listed) or root.ref in components:
        raise MalformedError("it lists a component twice")
    properties = _properties(metadata)
    if len(dict(properties)) != len(properties):
        raise MalformedError("it gives a property twice")
    # An SBOM that drops a package may leave its ref in the graph. That gets a placeholder and is not an error here, so
    # that the comparison can name the missing package.
    unlisted = graph.keys() - components.keys() - {root.ref}
    components |= {ref: Claim(ref, UNLISTED_TYPE, ref) for ref in unlisted}
    return SbomDocument(
        Claims(root, components), _string(top, "serialNumber"), dict(properties), top.get("compositions")
    )


def _dependency_graph(top: dict[str, Any]) -> dict[str, tuple[str, ...]]:
    """Return the refs that each ref depends on."""
    graph: dict[str, tuple[str, ...]] = {}
    for item in _list(top, "dependencies"):
        node = _object(item, {"ref", "dependsOn"}, "a dependency")
        targets = _list(node, "dependsOn")
        ref = _string(node, "ref")
        if ref in graph or not all(type(target) is str for target in targets):
            raise MalformedError("its dependency graph is invalid")
        graph[ref] = tuple(sorted(targets))
    return graph


def _claims(items: list[Any], parent: str | None, graph: dict[str, tuple[str, ...]]) -> Iterator[Claim]:
    """Yield a claim for each component, followed by those nested in it. Only one level of nesting is allowed."""
    for item in items:
        fields = _object(item, _COMPONENT_KEYS, "a component")
        ref = _string(fields, "bom-ref") or f"unnamed:{_string(fields, 'purl')}:{_string(fields, 'name')}"
        evidence = _object(fields.get("evidence", {}), {"occurrences"}, "evidence")
        places = (_object(place, {"location"}, "an occurrence") for place in _list(evidence, "occurrences"))
        yield Claim(
            ref=ref,
            type=_string(fields, "type"),
            name=_string(fields, "name"),
            version=_string(fields, "version"),
            purl=_string(fields, "purl"),
            sha256=",".join(map(_hash, _list(fields, "hashes"))),
            description=_string(fields, "description"),
            supplier=_string(_object(fields.get("supplier", {}), {"name"}, "a supplier"), "name"),
            licenses=tuple(sorted(map(_license, _list(fields, "licenses")))),
            paths=tuple(sorted(_string(place, "location") for place in places)),
            properties=_properties(fields),
            card=_card(fields["modelCard"]) if "modelCard" in fields else None,
            parent=parent,
            depends=graph.get(ref, ()),
        )
        if "components" in fields:
            if parent:
                raise MalformedError("its components are nested too deeply")
            yield from _claims(_list(fields, "components"), ref, graph)


def _hash(value: object) -> str:
    """Return a hash's value. One that is not SHA-256 gets its algorithm as a prefix, so that it cannot match."""
    fields = _object(value, {"alg", "content"}, "a hash")
    if fields.get("alg") == "SHA-256":
        return _string(fields, "content")
    return f"{_string(fields, 'alg')}:{_string(fields, 'content')}"


def _license(value: object) -> str:
    """Return a licence's expression, id or name. An entry with several of those is joined so that it cannot match."""
    choice = _object(value, {"license", "expression"}, "a licence")
    named = _object(choice.get("license", {}), {"id", "name"}, "a licence")
    return "\n".join(filter(None, (_string(choice, "expression"), _string(named, "id"), _string(named, "name"))))


def _card(value: object) -> CardClaim:
    card = _object(value, {"modelParameters", "properties"}, "a model card")
    parameters = _object(card.get("modelParameters", {}), {"task", "modelArchitecture"}, "a model card")
    return CardClaim(_string(parameters, "task"), _string(parameters, "modelArchitecture"), _properties(card))


def _properties(parent: dict[str, Any]) -> Properties:
    items = (_object(item, {"name", "value"}, "a property") for item in _list(parent, "properties"))
    return tuple(sorted((_string(item, "name"), _string(item, "value")) for item in items))


def _object(value: object, keys: set[str], what: str) -> dict[str, Any]:
    """Return `value`, which must be an object with no keys other than `keys`. `what` names it in errors."""
    if not isinstance(value, dict):
        raise MalformedError(f"{what} is not an object")
    if not keys.issuperset(value):
        raise MalformedError(f"{what} has `{min(value.keys() - keys)[:80]}`, which cannot be checked")
    return value


def _list(parent: dict[str, Any], key: str) -> list[Any]:
    if not isinstance(value := parent.get(key, []), list):
        raise MalformedError(f"`{key}` is not a list")
    return value


def _string(parent: dict[str, Any], key: str) -> str:
    if not isinstance(value := parent.get(key, ""), str):
        raise MalformedError(f"`{key}` is not a string")
    return value
