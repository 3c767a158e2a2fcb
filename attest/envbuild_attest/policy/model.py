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
"""The format version of the policy file."""
SEVERITIES = ("low", "medium", "high", "critical")
"""The severities of a rated advisory, from the least severe to the most."""

_TOP_LEVEL_KEYS = (
    "format",
    "threshold",
    "trust_root",
    "signers",
    "models",
    "advisories",
    "packages",
    "revoked",
    "sandbox",
)
_CERTIFICATE_CLAIMS = ("issuer", "repository", "ref", "identity")


@dataclass(frozen=True)
class TrustedSigner:
    """Whom a `[[signers]]` entry trusts: a key, or every keyless identity whose certificate has the given claims.

    Either `key` or `issuer` is set. Another claim that is None matches anything. `ref` is a glob, and the other claims
    must match exactly.
    """

    key: PublicKey | None = None
    issuer: str | None = None
    repository: str | None = None
    ref: str | None = None
    identity: str | None = None

    def matches(self, signer: Signer) -> bool:
        """Return whether a signer whose signature has been verified fits this entry."""
        if self.key:
            return signer.id == self.key.id
        if self.issuer != signer.issuer:
            return False
        if self.repository is not None and self.repository != signer.repository:
            return False
        if self.identity is not None and self.identity != signer.identity:
            return False
        if self.ref is None:
            return True
        return signer.ref is not None and fnmatchcase(signer.ref, self.ref)


@dataclass(frozen=True)
class Grant:
    """One `[[signers]]` entry: a trusted signer, and the images that it may vouch for."""

    signer: TrustedSigner
    images: tuple[str, ...] | None
    """Globs for the signed names that the signer may vouch for. None allows every name."""


@dataclass(frozen=True)
class ModelRules:
    """The `[models]` table, which says which model files an image may hold."""

    deny_pickles: bool
    """Whether every pickle is refused. Dangerous and incomplete files are refused either way."""
    allow: frozenset[str]
    """The digests of files that are accepted whatever their risk."""


@dataclass(frozen=True)
class Exemption:
    """One entry of `advisories.ignore`: an advisory that does not refuse an image."""

    id: str
    """The advisory's id, or one of its aliases."""
    reason: str
    until: date | None
    """The last day on which the exemption applies. None if it never ends."""


@dataclass(frozen=True)
class AdvisoryRules:
    """The `[advisories]` table, which says which known vulnerabilities refuse an image."""

    deny: tuple[str, ...]
    """The severities that refuse an image once a fix is out. They include `unrated` if the policy says so."""
    max_age: int | None
    """The greatest age, in seconds, that each ecosystem's newest advisory may have. None sets no limit."""
    ignore: tuple[Exemption, ...]


@dataclass(frozen=True)
class SandboxCaps:
    """The `[sandbox]` table, which limits what a sandbox may ask for. Sizes are in bytes, and None sets no limit."""

    require_kvm: bool
    allow_hosts: tuple[str, ...] | None
    """Patterns that must cover every host that a sandbox may reach. An empty tuple allows no host."""
    max_cpus: int | None
    max_memory: int | None
    max_disk: int | None


@dataclass(frozen=True)
class Policy:
    """A host's rules for admitting images, as read from its policy file with the defaults filled in."""

    path: Path
    digest: str | None
    """The digest of the file's bytes. None when there is no file, in which case nobody is trusted."""
    threshold: int
    """How many signers must vouch for an image, each under a `[[signers]]` entry of its own."""
    trust_root: Path
    """The Sigstore trust root for keyless signatures: the one that the policy names, or else the host's."""
    grants: tuple[Grant, ...]
    """The `[[signers]]` entries."""
    models: ModelRules
    advisories: AdvisoryRules
    denied_packages: tuple[PackagePattern, ...]
    revoked_images: frozenset[str]
    """Image digests."""
    revoked_signers: frozenset[str]
    """Signer ids."""
    sandbox: SandboxCaps
    files: Mapping[Path, str]
    """The digest of each file that the policy names: its keys and its trust root."""

    @property
    def keys(self) -> list[PublicKey]:
        """The public key of each `[[signers]]` entry that has one, including any that are revoked."""
        return [grant.signer.key for grant in self.grants if grant.signer.key]


