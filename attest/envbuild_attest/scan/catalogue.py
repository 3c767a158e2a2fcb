"""Making the inventory of a tree of files: its packages, its models, and the owner and hash of every file."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from envbuild_attest.scan.cataloguers.system import BOOT_LAYERS, read_system
from envbuild_attest.scan.cataloguers.table import CATALOGUERS
from envbuild_attest.scan.contents import FileContent, read_contents
from envbuild_attest.scan.embedded.search import find_embedded
from envbuild_attest.scan.index import TreeIndex
from envbuild_attest.scan.inventory import File, Inventory, Model, ModelCard, Package, pack
from envbuild_attest.scan.models.sighting import Sighting
from envbuild_attest.scan.ownership import Ownership
from envbuild_attest.scan.tree import FileTree, TreeEntry


def scan_tree(tree: FileTree, *, previous: Inventory | None = None, changed: Collection[str] = ()) -> Inventory:
    """Return the inventory of a tree.

    Given the `previous` inventory of the same tree, this reads only the package records, the lists of embedded
    packages, and the files that are new or in `changed`.
    """
    if previous is None:
        return catalogue(TreeIndex(tree))
    boot = [package for package in previous.packages if package.location in BOOT_LAYERS]
    return catalogue(TreeIndex(tree), boot, _unchanged(previous, frozenset(changed)))


def catalogue(
    index: TreeIndex, boot: Iterable[Package] = (), known: Mapping[str, FileContent] | None = None
) -> Inventory:
    """Return the inventory of an indexed tree.

    `boot` has the packages of the kernel and the initrd, which lie outside the tree. The files in `known` are not read
    again, unless their MD5 is needed and missing.
    """
    system = read_system(index)
    ownership = Ownership(index, system)
    with_md5 = {path for path, recorded in ownership.recorded.items() if recorded.startswith("md5:")}
    contents = {path: content for path, content in (known or {}).items() if content.md5 or path not in with_md5}
    unread = [entry for entry in index.entries.values() if entry.kind == "file" and entry.path not in contents]
    contents |= read_contents(index.tree, unread, with_md5)

    entries = [index.entries[path] for path in index.paths]
    files = {entry.path: _file(entry, contents, ownership) for entry in entries if entry.kind != "dir"}
    packages = {package.ref: package for package in (*_packages(ownership.packages, files.values()), *boot)}
    cards = {path: card for cataloguer in CATALOGUERS for path, card in cataloguer.model_cards(index).items()}
    carriers = (file for file in files.values() if file.kind == "file" and contents[file.path].may_carry)
    embedded, unexamined = find_embedded(index, carriers)
    return Inventory(
        tree_digest=_digest(
            f"{entry.path}\0{entry.kind} {entry.mode:o} {entry.uid} {entry.gid}\0"
            f"{'' if entry.kind == 'dir' else files[entry.path].content}\0"
            for entry in entries
        ),
        system=system,
        packages=tuple(packages[ref] for ref in sorted(packages)),
        models=tuple(_models(files.values(), contents, packages, cards)),
        stray=pack(file for file in files.values() if file.is_stray),
        accounted=pack(file for file in files.values() if not file.is_stray),
        embedded=embedded,
        unexamined=unexamined,
        overlaps=ownership.overlaps(),
    )


def _unchanged(previous: Inventory, changed: frozenset[str]) -> dict[str, FileContent]:
    """Return what an earlier inventory knows about the content of each file that is not in `changed`."""
    sightings = {
        path: Sighting(
            model.format, model.pickle, model.risk, frozenset(model.imports), model.reason, model.only_damaged
        )
        for model in previous.models
        for path in model.paths
    }
    carriers = {package.location for package in previous.embedded} | {each.path for each in previous.unexamined}
    return {
        file.path: FileContent(file.content, file.md5, sightings.get(file.path), file.path in carriers)
        for file in previous.files()
        if file.kind == "file" and file.path not in changed
    }


def _file(entry: TreeEntry, contents: Mapping[str, FileContent], ownership: Ownership) -> File:
    """Describe one entry. It is modified if it is not what its owner's record says."""
    owner, recorded = ownership.owners.get(entry.path), ownership.recorded.get(entry.path)
    if entry.kind != "file":
        return File(
            entry.path,
            "symlink" if entry.kind == "symlink" else "other",
            entry.mode,
            entry.target,
            "",
            owner,
            bool(recorded),
        )
    sha256, md5, *_ = contents[entry.path]
    modified = bool(sha256) and recorded not in (None, f"sha256:{sha256}", f"md5:{md5}")
    return File(entry.path, "file", entry.mode, sha256, md5, owner, modified)


def _packages(packages: Mapping[str, Package], files: Iterable[File]) -> Iterator[Package]:
    """Complete each package with the digest, the count and the state of the files that it owns."""
    owned = defaultdict(list)
    for file in files:
        owned[file.owner].append(file)
    for ref, package in packages.items():
        own = owned[ref]
        yield replace(
            package,
            depends=tuple(other for other in package.depends if other in packages),
            digest=_digest(f"{file.path}\0{file.kind}\0{file.content}\0" for file in own) if own else "",
            file_count=len(own),
            modified=package.modified or any(file.modified for file in own),
        )


def _models(
    files: Iterable[File],
    contents: Mapping[str, FileContent],
    packages: Mapping[str, Package],
    cards: Mapping[str, ModelCard],
) -> Iterator[Model]:
    """Yield a model for each distinct model file, with the paths of all its copies and the nearest model card."""
    copies: dict[tuple[str, Sighting], list[File]] = defaultdict(list)
    for file in files:
        if file.kind == "file" and file.content and (sighting := contents[file.path].model):
            copies[file.content, sighting].append(file)
    for (sha256, sighting), same in copies.items():
        owners = [packages[file.owner].purl for file in same if file.owner and not file.modified]
        described = (cards[folder] for folder in sorted(cards, reverse=True) if _any_within(same, folder))
        yield Model(
            digest=f"sha256:{sha256}",
            paths=tuple(file.path for file in same),
            format=sighting.format,
            pickle=sighting.pickle,
            risk=sighting.risk,
            imports=tuple(sorted(sighting.imports)),
            reason=sighting.reason,
            owner=owners[0] if len(owners) == len(same) else None,
            card=next(described, None),
            only_damaged=sighting.only_damaged,
            from_debian=all(
                file.md5 and not file.modified and file.owner and packages[file.owner].ecosystem == "deb"
                for file in same
            ),
        )


def _any_within(files: Iterable[File], folder: str) -> bool:
    return any(f"{file.path}/".startswith(f"{folder}/") for file in files)


def _digest(records: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for record in records:
        digest.update(record.encode(errors="surrogateescape"))
    return f"sha256:{digest.hexdigest()}"
