"""The host's policy file. Anything in it that is not understood is an error, never a weaker policy."""

import re
from dataclasses import dataclass
from datetime import date
from fnmatch import fnmatchcase
from pathlib import Path

from envbuild_attest.purls import PackagePattern
from envbuild_attest.signing.keys import PublicKey, load_public_key
from envbuild_attest.signing.trust import trust_root
from envbuild_attest.signing.verify import Signer
from envbuild_core.digests import digest_bytes, is_digest
from envbuild_core.errors import InputError, check_format
from envbuild_core.home import Home
from envbuild_core.hosts import normalise_pattern
from envbuild_core.tables import Table, parse_toml
from envbuild_core.text import read_text
from envbuild_core.units import parse_duration, parse_size

FORMAT = 1
SEVERITIES = ("low", "medium", "high", "critical")

_KEYS = ("format", "threshold", "trust_root", "signers", "models", "advisories", "packages", "revoked", "sandbox")
_CLAIMS = ("issuer", "repository", "ref", "identity")


@dataclass(frozen=True)
class TrustedSigner:
    """One `[[signers]]` entry: a key, or what a Sigstore certificate must say."""

    key: PublicKey | None = None
    issuer: str | None = None
    repository: str | None = None
    ref: str | None = None
    identity: str | None = None

    def matches(self, signer: Signer) -> bool:
        if self.key:
            return signer.id == self.key.id
        return (
            self.issuer == signer.issuer
            and self.repository in (None, signer.repository)
            and self.identity in (None, signer.identity)
            and (self.ref is None or (signer.ref is not None and fnmatchcase(signer.ref, self.ref)))
        )


@dataclass(frozen=True)
class Grant:
    signer: TrustedSigner
    images: tuple[str, ...] | None
    """Globs for the signed names that the signer may vouch for; None for all."""


@dataclass(frozen=True)
class ModelRules:
    deny_pickles: bool
    allow: frozenset[str]


@dataclass(frozen=True)
class Exemption:
    id: str
    reason: str
    until: date | None


@dataclass(frozen=True)
class AdvisoryRules:
    deny: tuple[str, ...]
    """The severities that refuse an image, `unrated` among them when the policy says so."""
    max_age: int | None
    ignore: tuple[Exemption, ...]


@dataclass(frozen=True)
class SandboxCaps:
    require_kvm: bool
    allow_hosts: tuple[str, ...] | None
    max_cpus: int | None
    max_memory: int | None
    max_disk: int | None


@dataclass(frozen=True)
class Policy:
    path: Path
    digest: str | None
    """None when there is no file, which trusts nobody."""
    threshold: int
    trust_root: Path
    grants: tuple[Grant, ...]
    models: ModelRules
    advisories: AdvisoryRules
    denied_packages: tuple[PackagePattern, ...]
    revoked_images: frozenset[str]
    revoked_signers: frozenset[str]
    sandbox: SandboxCaps

    @property
    def keys(self) -> list[PublicKey]:
        return [grant.signer.key for grant in self.grants if grant.signer.key]


def load_policy(path: Path | None, home: Home) -> Policy:
    """The policy at `path`, else the host's own. It is never looked for anywhere else."""
    file = path or home.policy
    text = read_text(file) if path or file.exists() or file.is_symlink() else None
    values = parse_toml(text or "", file)
    check_format(f"the policy {file}", values.get("format", FORMAT), FORMAT)
    table = Table(values, _KEYS, file)
    models = table.table("models", ("pickle", "allow"))
    revoked = table.table("revoked", ("images", "signers"))
    return Policy(
        path=file,
        digest=None if text is None else digest_bytes(text.encode()),
        threshold=table.positive("threshold") or 1,
        trust_root=table.parsed("trust_root", lambda name: _beside(file, name)) or trust_root(home),
        grants=tuple(_grant(entry) for entry in table.tables("signers", ("key", "images", *_CLAIMS))),
        models=ModelRules(
            models.choice("pickle", ("warn", "deny"), "warn") == "deny", frozenset(models.each("allow", _digest))
        ),
        advisories=_advisories(table.table("advisories", ("deny", "unrated", "max_age", "ignore"))),
        denied_packages=table.table("packages", ("deny",)).each("deny", PackagePattern.parse),
        revoked_images=frozenset(revoked.each("images", _digest)),
        revoked_signers=frozenset(revoked.each("signers", _signer_id)),
        sandbox=_caps(table.table("sandbox", ("require_kvm", "allow_hosts", "max_cpus", "max_memory", "max_disk"))),
    )


def _grant(entry: Table) -> Grant:
    images = entry.strings("images") if "images" in entry else None
    claims = {claim: entry.required(claim) for claim in _CLAIMS if claim in entry}
    if "key" in entry:
        if claims:
            raise entry.error(next(iter(claims)), "cannot go with `key`", "give each signer its own [[signers]] table")
        key = entry.parsed("key", lambda name: load_public_key(_beside(entry.file, name)))
        return Grant(TrustedSigner(key), images)
    if "issuer" not in claims:
        raise entry.error("key", "or `issuer` is required")
    if not claims.keys() & {"repository", "identity"}:
        raise entry.error("issuer", "alone would trust all of that issuer's users", "add `repository` or `identity`")
    return Grant(TrustedSigner(None, **claims), images)


def _advisories(table: Table) -> AdvisoryRules:
    lowest = table.choice("deny", SEVERITIES, "critical")
    unrated = ("unrated",) if table.choice("unrated", ("warn", "deny"), "warn") == "deny" else ()
    ignore = tuple(
        Exemption(entry.required("id").strip(), entry.required("reason"), entry.day("until"))
        for entry in table.tables("ignore", ("id", "reason", "until"))
    )
    return AdvisoryRules(
        SEVERITIES[SEVERITIES.index(lowest) :] + unrated, table.parsed("max_age", parse_duration), ignore
    )


def _caps(table: Table) -> SandboxCaps:
    return SandboxCaps(
        require_kvm=bool(table.boolean("require_kvm")),
        allow_hosts=table.each("allow_hosts", normalise_pattern) if "allow_hosts" in table else None,
        max_cpus=table.positive("max_cpus"),
        max_memory=table.parsed("max_memory", parse_size),
        max_disk=table.parsed("max_disk", parse_size),
    )


def _beside(policy: Path, name: str) -> Path:
    path = policy.parent / name
    if "\0" in name or not path.is_file():
        raise InputError(f"{path} is not a file", hint="paths are relative to the policy")
    return path


def _digest(text: str) -> str:
    digest = text.strip().lower()
    if not is_digest(digest):
        raise InputError(f"{text!r} is not a digest", hint="write sha256: and all 64 hex digits")
    return digest


def _signer_id(text: str) -> str:
    if not re.fullmatch(r"(key|oidc)-[0-9a-f]{32}", signer := text.strip().lower()):
        raise InputError(f"{text!r} is not a signer id", hint="`envbuild verify` shows the id of each signer")
    return signer
