"""Signing: a new image from its spec, or one more signature on an image that is admitted today."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from envbuild._images.export import export
from envbuild._images.refs import RegistryReference, parse_ref
from envbuild._images.verify import rehearse
from envbuild_attest.admission import Candidate, admit
from envbuild_attest.admission.gather.inventory import live_inventory
from envbuild_attest.evidence.verify import Signer
from envbuild_attest.policy.model import Grant, Policy, TrustedSigner, load_policy
from envbuild_attest.policy.purls import PackagePattern
from envbuild_attest.scan.inventory import Inventory
from envbuild_attest.signing.attest import Signatory, attest, endorse, superseded
from envbuild_attest.signing.choice import SigningOptions, choose_signatory
from envbuild_attest.signing.provenance import BuildRecord, ResolvedDependency
from envbuild_attest.signing.source import find_source
from envbuild_builder.spec.loading import find_spec, load_spec
from envbuild_core import progress
from envbuild_core.audit.log import AuditLog
from envbuild_core.errors import EnvbuildError, InputError
from envbuild_core.files import locked, remove_tree
from envbuild_core.home import Home
from envbuild_core.image.attestations import ATTESTATIONS, Attestation
from envbuild_core.image.folder import Image
from envbuild_core.image.store import Store
from envbuild_core.text import count

if TYPE_CHECKING:
    from envbuild._images.build import BuiltImage

PathLike = str | os.PathLike[str]

_CATALOGUED = ("pkg:deb/", "pkg:pypi/", "pkg:npm/")


@dataclass(frozen=True)
class SignedImage:
    name: str
    digest: str
    signer: Signer
    warnings: tuple[str, ...]
    """Why this host's policy would refuse the image. Empty when it would boot."""
    exported: Path | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "image": self.digest,
            "signer": asdict(self.signer),
            "warnings": list(self.warnings),
            "exported": self.exported and str(self.exported),
        }


def sign(
    spec: PathLike | None = None,
    *,
    key: PathLike | None = None,
    keyless: bool = False,
    identity_token: str | None = None,
    trust_config: PathLike | None = None,
    trust_cache: bool = False,
    out: PathLike | None = None,
) -> SignedImage:
    """Build a locked spec if need be, scan the image, and sign its provenance and SBOM. `out` exports it.

    `key` is a file or `env://NAME`. Without it the CI system's identity signs, or else this host's own key.
    """
    options = SigningOptions(key, keyless, identity_token, trust_config)
    (signed,) = sign_specs([find_spec(spec)], options, trust_cache=trust_cache, out=None if out is None else Path(out))
    return signed


def resign(
    ref: RegistryReference,
    *,
    key: PathLike | None = None,
    keyless: bool = False,
    identity_token: str | None = None,
    trust_config: PathLike | None = None,
    policy: PathLike | None = None,
) -> SignedImage:
    """Add a signature to an image that `policy` admits today. Its provenance and SBOM stay as they are."""
    options = SigningOptions(key, keyless, identity_token, trust_config)
    return resign_image(ref, options, None if policy is None else Path(policy))


def sign_specs(
    specs: list[Path], options: SigningOptions, *, trust_cache: bool, out: Path | None
) -> Iterator[SignedImage]:
    """Sign each spec in turn. Several are exported to folders of their names under `out`."""
    from envbuild._images.build import build
    from envbuild_builder.lock.file import read_fitting_lock

    home = Home.current()
    load_policy(None, home)  # a mistake in it, or in any spec, is reported before a key is made or a build starts
    for spec in specs:
        read_fitting_lock(load_spec(spec))
    with choose_signatory(options, home) as signatory:
        for spec in specs:
            started = datetime.now(UTC)
            built = build(spec, trust_cache=trust_cache)
            record = _record(built, home, trust_cache=trust_cache, started=started)
            with Store(home).keep(built.digest) as folder:
                expected = [item.purl for item in built.inputs if item.installed and item.purl]
                signed = sign_image(built.digest, record, expected, signatory, home)
                if out:
                    target = out / built.name if len(specs) > 1 else out
                    export(folder, target, home)
                    signed = replace(signed, exported=target)
            yield signed


def sign_image(digest: str, record: BuildRecord, expected: list[str], signatory: Signatory, home: Home) -> SignedImage:
    """Scan and attest a stored image, which must hold the packages whose purls are `expected`."""
    from envbuild_attest.sbom.write import render

    with Store(home).open(digest) as image:
        image.check_chunks()
        inventory = live_inventory(image, home)
        _require_packages(expected, inventory, record.name)
        sbom = render(inventory, name=image.config.name, digest=digest)
        signer, attestation = attest(image.manifest, record, sbom, signatory)
        return _conclude("sign", image, signer, attestation, signatory, load_policy(None, home), home)


