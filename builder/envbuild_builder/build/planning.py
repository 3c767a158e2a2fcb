"""One build in one Nix store: evaluate the library, provide the downloads, realise, and copy the result out."""

import json
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from envbuild_builder.build.errors import BuildError
from envbuild_builder.build.nix_store import Nix
from envbuild_builder.build.seed import write_seed
from envbuild_builder.build.sources import EXPORTED_DOWNLOADS, LIBRARY, Sources
from envbuild_builder.ecosystems.debian.resolver import SEED_PACKAGE
from envbuild_builder.fetch.downloads import cached_path
from envbuild_builder.lock.file import Artifact
from envbuild_builder.spec.loading import Spec
from envbuild_core import __version__
from envbuild_core.home import Home
from envbuild_core.image.folder import describe
from envbuild_core.image.manifest import INITRD, KERNEL, LOCK, ROOTFS, VERITY, Verity


@dataclass(frozen=True)
class Plan:
    derivation: str
    output: str
    downloads: Mapping[str, str]
    """The store path of each download by its SHA-256, and of the `seed`."""


def evaluate(nix: Nix, sources: Sources, packages: Mapping[str, list[str]], variant: str | None) -> Plan:
    """Write the derivations. `packages` gives the store paths of each Nix package."""
    spec = sources.spec
    request = {
        "lock": sources.lock.to_json(),
        "spec": {
            "setup": spec.setup,
            "env": dict(spec.env),
            "files": dict(spec.files),
            "debian": {"documentation": spec.debian.documentation},
        },
        "root": str(spec.folder.resolve()),
        "guest": str(sources.guest.resolve()),
        "version": __version__,
        "nixPackages": [{"flake": flake, "outputs": outputs} for flake, outputs in packages.items()],
        "variant": variant,
    }
    file = nix.scratch / "request.json"
    file.write_bytes(json.dumps(request, ensure_ascii=False).encode(errors="surrogateescape"))
    options = ("--eval", "--strict", "--json", "--read-write-mode", "--option", "substitute", "false")
    return Plan(
        **json.loads(nix.run("nix-instantiate", *options, LIBRARY / "driver.nix", "--argstr", "requestFile", file))
    )


def provide_downloads(nix: Nix, plan: Plan, sources: Sources, home: Home) -> None:
    """Put into the store the downloads that it lacks, so that Nix itself needs no mirror and no credential."""
    spec, lock = sources.spec, sources.lock
    missing = nix.missing(plan.downloads.values())
    if not missing:
        return
    seed = next(
        item for item in lock.artifacts() if item.name == SEED_PACKAGE and "tools" in item.details.get("roles", ())
    )
    wanted = [item for item in lock.artifacts() if plan.downloads[item.sha256] in missing]
    files = downloaded([seed, *wanted], spec, home)
    added = nix.each("--add-fixed", "sha256", paths=sorted({files[item.sha256] for item in wanted}))
    if plan.downloads["seed"] in missing:
        added += nix.each("--add-fixed", "--recursive", "sha256", paths=[write_seed(files[seed.sha256], nix.scratch)])
    for item in wanted:
        if plan.downloads[item.sha256] not in added:
            files[item.sha256].unlink(missing_ok=True)
            raise BuildError(f"the cached download of {item.name} was damaged, and is removed", hint="run this again")
    if missing.difference(added):
        raise BuildError(f"the `seed` in {spec.lock_path} is not that of its busybox", hint="`envbuild lock --upgrade`")


def downloaded(artifacts: list[Artifact], spec: Spec, home: Home) -> dict[str, Path]:
    """The files of `artifacts`: from the cache, from exported sources beside the spec, or else from a mirror."""
    from envbuild_builder.fetch import fetcher

    for item in artifacts:
        exported = spec.folder / EXPORTED_DOWNLOADS / item.sha256
        if exported.exists() and not cached_path(item.sha256, home).exists():
            fetcher.adopt(exported, item, home)
    return fetcher.fetch_all(artifacts, home)


def _steps(nix: Nix, derivation: str) -> list[str]:
    """The outputs of the library's derivations that `derivation` rests on, its own included."""
    needed = nix.each("--query", "--requisites", paths=[derivation])
    own = [path for path in needed if path.endswith(".drv") and "-envbuild-" in path and "-envbuild-seed" not in path]
    return nix.each("--query", "--outputs", paths=own)


def built_here(nix: Nix, plan: Plan) -> bool:
    """Whether this store built every step itself. A step that it no longer has may have come from anywhere."""
    outputs = _steps(nix, plan.derivation)
    known = nix.path_info(outputs)
    return all(known.get(output, {}).get("ultimate") for output in outputs)


def stage(nix: Nix, plan: Plan, sources: Sources, folder: Path) -> str:
    """Copy the result into the new `folder`, add the lock, the config and the manifest, and give the image digest."""
    spec, result = sources.spec, nix.real(plan.output)
    folder.mkdir()
    for name in (ROOTFS, VERITY, KERNEL, INITRD):
        _copy(result / name, folder / name)
    (folder / LOCK).write_bytes(sources.lock.to_bytes())
    verity = Verity(**json.loads((result / "verity.json").read_bytes()))
    return describe(folder, name=spec.name, verity=verity, env=spec.env, sandbox=spec.sandbox).digest


def _copy(source: Path, target: Path) -> None:
    """Where the file system can, the copy shares the original's blocks."""
    with source.open("rb") as reader, target.open("wb") as writer:
        try:
            while os.copy_file_range(reader.fileno(), writer.fileno(), 1 << 30):
                pass
        except OSError:
            shutil.copyfileobj(reader, writer)
