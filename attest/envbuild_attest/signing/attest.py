"""Making a signer's folder of attestations, for a new build or over another signer's statements."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from envbuild_attest.evidence.bundles import read_bundle
from envbuild_attest.evidence.layout import layout_files, make_layout
from envbuild_attest.evidence.statements import PROVENANCE_TYPE, SBOM_TYPE, read_statement, write_statement
from envbuild_attest.evidence.verify import Envelope, Signer, UntrustedSignerError, verify_bundle
from envbuild_attest.signing.private_keys import PrivateKey
from envbuild_attest.signing.provenance import BuildRecord, provenance
from envbuild_core.digests import digest_bytes
from envbuild_core.errors import EnvbuildError, EvidenceError
from envbuild_core.image.attestations import PROVENANCE_BUNDLE, SBOM_BUNDLE, Attestation
from envbuild_core.image.manifest import Manifest


class Signatory(Protocol):
    """A way to sign: a key, or an identity with a Sigstore instance."""

    @property
    def layout_key(self) -> PrivateKey:
        """The key for the in-toto files."""

    @property
    def trust_root(self) -> Path | None:
        """The Sigstore instance's root. None when `layout_key` signs the bundles too."""

    def sign(self, payloads: Sequence[bytes]) -> list[bytes]:
        """A bundle for each statement."""


@dataclass(frozen=True)
class KeySignatory:
    layout_key: PrivateKey
    trust_root: None = None

    def sign(self, payloads: Sequence[bytes]) -> list[bytes]:
        return [self.layout_key.bundle(payload) for payload in payloads]


def attest(
    manifest: Manifest, build: BuildRecord, sbom: Mapping[str, Any], signatory: Signatory
) -> tuple[Signer, Attestation]:
    files = make_layout(build, manifest, sbom, signatory.layout_key)
    predicate = provenance(build, {name: digest_bytes(data) for name, data in files.items()})
    payloads = {
        PROVENANCE_BUNDLE: write_statement(manifest.digest, PROVENANCE_TYPE, predicate),
        SBOM_BUNDLE: write_statement(manifest.digest, SBOM_TYPE, sbom),
    }
    return _sign(payloads, files, signatory)


def endorse(verified: Attestation, signatory: Signatory) -> tuple[Signer, Attestation]:
    """Sign the very statements of an attestation that admission has verified, and keep its in-toto files."""
    payloads = {name: read_bundle(verified.files[name]).payload for name in (PROVENANCE_BUNDLE, SBOM_BUNDLE)}
    return _sign(payloads, layout_files(verified, read_statement(payloads[PROVENANCE_BUNDLE]).predicate), signatory)


def superseded(held: Sequence[Attestation], signer: Signer, signatory: Signatory) -> list[str]:
    """The folders that a new attestation by `signer` replaces. Signatures decide, since names prove nothing."""

    def by_signer(attestation: Attestation) -> bool:
        for name in (PROVENANCE_BUNDLE, SBOM_BUNDLE):
            try:
                return _verify(signatory, attestation.files.get(name, b"")).signer == signer
            except UntrustedSignerError:
                return False
            except EvidenceError:
                continue
        return attestation.folder == signer.id  # nothing in it can be read, and it stands in the way

    return [attestation.folder for attestation in held if by_signer(attestation)]


def _sign(
    payloads: Mapping[str, bytes], files: Mapping[str, bytes], signatory: Signatory
) -> tuple[Signer, Attestation]:
    bundles = signatory.sign(list(payloads.values()))
    try:
        envelopes = [_verify(signatory, bundle) for bundle in bundles]
    except EvidenceError as error:
        raise EnvbuildError(f"the new signature does not verify, so it was not kept: {error.message}") from None
    signer = envelopes[0].signer
    if [(e.signer, e.payload) for e in envelopes] != [(signer, payload) for payload in payloads.values()]:
        raise EnvbuildError("the new bundles do not hold what was given to sign, so they were not kept")
    return signer, Attestation(signer.id, {**dict(zip(payloads, bundles, strict=True)), **files})


def _verify(signatory: Signatory, bundle: bytes) -> Envelope:
    """Check a bundle as someone who trusts this signatory alone would."""
    if signatory.trust_root is None and read_bundle(bundle).certificate is not None:
        raise UntrustedSignerError("it is keyless")
    return verify_bundle(bundle, keys=[signatory.layout_key.public], trust_root=signatory.trust_root or Path())
