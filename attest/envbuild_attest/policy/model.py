"""The host's policy file. Anything in it that is not understood is an error, never a weaker policy."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from fnmatch import fnmatchcase
from pathlib import Path

from envbuild_attest.evidence.keys import PublicKey, parse_public_key
from envbuild_attest.evidence.trust import trust_root
from envbuild_attest.evidence.verify import Signer
from envbuild_attest.policy.purls import PackagePattern
from envbuild_core.digests import digest_bytes, is_digest
from envbuild_core.errors import InputError, check_format
from envbuild_core.home import Home
from envbuild_core.parsing.hosts import normalise_pattern
from envbuild_core.parsing.tables import Table, parse_toml
from envbuild_core.parsing.units import parse_duration, parse_size
from envbuild_core.text import decode_text, read_bytes, with_line_feeds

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
    """The digest of the file's bytes. None when there is no file, which trusts nobody."""
    threshold: int
    trust_root: Path
    grants: tuple[Grant, ...]
    models: ModelRules
    advisories: AdvisoryRules
    denied_packages: tuple[PackagePattern, ...]
    revoked_images: frozenset[str]
    revoked_signers: frozenset[str]
    sandbox: SandboxCaps
    files: Mapping[Path, str]
    """The digest of each file that the policy names: its keys and its trust root."""

    @property
    def keys(self) -> list[PublicKey]:
        return [grant.signer.key for grant in self.grants if grant.signer.key]


def load_policy(path: Path | None, home: Home) -> Policy:
    """The policy at `path`, else the host's own. It is never looked for anywhere else."""
    file = (path or home.policy).absolute()
    data = read_bytes(file) if path or file.exists() or file.is_symlink() else None
    values = parse_toml(_text(data or b"", file), file)
    named = _NamedFiles(file)
    check_format(f"the policy {file}", values.get("format", FORMAT), FORMAT)
    table = Table(values, _KEYS, file)
    models = table.table("models", ("pickle", "allow"))
    revoked = table.table("revoked", ("images", "signers"))
    return Policy(
        path=file,
        digest=None if data is None else digest_bytes(data),
        threshold=table.positive("threshold") or 1,
        trust_root=table.parsed("trust_root", named.path) or trust_root(home),
        grants=tuple(_grant(entry, named) for entry in table.tables("signers", ("key", "images", *_CLAIMS))),
        models=ModelRules(
            models.choice("pickle", ("warn", "deny"), "warn") == "deny", frozenset(models.each("allow", _digest))
        ),
        advisories=_advisories(table.table("advisories", ("deny", "unrated", "max_age", "ignore"))),
        denied_packages=table.table("packages", ("deny",)).each("deny", PackagePattern.parse),
        revoked_images=frozenset(revoked.each("images", _digest)),
        revoked_signers=frozenset(revoked.each("signers", _signer_id)),
        sandbox=_caps(table.table("sandbox", ("require_kvm", "allow_hosts", "max_cpus", "max_memory", "max_disk"))),
        files=named.digests,
    )


class _NamedFiles:
    """Reads the files that a policy names, and notes the digest of the very bytes that were read."""

    def __init__(self, policy: Path) -> None:
        self._folder = policy.parent
        self.digests: dict[Path, str] = {}

    def path(self, name: str) -> Path:
        return self._read(name)[0]

    def key(self, name: str) -> PublicKey:
        path, data = self._read(name)
        return parse_public_key(with_line_feeds(decode_text(data, path)), path)

    def _read(self, name: str) -> tuple[Path, bytes]:
        path = self._folder / name
        if "\0" in name or not path.is_file():
            raise InputError(f"{path} is not a file", hint="paths are relative to the policy")
        data = read_bytes(path)
        self.digests[path] = digest_bytes(data)
        return path, data


def _grant(entry: Table, named: _NamedFiles) -> Grant:
    images = entry.strings("images") if "images" in entry else None
    claims = {claim: entry.required(claim) for claim in _CLAIMS if claim in entry}
    if "key" in entry:
        if claims:
            raise entry.error(next(iter(claims)), "cannot go with `key`", "give each signer its own [[signers]] table")
        key = entry.parsed("key", named.key)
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


def _text(data: bytes, file: Path) -> str:
    """A carriage return by itself starts no new line in most editors, so it could hide a setting inside a comment."""
    text = decode_text(data, file)
    if "\n" in text and (stray := re.search(r"\r(?!\n)", text)):
        line = text.count("\n", 0, stray.start()) + 1
        raise InputError(
            f"{file}: line {line} has a carriage return that does not end it, which can hide a setting",
            hint=f"look at that line with `cat -v {file}`, and remove the ^M or make it a line break",
        )
    return with_line_feeds(text)


def _digest(text: str) -> str:
    digest = text.strip().lower()
    if not is_digest(digest):
        raise InputError(f"{text!r} is not a digest", hint="write sha256: and all 64 hex digits")
    return digest


def _signer_id(text: str) -> str:
    if not re.fullmatch(r"(key|oidc)-[0-9a-f]{32}", signer := text.strip().lower()):
        raise InputError(f"{text!r} is not a signer id", hint="`envbuild verify` shows the id of each signer")
    return signer
