"""Everything that an SBOM says about an inventory, as plain values called claims.

`write.py` turns claims into CycloneDX, and `read.py` turns CycloneDX back into claims. A signed SBOM is therefore
compared by its meaning, and not by how one version of a library happened to lay it out.

Every text that this module puts into a claim is part of the SBOM's format: the refs, the types, the properties' names
and values, and `NOT_EXAMINED_TEXT`. Do not reword any of them, or images that are already signed will be refused.
"""

import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from posixpath import basename
from typing import NamedTuple

from envbuild_attest.scan.inventory import File, Inventory, Model, Package
from envbuild_attest.scan.revision import LOOKS_INSIDE, REVISION
from envbuild_core.digests import hex_of

SPEC_VERSION = "1.6"
ROOT_REF = "root"
MODEL_TYPE = "machine-learning-model"
_EMBEDDED_REF = "embedded:"

# The properties of the document as a whole.
TREE_DIGEST = "envbuild:tree:digest"
SCANNER_REVISION = "envbuild:scanner:revision"
NOT_EXAMINED = "envbuild:not-examined"
NOT_EXAMINED_TEXT = "code that is linked statically, bundled or copied into a file without its package's record"

Properties = tuple[tuple[str, str], ...]
"""CycloneDX's free-form properties, as sorted pairs of a name and a value."""


class CardClaim(NamedTuple):
    """What an SBOM says in a component's model card."""

    task: str = ""
    architecture: str = ""
    properties: Properties = ()


class Claim(NamedTuple):
    """What an SBOM says about one component: the image, its operating system, a package, a model or a file.

    Every sequence in it is sorted, so two claims with the same meaning are equal.
    """

    ref: str
    """Its `bom-ref`, by which the rest of the document refers to it."""
    type: str
    """Its CycloneDX type, such as `library` or `file`."""
    name: str
    version: str = ""
    purl: str = ""
    sha256: str = ""
    description: str = ""
    supplier: str = ""
    licenses: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    """Where it was found. CycloneDX calls these its occurrences."""
    properties: Properties = ()
    card: CardClaim | None = None
    parent: str | None = None
    """The `ref` of the component in which it is nested, if it is a vendored copy or an embedded package."""
    depends: tuple[str, ...] = ()
    """The `ref` of each component that it depends on."""

    @property
    def is_embedded(self) -> bool:
        """Whether it is a package inside a file, and not an installed one."""
        return self.ref.startswith(_EMBEDDED_REF)

    @property
    def ecosystem(self) -> str:
        """The type in its purl, or an empty string if it has none."""
        return self.purl.removeprefix("pkg:").partition("/")[0]

    @property
    def cataloguer(self) -> str:
        """The part of the scanner that finds such a component, under the name that `scan/revision.py` uses."""
        kinds = {MODEL_TYPE: "models", "file": "files", "operating-system": "system"}
        return "embedded" if self.is_embedded else kinds.get(self.type, self.ecosystem)


@dataclass(frozen=True)
class Claims:
    """What an SBOM says about its subject and about everything in it."""

    root: Claim
    """The subject, which is the image, folder or file that was scanned."""
    components: Mapping[str, Claim]
    """The components by `ref`. A parent comes before the components that are nested in it."""

    @property
    def serial_number(self) -> uuid.UUID:
        """The document's serial number. It is derived from the subject's hash, so that the SBOM is reproducible."""
        return uuid.uuid5(uuid.NAMESPACE_URL, f"envbuild:{self.root.sha256}")


def claims_of(inventory: Inventory, *, name: str, digest: str | None, revision: int = REVISION) -> Claims:
    """Return what a true SBOM of an inventory says. `digest` is the image's, or None for a folder or a file.

    For an earlier `revision` of the scanner, the kinds of claim that it did not make yet are left out.
    """
    if revision < LOOKS_INSIDE:
        inventory = replace(inventory, embedded=(), unexamined=(), overlaps=())
    components = {claim.ref: claim for claim in _components(inventory)}
    root = Claim(
        ROOT_REF,
        "container" if digest else "file",
        escaped(name),
        version=digest or "",
        sha256=hex_of(digest or inventory.tree_digest),
        depends=top_level(components),
    )
    return Claims(root, components)


def top_level(components: Mapping[str, Claim]) -> tuple[str, ...]:
    """Return the refs of the root's direct dependencies, from which the rest of the dependency graph can be reached.

    They are the components that no other component depends on. A dependency cycle may have no such component above it,
    so whatever is still unreached is then added, in order of ref. Files and vendored copies are never chosen.
    """
    needed = {ref for claim in components.values() for ref in claim.depends}
    refs = (ref for ref, claim in components.items() if claim.type != "file" and not claim.parent)
    top, reached = [], set()
    for ref in sorted(refs, key=lambda ref: (ref in needed, ref)):
        if ref not in reached:
            top.append(ref)
            pending = [ref]
            while pending:
                other = pending.pop()
                if other not in reached and other in components:
                    reached.add(other)
                    pending += components[other].depends
    return tuple(sorted(top))


