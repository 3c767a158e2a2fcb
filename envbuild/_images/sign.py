"""Signing a new image from its spec, and adding a signature to an image that is already admitted.

`sign_all` builds each image and passes it to `sign_image`, which scans it and signs its provenance and SBOM. `resign`
signs existing statements again. Both end in `signature.store_signature`.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from envbuild._images.export import add_attestation, write_export
from envbuild._images.refs import parse_ref
from envbuild._images.signature import SignedImage, store_signature
from envbuild_attest.admission import admit
from envbuild_attest.admission.gather.inventory import live_inventory
from envbuild_attest.policy import load_policy
from envbuild_attest.policy.purls import PackagePattern
from envbuild_attest.scan.inventory import Inventory
from envbuild_attest.signing.attest import Signatory, attest, endorse
from envbuild_attest.signing.git_source import find_source
from envbuild_attest.signing.options import SigningOptions, choose_signatory
from envbuild_attest.signing.provenance import BuildRecord, ResolvedDependency
from envbuild_builder.specfile.loading import find_spec, load_spec
from envbuild_core.audit.log import AuditLog
from envbuild_core.errors import EnvbuildError, InputError
from envbuild_core.home import Home
from envbuild_core.image.store import Store
from envbuild_core.text import count

if TYPE_CHECKING:
    from envbuild_builder.build.image import BuiltImage

StrPath = str | os.PathLike[str]


def sign(
    spec: StrPath | None = None,
    *,
    key: StrPath | None = None,
    keyless: bool = False,
    identity_token: str | None = None,
    trust_config: StrPath | None = None,
    trust_cache: bool = False,
    out: StrPath | None = None,
    ask_password: Callable[[str], str | None] | None = None,
) -> SignedImage:
    """Build a locked spec if necessary, scan the image, and sign its provenance and SBOM.

    `key` is a private key's file, or `env://NAME` for a key in a variable. If the key is encrypted and no variable
    holds its password, `ask_password` is called with a prompt. `keyless`, `identity_token` and `trust_config` each
    choose Sigstore instead. With none of these, the signer is the key in ENVBUILD_KEY, or else the CI job's identity,
    or else this host's own key, which is generated on first use.

    `trust_cache` lets the build use Nix's binary caches. `out` is a folder to which the signed image is exported.
    """
    (signed,) = sign_all(
        [find_spec(spec)],
        key=key,
        keyless=keyless,
        identity_token=identity_token,
        trust_config=trust_config,
        trust_cache=trust_cache,
        out=out,
        ask_password=ask_password,
    )
    return signed


def sign_all(
    specs: Iterable[StrPath],
    *,
    key: StrPath | None = None,
    keyless: bool = False,
    identity_token: str | None = None,
    trust_config: StrPath | None = None,
    trust_cache: bool = False,
    out: StrPath | None = None,
    ask_password: Callable[[str], str | None] | None = None,
    on_signed: Callable[[SignedImage], object] | None = None,
) -> list[SignedImage]:
    """Do what `sign` does for each of several spec files, unlocking the key or signing in only once.

    Every spec and lock is checked before the first build. `on_signed` is called with each image as soon as it is done.
    If there is more than one spec, each image is exported to a folder of its name under `out`.
    """
    from envbuild_builder.lock.file import read_fitting_lock

    paths = [Path(specs)] if isinstance(specs, str | os.PathLike) else [Path(spec) for spec in specs]
    home = Home.current()
    # A mistake in the policy or in any spec is reported before a key is generated or a build starts.
    load_policy(None, home)
    for path in paths:
        read_fitting_lock(load_spec(path))

    images = []
    with choose_signatory(SigningOptions(key, keyless, identity_token, trust_config, ask_password), home) as signatory:
        for path in paths:
            built, record = _build_with_record(path, home, trust_cache=trust_cache)
            with Store(home).keep(built.digest) as folder:
                expected = [item.purl for item in built.inputs if item.installed and item.purl]
                signed = sign_image(built.digest, record, expected, signatory, home)
                if out is not None:
                    target = Path(out, built.name) if len(paths) > 1 else Path(out)
                    write_export(folder, target, home)
                    signed = replace(signed, exported=target)
            images.append(signed)
            if on_signed is not None:
                on_signed(signed)
    return images


def resign(
    ref: StrPath,
    *,
    key: StrPath | None = None,
    keyless: bool = False,
    identity_token: str | None = None,
    trust_config: StrPath | None = None,
    policy: StrPath | None = None,
    ask_password: Callable[[str], str | None] | None = None,
) -> SignedImage:
    """Add a signature to an image, without rebuilding it or changing its provenance and SBOM.

    The image must pass a deep verification under `policy`, or `AdmissionRefused` is raised. The signer is chosen as in
    `sign`. If `ref` is an exported folder, the signature is added to that folder as well as to the store.
    """
    home = Home.current()
    rules = load_policy(None if policy is None else Path(policy), home)
    candidate = parse_ref(ref).locate(home)
    with (
        admit(candidate, policy=rules, home=home, log=AuditLog(home.audit_log), deep=True) as admitted,
        choose_signatory(SigningOptions(key, keyless, identity_token, trust_config, ask_password), home) as signatory,
    ):
        signer, attestation = endorse(admitted.verdict.signers[0].attestation, signatory)
        signed = store_signature("resign", admitted.image, signer, attestation, signatory, rules, home)
        if candidate.folder == Store(home).folder(signed.digest):
            return signed
        add_attestation(candidate.folder, attestation)
        return replace(signed, exported=candidate.folder)


def sign_image(digest: str, record: BuildRecord, expected: list[str], signatory: Signatory, home: Home) -> SignedImage:
    """Scan a stored image and sign its provenance and SBOM. It must hold the packages whose purls are `expected`."""
    from envbuild_attest.sbom.write import render

    with Store(home).open(digest) as image:
        image.check_chunks()
        inventory = live_inventory(image, home)
        _require_packages(expected, inventory, record.name)
        sbom = render(inventory, name=image.config.name, digest=digest)
        signer, attestation = attest(image.manifest, record, sbom, signatory)
        return store_signature("sign", image, signer, attestation, signatory, load_policy(None, home), home)


def _build_with_record(path: Path, home: Home, *, trust_cache: bool) -> tuple["BuiltImage", BuildRecord]:
    """Build a spec, and collect the facts about the build that its provenance will state."""
    from envbuild._images.build import build

    started = datetime.now(UTC)
    built = build(path, trust_cache=trust_cache)
    spec = load_spec(built.spec)
    files = {name: spec.folder / name for name in (spec.path.name, spec.lock_path.name, *built.local_files)}
    return built, BuildRecord(
        name=built.name,
        spec=spec.path.name,
        spec_digest=built.spec_digest,
        lock=spec.lock_path.name,
        lock_digest=built.lock_digest,
        inputs=[ResolvedDependency(item.name, item.version, item.sha256, item.purl) for item in built.inputs],
        local_files=built.local_files,
        source=find_source(spec.folder, files, home),
        trust_cache=trust_cache,
        from_cache=built.from_cache,
        started=started,
    )


def _require_packages(expected: list[str], inventory: Inventory, name: str) -> None:
    """Raise if the scan did not find a package that the lock installs, since the provenance would then mislead."""
    found = set()
    for package in inventory.packages:
        with suppress(InputError):
            found.add(PackagePattern.parse(package.purl))
    missing = [purl for purl in expected if PackagePattern.parse(purl) not in found]
    if missing:
        raise EnvbuildError(
            f"`{name}` was not signed: the image lacks {count(len(missing), 'locked package')}: "
            + ", ".join(missing[:10]),
            hint="a `setup` command or a [files] entry may have removed or replaced it; change the spec instead",
        )
