"""The lock: every download of an image, by hash. It is JSON, since Nix reads it, with one artifact a line.

Each ecosystem has a section. No section holds a host or a credential: `fetch` finds the mirrors.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from envbuild_builder import ecosystems
from envbuild_builder.spec.loading import Spec
from envbuild_core.digests import canonical_json, digest_bytes
from envbuild_core.errors import EnvbuildError, InputError, MalformedError, UnsupportedFormatError, check_format
from envbuild_core.parsing.documents import member, parse_object
from envbuild_core.platform import PLATFORM
from envbuild_core.text import read_text

FORMAT = 1
DIRECT_REGISTRIES = ("git", "url")
"""Their artifacts come from an address in the user's own files, which the lock does not repeat."""

_FIELDS = {"name": str, "version": str, "registry": str, "path": str, "size": int, "sha256": str}
_SHA256 = re.compile(r"[0-9a-f]{64}")


class StaleLockError(EnvbuildError):
    """The lock is missing, or was made for another spec."""


@dataclass(frozen=True)
class Artifact:
    """One download."""

    name: str
    version: str
    registry: str
    """The kind of mirror that has it: debian, debian_security, python, npm, huggingface, git or url."""
    path: str
    """Relative to that mirror, and not percent-encoded."""
    size: int
    sha256: str
    """64 hex digits."""
    details: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """What else its ecosystem records. In the file these keys sit beside the others."""
    origin: str | None = field(default=None, compare=False, repr=False)
    """Never stored: a direct artifact's address, or the date at which Debian's archive had it."""

    @property
    def filename(self) -> str:
        return self.path.rpartition("/")[2]

    def to_json(self) -> dict[str, Any]:
        named = {"name": self.name, "version": self.version, **dict(sorted(self.details.items()))}
        return named | {"registry": self.registry, "path": self.path, "size": self.size, "sha256": self.sha256}

    @classmethod
    def parse(cls, value: object, what: str) -> "Artifact":
        fields: dict[str, Any] = {key: member(value, key, kind, what) for key, kind in _FIELDS.items()}
        assert isinstance(value, dict)
        artifact = cls(**fields, details={key: item for key, item in value.items() if key not in _FIELDS})
        if not _SHA256.fullmatch(artifact.sha256) or artifact.size < 0 or not is_relative_path(artifact.path):
            raise MalformedError(f"{what} has an invalid path, size or hash for {artifact.name!r}")
        return artifact


