"""Everything that an SBOM says about an inventory, as plain values.

`write` turns these into CycloneDX and `read` turns CycloneDX back into these. So a signed SBOM is compared by its
meaning, and not by how one version of a library happened to lay it out.
"""

import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from posixpath import basename
from typing import NamedTuple

from envbuild_attest.scan.inventory import File, Inventory, Model, Package
from envbuild_core.digests import hex_of

SPEC_VERSION = "1.6"
ROOT = "root"
TREE_DIGEST = "envbuild:tree:digest"
SCANNER_REVISION = "envbuild:scanner:revision"
MEASURED = (TREE_DIGEST, SCANNER_REVISION)
NOT_EXAMINED = "envbuild:not-examined"
NOT_EXAMINED_TEXT = "code that is linked statically, bundled or copied into a file without its package's record"
MODEL_TYPE = "machine-learning-model"

Properties = tuple[tuple[str, str], ...]


class Card(NamedTuple):
    task: str = ""
    architecture: str = ""
    properties: Properties = ()


class Claim(NamedTuple):
    """One component. Every tuple in it is sorted."""

    ref: str
    type: str
    name: str
    version: str = ""
    purl: str = ""
    sha256: str = ""
    description: str = ""
    supplier: str = ""
    licenses: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    properties: Properties = ()
    card: Card | None = None
    parent: str | None = None
    depends: tuple[str, ...] = ()

    @property
    def cataloguer(self) -> str:
        """As `scan.revision` names them."""
        kinds = {MODEL_TYPE: "models", "file": "files", "operating-system": "system"}
        return kinds.get(self.type) or self.purl.removeprefix("pkg:").partition("/")[0]


@dataclass(frozen=True)
class Claims:
    root: Claim
    components: Mapping[str, Claim]
    """By `ref`, each parent before what it carries."""

    @property
    def serial_number(self) -> uuid.UUID:
        return uuid.uuid5(uuid.NAMESPACE_URL, f"envbuild:{self.root.sha256}")


def claims_of(inventory: Inventory, *, name: str, digest: str | None) -> Claims:
    components = {claim.ref: claim for claim in _components(inventory)}
    root = Claim(
        ROOT,
        "container" if digest else "file",
        _text(name),
        version=digest or "",
        sha256=hex_of(digest or inventory.tree_digest),
        depends=top_level(components),
    )
    return Claims(root, components)


def top_level(components: Mapping[str, Claim]) -> tuple[str, ...]:
    """What the image itself depends on: all that nothing else needs, and a way into each cycle."""
    needed = {ref for claim in components.values() for ref in claim.depends}
    refs = (ref for ref, claim in components.items() if claim.type != "file" and not claim.parent)
    top, reached = [], set()
    for ref in sorted(refs, key=lambda ref: (ref in needed, ref)):
        if ref not in reached:
            top.append(ref)
            pending = [ref]
            while pending:
                if (other := pending.pop()) not in reached and other in components:
                    reached.add(other)
                    pending += components[other].depends
    return tuple(sorted(top))


def compositions(components: Mapping[str, Claim]) -> list[dict[str, object]]:
    """Every file is accounted for. What any one file was made from is not looked into."""
    opaque = sorted(ref for ref, claim in components.items() if claim.purl and claim.type != MODEL_TYPE)
    return [
        {"bom-ref": "envbuild:every-file", "aggregate": "complete", "assemblies": [ROOT]},
        {"bom-ref": NOT_EXAMINED, "aggregate": "incomplete", "assemblies": opaque},
    ]


def _components(inventory: Inventory) -> Iterator[Claim]:
    if system := inventory.system:
        yield Claim(f"os:{system.id}", "operating-system", system.id, system.version, description=system.name)
    yield from map(_package, sorted(inventory.packages, key=lambda package: package.parent is not None))
    yield from map(_model, inventory.models)
    yield from map(_file, inventory.stray_files())


def _package(package: Package) -> Claim:
    return Claim(
        _text(package.ref),
        "application" if package.ecosystem == "generic" else "library",
        package.name,
        package.version,
        package.purl,
        hex_of(package.digest),
        package.description,
        package.supplier,
        package.licenses,
        paths=(_text(package.location),),
        properties=_properties(
            "envbuild:package:",
            source=package.source and f"{package.source}@{package.source_version}",
            provides=",".join(package.provides),
            files=str(package.file_count or ""),
            modified="true" if package.modified else "",
        ),
        parent=package.parent and _text(package.parent),
        depends=tuple(sorted(map(_text, package.depends))),
    )


def _model(model: Model) -> Claim:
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
        _text(basename(model.paths[0])),
        sha256=hex_of(model.digest),
        paths=tuple(sorted(map(_text, model.paths))),
        properties=tuple(sorted((*properties, ("envbuild:model:imports", ",".join(model.imports))))),
    )
    if (card := model.card) is None:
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
        card=Card(card.task, card.architecture, details),
    )


def _file(file: File) -> Claim:
    status = "unread" if not file.content else "modified" if file.modified else "unowned"
    path, link = _text(file.path), file.kind == "symlink"
    properties = _properties(
        "envbuild:file:", status=status, owner=_text(file.owner or ""), target=_text(file.content) if link else ""
    )
    return Claim(f"file:{path}", "file", path, sha256="" if link else file.content, properties=properties)


def _properties(prefix: str, **values: str) -> Properties:
    return tuple(sorted((prefix + key.replace("_", "-"), value) for key, value in values.items() if value))


def _text(path: str) -> str:
    """A path as valid, printable text. Backslashes are doubled, so that no two paths give the same text."""
    if path.isprintable() and "\\" not in path:
        return path
    return "".join(c if c.isprintable() and c != "\\" else c.encode("unicode_escape").decode() for c in path)
