"""Works out which package a jar is, from Maven's record in it, or else from its manifest and its path.

Advisories name a Java package by its group and its artifact. A group is never guessed, because a wrong one would match
no advisory and so look clean. A jar that does not state its group is listed as a generic package.
"""

import re
from collections.abc import Sequence
from posixpath import basename, splitext

from envbuild_attest.scan.cataloguers.records import is_word, line, purl
from envbuild_attest.scan.embedded.carried import Carried, unpublished

_PROPERTY = re.compile(r"^[ \t]*+(groupId|artifactId|version)[ \t]*+[=:][ \t]*+(\S+)", re.MULTILINE)
_ATTRIBUTE = re.compile(r"^([\w-]++): *+(.*)", re.MULTILINE)
# The last dotted number is the version, as in `log4j-1.2-api-2.17.1`. Eclipse's bundles have an underscore before it.
_VERSIONED_NAMES = (r"(.+)-(\d+\.\d.*)", r"(.+?)-(\d+(?:\.\w.*|-.*)?)", r"(.+?)_(\d+\.\d+\.\d.*)")
_GROUP = re.compile(r"[\w-]+(?:\.[\w-]+)+", re.ASCII)
_REPOSITORY_PATHS = (
    re.compile(r"/\.m2/repository/(.{1,256})/([^/]+)/([^/]+)/\2-\3[^/]*\Z"),
    re.compile(r"/modules-2/files-2\.1/([^/]+)/([^/]+)/([^/]+)/[0-9a-f]+/[^/]+\Z"),
)
_VERSION_ATTRIBUTES = ("implementation-version", "bundle-version", "specification-version")


def maven_artifact(pom_properties: bytes) -> Carried | None:
    """Return the package that a `pom.properties` file names. A jar has one for each package that was merged into it."""
    stated = dict(_PROPERTY.findall(_text(pom_properties)))
    return _artifact(stated.get("groupId", ""), stated.get("artifactId", ""), stated.get("version", ""))


def jar_itself(path: str, manifest: bytes, artifacts: Sequence[Carried]) -> Carried | None:
    """Return the package of the jar at `path`, or None if it is one of the `artifacts` that Maven recorded in it."""
    stem = line(splitext(basename(path))[0])
    name, version = _name_and_version(stem)
    recorded = [artifact.name.partition(":")[2] for artifact in artifacts]
    if not name or name in recorded or stem in recorded:
        return None
    if stored := _repository_artifact(path):
        return None if stored in artifacts else stored
    attributes = _main_attributes(manifest)
    if not version:
        versions = (attributes.get(key, "").strip('"').partition(" ")[0] for key in _VERSION_ATTRIBUTES)
        version = next(filter(is_word, versions), "")
    group = attributes.get("implementation-vendor-id", "")  # Maven's archiver sets this attribute to the group.
    return _artifact(group if _GROUP.fullmatch(group) else "", name, version) or unpublished(name, version)


def _name_and_version(stem: str) -> tuple[str, str]:
    for pattern in _VERSIONED_NAMES:
        if match := re.fullmatch(pattern, stem):
            return match[1], match[2]
    return stem, ""


def _artifact(group: str, name: str, version: str) -> Carried | None:
    if not (is_word(group) and is_word(name)):
        return None
    version = version if is_word(version) else ""
    return Carried("maven", f"{group}:{name}", version, purl("maven", name, version, group))


def _repository_artifact(path: str) -> Carried | None:
    """Return the package that a jar is by its place in Maven's or Gradle's cache, if it is in one."""
    for pattern in _REPOSITORY_PATHS:
        if match := pattern.search(path):
            return _artifact(match[1].replace("/", "."), match[2], match[3])
    return None


def _main_attributes(manifest: bytes) -> dict[str, str]:
    """Return a manifest's first section, with lower-case names. A line that starts with a space continues a value."""
    section = _text(manifest).partition("\n\n")[0].replace("\n ", "")
    return {name.lower(): value.strip() for name, value in _ATTRIBUTE.findall(section)}


def _text(data: bytes) -> str:
    return data.decode("utf-8-sig", "replace").replace("\r\n", "\n").replace("\r", "\n")