def load_policy(path: Path | None, home: Home) -> Policy:
    """Read the policy at `path`, or the host's own if `path` is None. No other place is ever searched.

    A host that has no policy file gets the defaults, which trust nobody. A `path` that does not exist, a dangling link
    and any mistake in the file all raise an error.
    """
    file = (path or home.policy).absolute()
    data = None
    if path or file.exists() or file.is_symlink():
        data = read_bytes(file)
    values = parse_toml(_decode_policy(data or b"", file), file)
    referenced = _ReferencedFiles(file)
    # The version is checked first, so that a newer policy is reported as such and not for its unknown keys.
    check_format(f"the policy {file}", values.get("format", FORMAT), FORMAT)
    table = Table(values, _TOP_LEVEL_KEYS, file)
    models = table.table("models", ("pickle", "allow"))
    revoked = table.table("revoked", ("images", "signers"))
    return Policy(
        path=file,
        digest=None if data is None else digest_bytes(data),
        threshold=table.positive("threshold") or 1,
        trust_root=table.parsed("trust_root", referenced.path) or trust_root(home),
        grants=tuple(
            _read_signer(entry, referenced)
            for entry in table.tables("signers", ("key", "images", *_CERTIFICATE_CLAIMS))
        ),
        models=_read_model_rules(models),
        advisories=_read_advisory_rules(table.table("advisories", ("deny", "unrated", "max_age", "ignore"))),
        denied_packages=table.table("packages", ("deny",)).each("deny", PackagePattern.parse),
        revoked_images=frozenset(revoked.each("images", _parse_digest)),
        revoked_signers=frozenset(revoked.each("signers", _parse_signer_id)),
        sandbox=_read_sandbox_caps(
            table.table("sandbox", ("require_kvm", "allow_hosts", "max_cpus", "max_memory", "max_disk"))
        ),
        files=referenced.digests,
    )


class _ReferencedFiles:
    """A reader for the files that a policy names, whose paths are relative to the policy.

    It records the digest of the exact bytes that it read from each, for the audit log.
    """

    def __init__(self, policy: Path) -> None:
        self._folder = policy.parent
        self.digests: dict[Path, str] = {}

    def path(self, name: str) -> Path:
        """Record the digest of the file `name`, and return its path."""
        path, _ = self._read(name)
        return path

    def key(self, name: str) -> PublicKey:
        """Record the digest of the file `name`, and return the public key in it."""
        path, data = self._read(name)
        return parse_public_key(with_line_feeds(decode_text(data, path)), path)

    def _read(self, name: str) -> tuple[Path, bytes]:
        path = self._folder / name
        if "\0" in name or not path.is_file():
            raise InputError(f"{path} is not a file", hint="paths are relative to the policy")
        data = read_bytes(path)
        self.digests[path] = digest_bytes(data)
        return path, data


def _read_signer(entry: Table, referenced: _ReferencedFiles) -> Grant:
    images = entry.strings("images") if "images" in entry else None
    claims = {claim: entry.required(claim) for claim in _CERTIFICATE_CLAIMS if claim in entry}
    if "key" in entry:
        if claims:
            raise entry.error(next(iter(claims)), "cannot go with `key`", "give each signer its own [[signers]] table")
        key = entry.parsed("key", referenced.key)
        return Grant(TrustedSigner(key), images)
    if "issuer" not in claims:
        raise entry.error("key", "or `issuer` is required")
    if not claims.keys() & {"repository", "identity"}:
        raise entry.error("issuer", "alone would trust all of that issuer's users", "add `repository` or `identity`")
    return Grant(TrustedSigner(None, **claims), images)


def _read_model_rules(table: Table) -> ModelRules:
    return ModelRules(
        deny_pickles=table.choice("pickle", ("warn", "deny"), "warn") == "deny",
        allow=frozenset(table.each("allow", _parse_digest)),
    )


def _read_advisory_rules(table: Table) -> AdvisoryRules:
    lowest = table.choice("deny", SEVERITIES, "critical")
    denied = SEVERITIES[SEVERITIES.index(lowest) :]
    if table.choice("unrated", ("warn", "deny"), "warn") == "deny":
        denied += ("unrated",)
    ignore = tuple(
        Exemption(entry.required("id").strip(), entry.required("reason"), entry.day("until"))
        for entry in table.tables("ignore", ("id", "reason", "until"))
    )
    return AdvisoryRules(deny=denied, max_age=table.parsed("max_age", parse_duration), ignore=ignore)


def _read_sandbox_caps(table: Table) -> SandboxCaps:
    return SandboxCaps(
        require_kvm=bool(table.boolean("require_kvm")),
        allow_hosts=table.each("allow_hosts", normalise_pattern) if "allow_hosts" in table else None,
        max_cpus=table.positive("max_cpus"),
        max_memory=table.parsed("max_memory", parse_size),
        max_disk=table.parsed("max_disk", parse_size),
    )


def _decode_policy(data: bytes, file: Path) -> str:
    """Return the policy's text with line feeds, and refuse a lone carriage return in a file that has line feeds.

    Most editors do not start a new line at such a character. A setting after it would take effect, while it looks like
    part of a comment.
    """
    text = decode_text(data, file)
    if "\n" in text and (stray := re.search(r"\r(?!\n)", text)):
        line = text.count("\n", 0, stray.start()) + 1
        raise InputError(
            f"{file}: line {line} has a carriage return that does not end it, which can hide a setting",
            hint=f"look at that line with `cat -v {file}`, and remove the ^M or make it a line break",
        )
    return with_line_feeds(text)


def _parse_digest(text: str) -> str:
    digest = text.strip().lower()
    if not is_digest(digest):
        raise InputError(f"{text!r} is not a digest", hint="write sha256: and all 64 hex digits")
    return digest


def _parse_signer_id(text: str) -> str:
    signer = text.strip().lower()
    if not re.fullmatch(r"(key|oidc)-[0-9a-f]{32}", signer):
        raise InputError(f"{text!r} is not a signer id", hint="`envbuild verify` shows the id of each signer")
    return signer