def resign_image(ref: RegistryReference, options: SigningOptions, policy_file: Path | None) -> SignedImage:
    """An exported folder gets the new signature too."""
    home = Home.current()
    policy = load_policy(policy_file, home)
    candidate = parse_ref(ref).locate(home)
    with (
        admit(candidate, policy=policy, home=home, log=AuditLog(home.audit_log), deep=True) as admitted,
        choose_signatory(options, home) as signatory,
    ):
        signer, attestation = endorse(admitted.verdict.signers[0].attestation, signatory)
        signed = _conclude("resign", admitted.image, signer, attestation, signatory, policy, home)
        if candidate.folder == Store(home).folder(signed.digest):
            return signed
        _add_to_export(candidate.folder, attestation)
        return replace(signed, exported=candidate.folder)


def _record(built: "BuiltImage", home: Home, *, trust_cache: bool, started: datetime) -> BuildRecord:
    spec = load_spec(built.spec)
    files = {name: spec.folder / name for name in (spec.path.name, spec.lock_path.name, *built.local_files)}
    return BuildRecord(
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
    found = set()
    for package in inventory.packages:
        with suppress(InputError):
            found.add(PackagePattern.parse(package.purl))
    missing = [purl for purl in expected if purl.startswith(_CATALOGUED) and PackagePattern.parse(purl) not in found]
    if missing:
        raise EnvbuildError(
            f"`{name}` was not signed: the image lacks {count(len(missing), 'locked package')}: "
            + ", ".join(missing[:10]),
            hint="a `setup` command or a [files] entry may have removed or replaced it; change the spec instead",
        )


def _keep(digest: str, signer: Signer, attestation: Attestation, signatory: Signatory, home: Home) -> None:
    store = Store(home)
    with locked(home.lock_file("attestations")):
        store.attach(digest, attestation, supersedes=superseded(store.attestations(digest), signer, signatory))


def _add_to_export(folder: Path, attestation: Attestation) -> None:
    """The new folder is whole before one of the same name goes, so the export is never left without its signer."""
    parent = folder / ATTESTATIONS
    staged = parent / f"{attestation.folder}.{os.urandom(4).hex()}"
    try:
        attestation.write(staged)
    except BaseException:
        remove_tree(staged)
        raise
    remove_tree(parent / attestation.folder)
    staged.rename(parent / attestation.folder)


def _conclude(
    event: str, image: Image, signer: Signer, attestation: Attestation, signatory: Signatory, policy: Policy, home: Home
) -> SignedImage:
    """Prove a new signature to a host that trusts its signer, and only then store and log it.

    The result warns of what `policy` would refuse.
    """
    digest, name, folder = image.digest, image.config.name, Store(home).folder(image.digest)
    trusted = rehearse(Candidate(folder, attestations=(attestation,)), _trusting(policy, signer, signatory), home)
    if faults := [reason for check in ("signature", "integrity", "sbom") for reason in trusted.check(check).reasons]:
        raise EnvbuildError(f"`{name}` does not pass its own new signature: {faults[0].code}: {faults[0].message}")
    _keep(digest, signer, attestation, signatory, home)
    AuditLog(home.audit_log).record(event, image=digest, name=name, signers=[signer.id])
    actual = rehearse(Candidate(folder), policy, home)
    counted = any(endorsement.signer == signer for endorsement in actual.signers)
    reasons = dict.fromkeys(actual.reasons + trusted.reasons)
    warnings = tuple(f"the policy would refuse `{name}`: {reason.code}: {reason.message}" for reason in reasons)
    for warning in warnings:
        progress.warn(warning)
    if not counted and actual.admitted:
        progress.note(f"{policy.path} admits `{name}` for its other signers, and does not count {signer.id}")
    return SignedImage(name, digest, signer, warnings)


def _trusting(policy: Policy, signer: Signer, signatory: Signatory) -> Policy:
    """`policy`, with the new signer as the only one that it needs and trusts, and with nothing revoked."""
    if signatory.trust_root is None:
        entry = TrustedSigner(signatory.layout_key.public)
    else:
        entry = TrustedSigner(issuer=signer.issuer, identity=signer.identity)
    root = signatory.trust_root or policy.trust_root
    unrevoked = replace(policy, revoked_signers=frozenset(), revoked_images=frozenset())
    return replace(unrevoked, threshold=1, grants=(Grant(entry, None),), trust_root=root)
