"""The public view of an SBOM, and taking the signed SBOM out of an image.

An SBOM is returned only after it has been compared with the image's own bytes, because a signer can be mistaken.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from envbuild._images.claims import claimed_sboms
from envbuild._images.refs import DEFAULT_REF, parse_ref
from envbuild._images.verify import trial_verdict
from envbuild_attest.admission import Candidate
from envbuild_attest.admission.gather.inventory import live_inventory
from envbuild_attest.policy import Policy, load_policy
from envbuild_attest.sbom.claims import MODEL_TYPE
from envbuild_core import progress
from envbuild_core.errors import EnvbuildError
from envbuild_core.home import Home
from envbuild_core.image.attestations import read_attestations
from envbuild_core.image.folder import Image

if TYPE_CHECKING:
    from envbuild_attest.sbom.claims import Claim


class NoSbomError(EnvbuildError):
    """The image has no SBOM that is validly signed and matches its contents."""

    exit_status = 3


@dataclass(frozen=True)
class SbomPackage:
    """A package that an SBOM lists."""

    name: str
    version: str
    ecosystem: str
    """The type in its purl, such as `deb`, `pypi` or `npm`."""
    purl: str
    licenses: tuple[str, ...]
    paths: tuple[str, ...]
    """The absolute path of the record that declares it, or the name of the image's layer that holds it. For an
    embedded package it is the file that holds it, with `!/` before the path of each nested jar."""
    vendored_in: str | None
    """The name of the package that carries this one inside it, if there is one. For an embedded package in a file
    that no package ships, it is the file's path."""
    modified: bool
    """Whether any of its files differs from the package's own record of them."""


@dataclass(frozen=True)
class SbomModel:
    """A model or a pickle that an SBOM lists. Identical files are listed once, with all their paths."""

    paths: tuple[str, ...]
    format: str
    risk: str
    owner: str | None
    """The purl of the package that ships it, if there is one."""


@dataclass(frozen=True)
class SbomFile:
    """A file that an SBOM lists because no package accounts for it."""

    path: str
    status: str
    """`unowned` by any package, `modified` from its package's own record, `unread` because it could not be read,
    or `unexamined` because not all the packages inside it could be read."""
    note: str = ""
    """Which packages disagree about its content, or why the packages inside it could not be read."""


@dataclass(frozen=True)
class Sbom:
    """A software bill of materials: a CycloneDX document, with typed views of its main parts."""

    document: dict[str, Any] = field(repr=False)
    """The whole CycloneDX document, ready for `json.dump`."""

    @property
    def packages(self) -> tuple[SbomPackage, ...]:
        """Every installed package, including those that are vendored in another."""
        installed = (claim for claim in self._components.values() if claim.purl and not claim.is_embedded)
        return tuple(self._package(claim) for claim in installed if claim.type != MODEL_TYPE)

    @property
    def embedded(self) -> tuple[SbomPackage, ...]:
        """Every package inside a file: Go modules, Rust crates, jars, and what wheels' own SBOMs list."""
        return tuple(self._package(claim) for claim in self._components.values() if claim.is_embedded)

    @property
    def models(self) -> tuple[SbomModel, ...]:
        """Every model and pickle."""
        return tuple(
            SbomModel(
                paths=claim.paths,
                format=_property(claim, "model:format"),
                risk=_property(claim, "model:risk"),
                owner=_property(claim, "model:owner") or None,
            )
            for claim in self._components.values()
            if claim.type == MODEL_TYPE
        )

    @property
    def files(self) -> tuple[SbomFile, ...]:
        """Every file that no package accounts for."""
        return tuple(
            SbomFile(claim.name, _property(claim, "file:status"), _file_note(claim))
            for claim in self._components.values()
            if claim.type == "file"
        )

    def _package(self, claim: "Claim") -> SbomPackage:
        return SbomPackage(
            name=claim.name,
            version=claim.version,
            ecosystem=claim.ecosystem,
            purl=claim.purl,
            licenses=claim.licenses,
            paths=claim.paths,
            vendored_in=self._components[claim.parent].name if claim.parent else None,
            modified=bool(_property(claim, "package:modified")),
        )

    @cached_property
    def _components(self) -> "Mapping[str, Claim]":
        from envbuild_attest.sbom.read import read_document

        return read_document(self.document).claims.components


def sbom(ref: str | os.PathLike[str] = DEFAULT_REF, *, policy: str | os.PathLike[str] | None = None) -> Sbom:
    """Return an image's signed SBOM, after checking its signature and comparing it with the image.

    The SBOM is returned even if `policy` would refuse the image for what it holds. If the signer is untrusted, or the
    signer or the image is revoked, an SBOM that matches the image is returned with a warning. In every other case of
    doubt, `NoSbomError` is raised.
    """
    home = Home.current()
    candidate = parse_ref(ref).locate(home)
    return Sbom(_signed_sbom(candidate, load_policy(None if policy is None else Path(policy), home), home))


def matching_sbom(sboms: Sequence[dict[str, Any]], image: Image, home: Home) -> dict[str, Any] | None:
    """Return the first of `sboms` that agrees with a scan of the image's own bytes, or None if none does."""
    from envbuild_attest.sbom.compare import compare

    inventory = live_inventory(image, home)
    for document in sboms:
        if not compare(document, inventory, name=image.config.name, digest=image.digest).mismatches:
            return document
    return None


def _signed_sbom(candidate: Candidate, policy: Policy, home: Home) -> dict[str, Any]:
    verdict = trial_verdict(candidate, policy, home)
    if verdict.check("sbom").status in ("pass", "warn"):
        return verdict.signers[0].sbom.statement.predicate
    if all(reason.code in ("untrusted-signer", "revoked") for reason in verdict.reasons):
        # Admission stopped before it compared the SBOM with the image, so that is done here.
        with Image(candidate.folder) as image:
            image.check_chunks()
            document = matching_sbom(claimed_sboms(read_attestations(candidate.folder), image.digest), image, home)
        if document is None:
            raise NoSbomError("sbom-mismatch: no SBOM of the image describes it", hint="sign the image again")
        progress.warn(f"this SBOM matches the image, but its signer is not verified: {verdict.reasons[0].message}")
        return document
    lines = [f"{reason.code}: {reason.message}" for reason in verdict.reasons]
    raise NoSbomError("\n".join(["the image has no signed SBOM that passes admission", *lines]))


def _file_note(claim: "Claim") -> str:
    if overlap := _property(claim, "file:overlap"):
        return f"recorded differently by {overlap.replace(',', ' and ')}"
    return _property(claim, "file:not-examined")


def _property(claim: "Claim", name: str) -> str:
    """Return one of the CycloneDX properties that envbuild gives a component, or an empty string."""
    return dict(claim.properties).get(f"envbuild:{name}", "")
