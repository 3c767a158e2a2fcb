"""The spec's Nix packages: evaluated when they are locked, and realised before the image is built."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from envbuild_builder.build.errors import BuildError
from envbuild_builder.build.nix_store import Nix
from envbuild_builder.build.sources import EXPORTED_CLOSURE, LIBRARY, copy_entries, flake_entries, reachable
from envbuild_builder.ecosystems.flakes.resolver import FlakeReference, references
from envbuild_builder.lock.file import Lock
from envbuild_builder.spec.loading import Spec
from envbuild_core.errors import InputError

_STORE_PATH = re.compile(r"/nix/store/[0-9a-z]{32}-[\w+.?=-]+", re.ASCII)
_PINNED = ("--no-update-lock-file", "--option", "accept-flake-config", "false", "--option", "flake-registry", "")
_NO_BUILDING = ("--option", "allow-import-from-derivation", "false")


@dataclass(frozen=True)
class Packages:
    outputs: Mapping[str, list[str]]
    """The store paths of each package, by its label."""
    from_cache: bool


def pin(nix: Nix, spec: Spec, reference: FlakeReference, revision: str | None = None) -> dict[str, Any]:
    """The package's entry in the lock, as its flake has it today or at `revision`."""
    url = _local_copy(nix, spec, reference) if reference.local else reference.at(revision)
    try:
        refresh = () if revision else ("--refresh",)
        locked = json.loads(nix.run("nix", "flake", "metadata", "--json", *refresh, *_PINNED, "--", url))["locked"]
        if url.startswith("git") and "rev" not in locked:
            raise InputError(f"{reference.text} has uncommitted changes", hint="commit them, or write ./FOLDER#PACKAGE")
        installable = f"{url if reference.local else reference.at(locked.get('rev'))}#{reference.attribute}"
        describe = (LIBRARY / "package.nix").read_text()
        found = nix.run("nix", "eval", "--json", "--apply", describe, *_PINNED, *_NO_BUILDING, "--", installable)
    except BuildError as error:
        unlocked = "requires lock file changes" in error.message
        raise InputError(
            f"cannot evaluate {reference.text}: {error.message.removeprefix('Nix failed: ')}",
            hint="run `nix flake lock` in that flake, so that its own inputs are pinned" if unlocked else None,
        ) from None
    identity = {"name": reference.attribute, "version": locked.get("rev") or locked["narHash"]}
    return identity | {"revision": locked.get("rev"), "narHash": locked["narHash"], **json.loads(found)}


def locked_outputs(lock: Lock) -> list[str]:
    entries = lock.sections["nix"].details.get("packages", []) if "nix" in lock.sections else []
    paths = [path for entry in entries for path in entry.get("outputs", {}).values()]
    if not all(isinstance(path, str) and _STORE_PATH.fullmatch(path) for path in paths):
        raise InputError("the lock's section `nix` has an invalid store path", hint="run `envbuild lock --upgrade`")
    return paths


def realise_packages(nix: Nix, spec: Spec, lock: Lock, *, trust_cache: bool) -> Packages:
    """Put every package in the store: from exported sources, a binary cache or its flake's own build."""
    paths = locked_outputs(lock)
    if not paths:
        return Packages({}, False)
    exported = spec.folder / EXPORTED_CLOSURE
    if nix.missing(paths) and exported.exists():
        nix.run("nix-store", "--import", stdin=exported)
    outputs: dict[str, list[str]] = {}
    from_cache = False
    for reference, entry in zip(references(spec), lock.sections["nix"].details["packages"], strict=False):
        own = list(entry["outputs"].values())
        if nix.missing(own):
            _realise(nix, spec, reference, entry, trust_cache)
        if _made_elsewhere(nix, own):
            from_cache = True
            if not trust_cache:
                raise _needs_trust(reference)
        outputs.setdefault(reference.label, []).extend(own)
    return Packages(outputs, from_cache)


def _realise(nix: Nix, spec: Spec, reference: FlakeReference, entry: Mapping[str, Any], trust_cache: bool) -> None:
    found = pin(nix, spec, reference, entry["revision"])
    if (found["narHash"], found["outputs"]) != (entry["narHash"], entry["outputs"]):
        raise BuildError(
            f"{reference.text} is no longer what was locked: its hash is {found['narHash']}, not {entry['narHash']}",
            hint=f"if that is expected, run `envbuild lock --upgrade-package {reference.attribute}`",
        )
    wanted = f"{found['derivation']}!{','.join(found['outputs'])}"
    if not trust_cache and nix.would_substitute(wanted):
        raise _needs_trust(reference)
    nix.realise(wanted, use_caches=trust_cache, public_cache=True)


def _made_elsewhere(nix: Nix, outputs: list[str]) -> bool:
    """Whether the store took the package, or anything it was built with, on trust. A content hash needs no trust."""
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


def _local_copy(nix: Nix, spec: Spec, reference: FlakeReference) -> str:
    """A copy that is the same in every checkout: Nix would otherwise see git's state and the files' times."""
    folder, name = reachable(spec, reference.flake, reference.text), f"flake-{os.urandom(4).hex()}"
    if not (folder / "flake.nix").is_file():
        raise InputError(f"{spec.path}: {reference.flake} has no flake.nix")
    copy_entries(flake_entries(folder, spec), folder, nix.scratch / name)
    return f"path:./{name}"