def compositions(components: Mapping[str, Claim]) -> list[dict[str, object]]:
    """Return CycloneDX's `compositions`, which say how complete the SBOM is.

    The root is complete, because every file is either listed or owned by a listed package. Each package is incomplete,
    because the scanner finds code that was linked or bundled into its files only where that code left a record.
    """
    installed = (claim for claim in components.values() if claim.purl and not claim.is_embedded)
    packages = sorted(claim.ref for claim in installed if claim.type != MODEL_TYPE)
    return [
        {"bom-ref": "envbuild:every-file", "aggregate": "complete", "assemblies": [ROOT_REF]},
        {"bom-ref": NOT_EXAMINED, "aggregate": "incomplete", "assemblies": packages},
    ]


def _components(inventory: Inventory) -> Iterator[Claim]:
    if system := inventory.system:
        yield Claim(f"os:{system.id}", "operating-system", system.id, system.version, description=system.name)
    # Vendored copies come last, so that each one follows its parent.
    yield from map(_package_claim, sorted(inventory.packages, key=lambda package: package.parent is not None))
    yield from map(_model_claim, inventory.models)
    yield from _file_claims(inventory)
    yield from map(_embedded_claim, inventory.embedded)


def _package_claim(package: Package) -> Claim:
    return Claim(
        escaped(package.ref),
        "application" if package.ecosystem == "generic" else "library",
        package.name,
        package.version,
        package.purl,
        hex_of(package.digest),
        package.description,
        package.supplier,
        package.licenses,
        paths=(escaped(package.location),),
        properties=_properties(
            "envbuild:package:",
            source=f"{package.source}@{package.source_version}" if package.source else "",
            provides=",".join(package.provides),
            files=str(package.file_count) if package.file_count else "",
            modified="true" if package.modified else "",
        ),
        parent=escaped(package.parent) if package.parent else None,
        depends=tuple(sorted(map(escaped, package.depends))),
    )


def _embedded_claim(package: Package) -> Claim:
    """Describe a package inside a file. It is nested in the package that ships the file, or else in the file."""
    return Claim(
        _EMBEDDED_REF + escaped(package.ref),
        "library",
        package.name,
        package.version,
        package.purl,
        licenses=package.licenses,
        paths=(escaped(package.place),),
        properties=_properties("envbuild:package:", embedded=package.embedded or ""),
        parent=escaped(package.parent or f"file:{package.location}"),
    )


def _model_claim(model: Model) -> Claim:
    properties = _properties(
        "envbuild:model:",
        format=model.format,
        pickle="true" if model.pickle else "false",
        risk=model.risk,
        owner=model.owner or "",
    )
    claim = Claim(
        f"model:{model.digest}",
        MODEL_TYPE,
        escaped(basename(model.paths[0])),
        sha256=hex_of(model.digest),
        paths=tuple(sorted(map(escaped, model.paths))),
        # Unlike the other properties, the imports are stated even when there are none.
        properties=tuple(sorted((*properties, ("envbuild:model:imports", ",".join(model.imports))))),
    )
    card = model.card
    if card is None:
        return claim
    details = _properties(
        "envbuild:model:",
        repository=card.repository,
        library=card.library,
        base_models=",".join(card.base_models),
        datasets=",".join(card.datasets),
        tags=",".join(card.tags),
    )
    return claim._replace(
        version=card.revision,
        purl=card.purl,
        supplier=card.repository.rpartition("/")[0],
        licenses=(card.license,) if card.license else (),
        card=CardClaim(card.task, card.architecture, details),
    )


def _file_claims(inventory: Inventory) -> Iterator[Claim]:
    """Yield the files that no package accounts for, that packages disagree about, or that were not examined in full."""
    overlaps, unexamined = dict(inventory.overlaps), dict(inventory.unexamined)
    for file in inventory.files() if overlaps or unexamined else inventory.stray_files():
        if file.is_stray or file.path in overlaps or file.path in unexamined:
            yield _file_claim(file, overlaps.get(file.path, ()), unexamined.get(file.path, ""))


def _file_claim(file: File, overlapping: tuple[str, ...], not_examined: str) -> Claim:
    if not file.content:
        status = "unread"
    elif file.modified or overlapping:
        status = "modified"
    elif file.owner is None:
        status = "unowned"
    else:
        status = "unexamined"
    path, link = escaped(file.path), file.kind == "symlink"
    properties = _properties(
        "envbuild:file:",
        status=status,
        owner=escaped(file.owner or ""),
        target=escaped(file.content) if link else "",
        overlap=",".join(ref.partition("#")[0] for ref in overlapping),
        not_examined=not_examined,
    )
    return Claim(f"file:{path}", "file", path, sha256="" if link else file.content, properties=properties)


def _properties(prefix: str, **values: str) -> Properties:
    """Return a property for each value that is not empty. An underscore in a keyword becomes a dash."""
    return tuple(sorted((prefix + key.replace("_", "-"), value) for key, value in values.items() if value))


def escaped(path: str) -> str:
    """Return a path as valid, printable text, with Python's escapes for any other character.

    Backslashes are doubled, so that no two paths give the same text.
    """
    if path.isprintable() and "\\" not in path:
        return path
    return "".join(c if c.isprintable() and c != "\\" else c.encode("unicode_escape").decode() for c in path)
