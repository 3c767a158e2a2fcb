"""Running Nix on the spec's flakes: evaluating a package to lock it, and realising it before the image is built."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from envbuild_builder.ecosystems.flakes.entries import FlakePackage, FlakesSection
from envbuild_builder.ecosystems.flakes.references import FlakeReference
from envbuild_builder.ecosystems.protocol import LockRequest, StorePreparation
from envbuild_builder.nix_store.client import NixStore, open_nix
from envbuild_builder.nix_store.errors import BuildError
from envbuild_builder.nix_store.version import OLDEST_NIX_FOR_NIXPKGS, UPGRADE_NIX, dotted
from envbuild_builder.paths import EXPORTED_DOWNLOADS, LIBRARY
from envbuild_builder.spec.local_files import copy_entries
from envbuild_builder.spec.model import Spec
from envbuild_core import progress
from envbuild_core.errors import HostError, InputError
from envbuild_core.home import Home

_EXPORTED_CLOSURE = "nix-packages"
"""The file among an export's downloads that holds the packages and everything that they refer to."""

_PINNED = ("--no-update-lock-file", "--option", "accept-flake-config", "false", "--option", "flake-registry", "")
_NO_BUILDING = ("--option", "allow-import-from-derivation", "false")


def pin(request: LockRequest[FlakesSection], references: Sequence[FlakeReference]) -> FlakesSection:
    """Return the section for `references`. A remote flake keeps its old pin unless it is being upgraded."""
    earlier = {old.reference: old for old in request.previous.packages} if request.previous else {}
    packages = []
    with open_nix(request.home) as nix:
        for reference in references:
            may_keep = not reference.local and reference.attribute not in request.upgrade
            if may_keep and reference.digest in earlier:
                packages.append(earlier[reference.digest])
            else:
                packages.append(_evaluate(nix, request.spec, reference))
    return FlakesSection(artifacts=(), packages=tuple(packages))


def realise_packages(
    nix: NixStore, spec: Spec, references: Sequence[FlakeReference], section: FlakesSection, *, trust_cache: bool
) -> StorePreparation:
    """Put every package into the store, from exported sources, from a binary cache, or by building it."""
    paths = section.outputs()
    if not paths:
        return StorePreparation()
    exported = spec.folder / EXPORTED_DOWNLOADS / _EXPORTED_CLOSURE
    if nix.missing(paths) and exported.exists():
        nix.run("nix-store", "--import", stdin=exported)
    by_label: dict[str, list[str]] = {}
    from_cache = False
    for reference, package in zip(references, section.packages, strict=False):
        outputs = list(package.outputs.values())
        if nix.missing(outputs):
            _realise(nix, spec, reference, package, trust_cache)
        if _made_elsewhere(nix, outputs):
            from_cache = True
            if not trust_cache:
                raise _needs_trust(reference)
        by_label.setdefault(reference.label, []).extend(outputs)
    packages = [{"flake": label, "outputs": outputs} for label, outputs in by_label.items()]
    return StorePreparation({"nixPackages": packages}, tuple(paths), from_cache)


def export_closure(
    spec: Spec, references: Sequence[FlakeReference], section: FlakesSection, downloads: Path, home: Home
) -> None:
    """Write the packages and everything that they refer to into the exported folder `downloads`."""
    if paths := section.outputs():
        with open_nix(home) as nix:
            realise_packages(nix, spec, references, section, trust_cache=True)
            closure = nix.each("--query", "--requisites", paths=paths)
            nix.run("nix-store", "--export", *closure, stdout=downloads / _EXPORTED_CLOSURE)


