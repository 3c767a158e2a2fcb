"""Reads the SBOMs that a wheel installs in `.dist-info/sboms` (PEP 770), in the JSON forms of CycloneDX and SPDX."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

from packageurl import PackageURL

from envbuild_attest.scan.cataloguers.licenses import license_names
from envbuild_attest.scan.cataloguers.meta import as_list
from envbuild_attest.scan.cataloguers.python import normal_name
from envbuild_attest.scan.cataloguers.records import is_word, line
from envbuild_attest.scan.embedded.carried import Carried, UnreadError, parse_json, unpublished
from envbuild_core import limits

FOLDER = ".dist-info/sboms/"

_CODE_TYPES = ("library", "framework", "application")
# The other qualifiers say where a package was fetched from, which is often a path or an address of the builder's own.
_KEPT_QUALIFIERS = ("arch", "classifier", "distro", "epoch", "upstream")
_PURL = re.compile(r"pkg:[!-~]{1,2048}")
_UNKNOWN = ("NOASSERTION", "NONE")


def sbom_packages(file: BinaryIO, size: int, path: str) -> Iterator[Carried]:
    """Yield what the SBOM at `path` says that its wheel holds, apart from the wheel itself."""
    if size > limits.MAX_EMBEDDED_LIST_BYTES:
        raise UnreadError("it is an SBOM that is over the size limit")
    document = parse_json(file.read(size))
    if isinstance(document, dict) and document.get("bomFormat") == "CycloneDX":
        packages = _cyclonedx_packages(document)
    elif isinstance(document, dict) and "spdxVersion" in document:
        packages = _spdx_packages(document)
    else:
        raise UnreadError("it is neither a CycloneDX nor an SPDX 2 document")
    wheel = normal_name(path.rpartition(FOLDER)[0].rpartition("/")[2].rpartition("-")[0])
    for package in packages:
        if package and not (package.ecosystem in ("pypi", "generic") and normal_name(package.name) == wheel):
            yield package


def _cyclonedx_packages(document: dict[str, Any]) -> Iterator[Carried | None]:
    """Yield the subject and the components, at any depth. The scope `excluded` marks what only the build used."""
    pending = _objects(document, "components")
    for metadata in _objects(document, "metadata"):
        pending += _objects(metadata, "component")
    while pending:
        component = pending.pop()
        if component.get("scope") == "excluded":
            continue
        pending += _objects(component, "components")
        if component.get("type", "library") in _CODE_TYPES:
            choices = _objects(component, "licenses")
            named = [each.get("id") or each.get("name") for choice in choices for each in _objects(choice, "license")]
            licenses = [*named, *(choice.get("expression") for choice in choices)]
            yield _package(component.get("purl"), component.get("name"), component.get("version"), licenses)


def _spdx_packages(document: dict[str, Any]) -> Iterator[Carried | None]:
    for package in _objects(document, "packages"):
        references = _objects(package, "externalRefs")
        url = next((each.get("referenceLocator") for each in references if each.get("referenceType") == "purl"), None)
        stated = (package.get("licenseConcluded"), package.get("licenseDeclared"))
        licenses = [text for text in stated if text and text not in _UNKNOWN]
        yield _package(url, package.get("name"), package.get("versionInfo"), licenses[:1])


def _package(url: object, name: object, version: object, licenses: list[Any]) -> Carried | None:
    """Describe a component by its purl, or by its name if it has no valid purl. Return None if it has neither."""
    stated_version = "" if version in _UNKNOWN else line(version)
    package = _from_purl(url, stated_version)
    if package is None and line(name):
        package = unpublished(line(name), stated_version)
    if package is None:
        return None
    return package._replace(licenses=license_names(licenses[: limits.MAX_EMBEDDED_LICENSES]))


def _from_purl(url: object, stated_version: str) -> Carried | None:
    if not (isinstance(url, str) and _PURL.fullmatch(url)):
        return None
    with suppress(ValueError):
        parsed = PackageURL.from_string(url)
        version = line(parsed.version) or stated_version
        name = parsed.name
        if parsed.namespace and parsed.type in ("golang", "npm", "maven"):
            name = f"{parsed.namespace}{':' if parsed.type == 'maven' else '/'}{name}"
        qualifiers = parsed.qualifiers if isinstance(parsed.qualifiers, dict) else {}
        kept = {key: qualifiers[key] for key in _KEPT_QUALIFIERS if key in qualifiers}
        if is_word(name):
            canonical = PackageURL(parsed.type, parsed.namespace, parsed.name, version, kept)
            return Carried(parsed.type, name, version, canonical.to_string())
    return None


def _objects(parent: dict[str, Any], key: str) -> list[dict[str, Any]]:
    """Return the object at `key`, or the objects in the list there."""
    return [value for value in as_list(parent.get(key)) if isinstance(value, dict)]
