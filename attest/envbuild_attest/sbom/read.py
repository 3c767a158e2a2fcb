"""Reads the claims out of an untrusted CycloneDX document. A field that envbuild does not write is an error."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from envbuild_attest.sbom.claims import SPEC_VERSION, Card, Claim, Claims, Properties
from envbuild_core.errors import MalformedError

_FRAME = {"$schema", "bomFormat", "specVersion", "serialNumber", "version", "metadata"}
_DOCUMENT = _FRAME | {"components", "dependencies", "compositions"}
_IDENTITY = {"bom-ref", "type", "name", "version", "purl", "hashes"}
_COMPONENT = _IDENTITY | {"description", "supplier", "licenses", "evidence", "properties", "modelCard", "components"}


@dataclass(frozen=True)
class Document:
    claims: Claims
    serial_number: str
    properties: dict[str, str]
    compositions: object


def read_document(document: object) -> Document:
    top = _object(document, _DOCUMENT, "the document")
    if (top.get("bomFormat"), top.get("specVersion"), top.get("version")) != ("CycloneDX", SPEC_VERSION, 1):
        raise MalformedError(f"it is not the first version of a CycloneDX {SPEC_VERSION} document")
    metadata = _object(top.get("metadata"), {"component", "properties", "tools"}, "metadata")
    for tool in _list(_object(metadata.get("tools"), {"components"}, "tools"), "components"):
        if _object(tool, {"bom-ref", "type", "name", "version"}, "a tool").get("name") != "envbuild":
            raise MalformedError("it names a tool other than envbuild")

    graph: dict[str, tuple[str, ...]] = {}
    for item in _list(top, "dependencies"):
        edge = _object(item, {"ref", "dependsOn"}, "a dependency")
        targets = _list(edge, "dependsOn")
        if _string(edge, "ref") in graph or not all(type(target) is str for target in targets):
            raise MalformedError("its dependency graph is invalid")
        graph[_string(edge, "ref")] = tuple(sorted(targets))

    root, *carried = _claims([metadata.get("component")], None, graph)
    listed = [*carried, *_claims(_list(top, "components"), None, graph)]
    components = {claim.ref: claim for claim in listed}
    if len(components) != len(listed) or root.ref in components:
        raise MalformedError("it lists a component twice")
    properties = _properties(metadata)
    if len(dict(properties)) != len(properties):
        raise MalformedError("it gives a property twice")
    if strangers := graph.keys() - components.keys() - {root.ref}:
        # They are reported as components, so that an SBOM that drops a package is refused with the package's name.
        components |= {ref: Claim(ref, "dependency", ref) for ref in strangers}
    return Document(Claims(root, components), _string(top, "serialNumber"), dict(properties), top.get("compositions"))


def _claims(items: list[Any], parent: str | None, graph: dict[str, tuple[str, ...]]) -> Iterator[Claim]:
    for item in items:
        fields = _object(item, _COMPONENT, "a component")
        ref = _string(fields, "bom-ref") or f"unnamed:{_string(fields, 'purl')}:{_string(fields, 'name')}"
        evidence = _object(fields.get("evidence", {}), {"occurrences"}, "evidence")
        places = (_object(place, {"location"}, "an occurrence") for place in _list(evidence, "occurrences"))
        yield Claim(
            ref,
            _string(fields, "type"),
            _string(fields, "name"),
            _string(fields, "version"),
            _string(fields, "purl"),
            ",".join(map(_hash, _list(fields, "hashes"))),
            _string(fields, "description"),
            _string(_object(fields.get("supplier", {}), {"name"}, "a supplier"), "name"),
            tuple(sorted(map(_license, _list(fields, "licenses")))),
            tuple(sorted(_string(place, "location") for place in places)),
            _properties(fields),
            _card(fields["modelCard"]) if "modelCard" in fields else None,
            parent,
            graph.get(ref, ()),
        )
        if "components" in fields:
            if parent:
                raise MalformedError("its components are nested too deeply")
            yield from _claims(_list(fields, "components"), ref, graph)


def _hash(value: object) -> str:
    fields = _object(value, {"alg", "content"}, "a hash")
    return ("" if fields.get("alg") == "SHA-256" else f"{_string(fields, 'alg')}:") + _string(fields, "content")


def _license(value: object) -> str:
    choice = _object(value, {"license", "expression"}, "a licence")
    named = _object(choice.get("license", {}), {"id", "name"}, "a licence")
    return "\n".join(filter(None, (_string(choice, "expression"), _string(named, "id"), _string(named, "name"))))


def _card(value: object) -> Card:
    card = _object(value, {"modelParameters", "properties"}, "a model card")
    parameters = _object(card.get("modelParameters", {}), {"task", "modelArchitecture"}, "a model card")
    return Card(_string(parameters, "task"), _string(parameters, "modelArchitecture"), _properties(card))


def _properties(parent: dict[str, Any]) -> Properties:
    items = (_object(item, {"name", "value"}, "a property") for item in _list(parent, "properties"))
    return tuple(sorted((_string(item, "name"), _string(item, "value")) for item in items))


def _object(value: object, keys: set[str], what: str) -> dict[str, Any]:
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