@dataclass(frozen=True)
class Section:
    """What one resolver decided."""

    artifacts: tuple[Artifact, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    """Any JSON. `date` (as 20260131T120000Z) says where Debian's snapshot archive has the artifacts."""
    inputs: str = ""
    """The digest of what it was resolved from. `locking` fills it in."""

    def to_json(self) -> dict[str, Any]:
        artifacts = [artifact.to_json() for artifact in self.artifacts]
        return {"inputs": self.inputs, **dict(sorted(self.details.items())), "artifacts": artifacts}

    @classmethod
    def parse(cls, value: object, what: str) -> "Section":
        listed, inputs = member(value, "artifacts", list, what), member(value, "inputs", str, what)
        assert isinstance(value, dict)
        details = {key: item for key, item in value.items() if key not in ("artifacts", "inputs")}
        return cls(tuple(Artifact.parse(item, what) for item in listed), details, inputs)


@dataclass(frozen=True)
class Lock:
    sections: Mapping[str, Section]

    def artifacts(self) -> list[Artifact]:
        """Every download, ready for `fetch_all`. Two of them may have the same hash."""
        return [
            replace(artifact, origin=str(section.details["date"])) if "date" in section.details else artifact
            for section in self.sections.values()
            for artifact in section.artifacts
        ]

    def to_json(self) -> dict[str, Any]:
        sections = {name: self.sections[name].to_json() for name in sorted(self.sections)}
        return {"format": FORMAT, "platform": PLATFORM.nix, **sections}

    def to_bytes(self) -> bytes:
        """The one spelling of this lock, whatever an editor or git has done to its file."""
        return (_render(self.to_json(), 0) + "\n").encode()

    @property
    def digest(self) -> str:
        return digest_bytes(self.to_bytes())

    @classmethod
    def parse(cls, data: bytes, what: str) -> "Lock":
        document = parse_object(data, what)
        check_format(what, document.pop("format", None), FORMAT)
        if (platform := document.pop("platform", None)) != PLATFORM.nix:
            raise UnsupportedFormatError(f"{what} is for {platform}, and this envbuild knows only {PLATFORM.nix}")
        if unknown := sorted(document.keys() - set(ecosystems.NAMES)):
            raise UnsupportedFormatError(f"{what} has the unknown section `{unknown[0]}`", hint="upgrade envbuild")
        return cls({name: Section.parse(value, f"{what}: section `{name}`") for name, value in document.items()})


def is_relative_path(path: str) -> bool:
    """Whether `path` stays below the folder or address that it is joined to."""
    return path.isprintable() and not {"", ".", ".."} & set(path.split("/"))


def input_digests(spec: Spec) -> dict[str, str]:
    """For each ecosystem that `spec` uses, the digest of all that it asks for."""
    found = {name: ecosystems.load(name).inputs(spec) for name in ecosystems.NAMES}
    return {name: digest_bytes(canonical_json(inputs.value)) for name, inputs in found.items() if inputs}


def input_files(spec: Spec) -> list[Path]:
    """Every file that `from` names or includes."""
    found = (ecosystems.load(name).inputs(spec) for name in ecosystems.NAMES)
    return sorted({file for inputs in found if inputs for file in inputs.files})


def read_lock(path: Path) -> Lock:
    text = read_text(path)
    try:
        return Lock.parse(text.encode(), str(path))
    except MalformedError as error:
        problem = f"{path} has an unresolved merge conflict" if "\n<<<<<<< " in "\n" + text else error.message
        raise InputError(problem, hint="restore it from version control, or run `envbuild lock --upgrade`") from None


def read_fitting_lock(spec: Spec) -> Lock:
    """The lock of `spec`, unless the spec or a file that it names has changed since."""
    hint = f"run `envbuild lock {spec.path}`"
    if not spec.lock_path.exists():
        raise StaleLockError(f"{spec.path} has no lock yet", hint=hint)
    lock, wanted = read_lock(spec.lock_path), input_digests(spec)
    locked = {name: section.inputs for name, section in lock.sections.items()}
    if changed := sorted(name for name in wanted | locked if wanted.get(name) != locked.get(name)):
        tables = " and ".join(f"[{name}]" for name in changed)
        raise StaleLockError(f"{spec.lock_path} no longer fits {spec.path}: what {tables} asks for changed", hint=hint)
    return Lock({name: _with_origins(name, section, spec) for name, section in lock.sections.items()})


def _with_origins(name: str, section: Section, spec: Spec) -> Section:
    if not any(artifact.registry in DIRECT_REGISTRIES for artifact in section.artifacts):
        return section
    inputs = ecosystems.load(name).inputs(spec)
    origins = inputs.origins() if inputs else {}
    return replace(section, artifacts=tuple(replace(item, origin=origins.get(item.name)) for item in section.artifacts))


def _render(value: object, depth: int) -> str:
    """Tables and lists of tables are spread over lines, down to an artifact, so that one change is one line."""
    if isinstance(value, dict) and value and depth < 2:
        items, ends = [f"{json.dumps(key)}: {_render(item, depth + 1)}" for key, item in value.items()], "{}"
    elif isinstance(value, list) and value and depth == 2:
        items, ends = [json.dumps(item, ensure_ascii=False) for item in value], "[]"
    else:
        return json.dumps(value, ensure_ascii=False)
    indent = "\n" + "  " * depth
    return ends[0] + ",".join(f"{indent}  {item}" for item in items) + indent + ends[1]