def _evaluate(nix: NixStore, spec: Spec, reference: FlakeReference, revision: str | None = None) -> FlakePackage:
    """Return the package's entry for the lock, as its flake has it today or at `revision`."""
    url = _local_copy(nix, spec, reference) if reference.local else reference.at(revision)
    progress.detail(f"evaluating {reference.label}")
    try:
        refresh = () if revision else ("--refresh",)
        metadata = json.loads(nix.run("nix", "flake", "metadata", "--json", *refresh, *_PINNED, "--", url))
        locked = metadata["locked"]
        if url.startswith("git") and "rev" not in locked:
            raise InputError(f"{reference.text} has uncommitted changes", hint="commit them, or write ./FOLDER#PACKAGE")
        nar_hash = _nar_hash(nix, metadata)
        installable = f"{url if reference.local else reference.at(locked.get('rev'))}#{reference.attribute}"
        describe = (LIBRARY / "package.nix").read_text()
        answer = nix.run("nix", "eval", "--json", "--apply", describe, *_PINNED, *_NO_BUILDING, "--", installable)
    except BuildError as error:
        problem = f"cannot evaluate {reference.text}: {error.message.removeprefix('Nix failed: ')}"
        raise InputError(problem, hint=_evaluation_hint(nix, error)) from None
    except HostError as error:
        raise HostError(f"cannot evaluate {reference.text}: {error.message}", hint=error.hint) from None
    described = json.loads(answer)
    return FlakePackage(
        name=reference.attribute,
        version=locked.get("rev") or nar_hash,
        revision=locked.get("rev"),
        nar_hash=nar_hash,
        derivation=described["derivation"],
        outputs=described["outputs"],
        reference=reference.digest,
    )


def _nar_hash(nix: NixStore, metadata: dict[str, Any]) -> str:
    """Return the hash of a flake's files. Determinate Nix leaves it out of the metadata, but `prefetch` gives it."""
    if known := metadata["locked"].get("narHash"):
        return str(known)
    return str(json.loads(nix.run("nix", "flake", "prefetch", "--json", *_PINNED, "--", metadata["url"]))["hash"])


def _evaluation_hint(nix: NixStore, error: BuildError) -> str | None:
    if "requires lock file changes" in error.message:
        return "run `nix flake lock` in that flake, so that its own inputs are pinned"
    # On an old Nix, nixpkgs can fail on syntax or on a missing builtin before it reaches its own check of the version.
    if nix.version.level < OLDEST_NIX_FOR_NIXPKGS and re.search("syntax error|' missing|undefined var", error.message):
        needed = dotted(OLDEST_NIX_FOR_NIXPKGS)
        return f"this is {nix.version.description}, and nixpkgs needs {needed}; if the flake uses it, {UPGRADE_NIX}"
    return None


def _realise(nix: NixStore, spec: Spec, reference: FlakeReference, locked: FlakePackage, trust_cache: bool) -> None:
    """Build or substitute one package, after checking that its flake still gives what was locked."""
    found = _evaluate(nix, spec, reference, locked.revision)
    if (found.nar_hash, found.outputs) != (locked.nar_hash, locked.outputs):
        raise BuildError(
            f"{reference.text} is no longer what was locked: its hash is {found.nar_hash}, not {locked.nar_hash}",
            hint=f"if that is expected, run `envbuild lock --upgrade-package {reference.attribute}`",
        )
    wanted = f"{found.derivation}!{','.join(found.outputs)}"
    if not trust_cache and nix.would_substitute(wanted):
        raise _needs_trust(reference)
    nix.realise(wanted, use_caches=trust_cache, public_cache=True)


def _made_elsewhere(nix: NixStore, outputs: list[str]) -> bool:
    """Return whether the store took the package, or anything that it was built with, on trust.

    Nix marks a path that it built itself as `ultimate`. A content-addressed path (`ca`) needs no trust.
    """
    derivers = {info["deriver"] for info in nix.path_info(outputs).values() if info.get("deriver")}
    needed = nix.each(
        "--query", "--requisites", "--include-outputs", paths=[*outputs, *derivers - nix.missing(derivers)]
    )
    return not all(info.get("ultimate") or info.get("ca") for info in nix.path_info(needed).values())


def _needs_trust(reference: FlakeReference) -> BuildError:
    return BuildError(
        f"{reference.text} comes from a binary cache or another machine",
        hint="add --trust-cache to sign it all the same; the provenance will say so",
    )


def _local_copy(nix: NixStore, spec: Spec, reference: FlakeReference) -> str:
    """Copy a local flake and return the copy's URL. In place, Nix would see git's state and the files' times."""
    folder, name = reference.folder(spec), f"flake-{os.urandom(4).hex()}"
    if not (folder / "flake.nix").is_file():
        raise InputError(f"{spec.path}: {reference.flake} has no flake.nix")
    copy_entries(reference.entries(spec), folder, nix.scratch / name)
    return f"path:./{name}"
