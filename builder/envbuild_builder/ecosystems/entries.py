"""The base classes of what a lock holds, and their conversion to and from JSON.

An ecosystem subclasses `Artifact` and `LockSection`. A subclass is a frozen dataclass, and needs no decorator for that.

Each field is stored under its own name, and is checked against its annotation when the lock is read. A field may be a
`str`, `int` or `bool`, another `LockEntry`, or a `tuple[X, ...]`, `Mapping[str, X]` or `X | None` of those. A field
that has a default is left out of the file while it has that value, so adding one does not change existing locks.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import MISSING, field, fields
from types import UnionType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, get_args, get_origin

from envbuild_builder.ecosystems.frozen import FrozenFields, default_of
from envbuild_builder.fetch.paths import is_relative_path
from envbuild_core.errors import MalformedError, UnsupportedFormatError

if TYPE_CHECKING:
    from envbuild_builder.fetch.downloads import Download
    from envbuild_builder.fetch.fetcher import Fetcher

NOT_STORED = {"key": None}
"""The metadata of a field that is not in the file. Metadata with a string as `key` stores a field under that name."""

DIRECT_REGISTRIES = ("git", "url")
"""The registries of artifacts whose address is in the project's own files. The lock does not repeat the address."""

_SHA256 = re.compile(r"[0-9a-f]{64}")


class LockEntry(FrozenFields):
    """A JSON object in the lock. Its keys are written in the order of the fields."""

    unknown: Mapping[str, object] = field(default_factory=dict, hash=False, repr=False, metadata=NOT_STORED)
    """The keys that no field declares. They are only written back, so that reading a lock never changes its digest."""

    @classmethod
    def parse(cls, value: object, what: str) -> Self:
        """Return the entry for a JSON object, or raise a `MalformedError` that calls the object's place `what`."""
        left = dict(value) if isinstance(value, dict) else {}
        found = {}
        for name, key, default, decode in _stored_fields(cls):
            if key in left or default is MISSING:
                try:
                    found[name] = decode(left.pop(key, MISSING), what)
                except TypeError:
                    raise MalformedError(f"{what} has no valid `{key}`") from None
        return cls(**found, unknown=left)

    def to_json(self) -> dict[str, Any]:
        """Return the entry as a JSON object, with its keys in the order that the file has them."""
        stored = {}
        for name, key, default, _ in _stored_fields(type(self)):
            value = getattr(self, name)
            if value != default:
                stored[key] = _encode(value)
        return {**stored, **self.unknown}


class Artifact(LockEntry):
    """One file to download, pinned by its hash. A subclass adds what its .nix file needs, and says how to get it."""

    registries: ClassVar[tuple[str, ...]] = ()
    """The values of `registry` that the subclass can download from."""

    name: str
    version: str
    registry: str
    """The kind of mirror that has the file. The mirror's address comes from the configuration of whoever builds."""
    path: str
    """The file's path relative to the mirror, not percent-encoded."""
    size: int
    sha256: str
    """64 hex digits."""
    origin: str | None = field(default=None, compare=False, repr=False, metadata=NOT_STORED)
    """The address of an artifact of one of the `DIRECT_REGISTRIES`, filled in from the project's files."""

    @property
    def filename(self) -> str:
        """The last part of `path`."""
        return self.path.rpartition("/")[2]

    @property
    def installed(self) -> bool:
        """Whether it is a package of the image's root, as opposed to data or something that only the build needs."""
        return False

    def fetch(self, fetcher: "Fetcher") -> "Download":
        """Download the file into the cache, provided that this version of envbuild knows its registry."""
        if self.registry not in self.registries:
            problem = f"the lock names the unknown registry `{self.registry}`"
            raise UnsupportedFormatError(problem, hint="upgrade envbuild")
        return self.download(fetcher)

    def download(self, fetcher: "Fetcher") -> "Download":
        """Get the file from the user's mirrors, checked against `sha256` and `size`. Every subclass implements this."""
        raise NotImplementedError

    @classmethod
    def parse(cls, value: object, what: str) -> Self:
        """Return the artifact for a JSON object. Its path must not lead out of a mirror."""
        artifact = super().parse(value, what)
        if not _SHA256.fullmatch(artifact.sha256) or artifact.size < 0 or not is_relative_path(artifact.path):
            raise MalformedError(f"{what} has an invalid path, size or hash for {artifact.name!r}")
        return artifact

    def to_json(self) -> dict[str, Any]:
        """Return the artifact as JSON: its name and version, the subclass's keys in sorted order, then the file."""
        return _arrange(super().to_json(), ("name", "version"), ("registry", "path", "size", "sha256"))


class LockSection(LockEntry):
    """What one ecosystem resolved. A subclass declares `artifacts` again, with its own type of artifact."""

    artifacts: tuple[Artifact, ...]
    inputs: str = field(default="", metadata={"required": True})
    """The digest of the `LockInputs` that it was resolved from. `update_lock` fills it in."""
    debian_packages: tuple[str, ...] = ()
    """The packages that it needs in the image from Debian, the base system, such as an interpreter."""
    debian_build_packages: tuple[str, ...] = ()
    """The packages that it needs from Debian only while building, such as compilers."""

    def downloads(self) -> tuple[Artifact, ...]:
        """Return the artifacts, each with everything that it needs in order to be fetched."""
        return self.artifacts

    def pins(self) -> list[tuple[str, str]]:
        """Return the name and the version of each package that the section pins."""
        return [(artifact.name, artifact.version) for artifact in self.artifacts]

    def to_json(self) -> dict[str, Any]:
        """Return the section as JSON: the digest of its inputs, the other keys in sorted order, then the artifacts."""
        return _arrange(super().to_json(), ("inputs",), ("artifacts",))


_Decoder = Callable[[Any, str], Any]
"""A function of a JSON value and its place, which returns a field's value or raises `TypeError`."""


class _StoredField(NamedTuple):
    """How one field of a `LockEntry` is kept in the file."""

    name: str
    key: str
    default: object
    """The value that an absent key stands for, or `MISSING` if the key is required."""
    decode: _Decoder


_STORED_FIELDS: dict[type[LockEntry], list[_StoredField]] = {}


def _stored_fields(entry_type: type[LockEntry]) -> list[_StoredField]:
    """Return the fields of a class that the file holds. They are worked out once, since a lock has many entries."""
    if entry_type in _STORED_FIELDS:
        return _STORED_FIELDS[entry_type]
    stored = []
    for each in fields(entry_type):
        key = each.metadata.get("key", each.name)
        default = MISSING if each.metadata.get("required") else default_of(each)
        if key is not None:
            stored.append(_StoredField(each.name, key, default, _decoder(each.type)))
    _STORED_FIELDS[entry_type] = stored
    return stored


def _decoder(annotation: Any) -> _Decoder:
    """Return the function that checks and converts the JSON for a field of the given type."""
    container, arguments = get_origin(annotation), get_args(annotation)
    if container is tuple:
        item = _decoder(arguments[0])
        return lambda value, what: tuple(item(each, what) for each in _exactly(value, list))
    if container is Mapping:
        item = _decoder(arguments[1])
        return lambda value, what: {key: item(each, what) for key, each in _exactly(value, dict).items()}
    if container is UnionType:
        item = _decoder(arguments[0])
        return lambda value, what: None if value is None else item(value, what)
    if issubclass(annotation, LockEntry):
        entry_type: type[LockEntry] = annotation
        return entry_type.parse
    return lambda value, _: _exactly(value, annotation)


def _exactly(value: Any, kind: type) -> Any:
    """Return `value` if it is of type `kind`. A subclass does not count, so that `true` is not a number."""
    if type(value) is not kind:
        raise TypeError
    return value


def _encode(value: object) -> object:
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, LockEntry):
        return value.to_json()
    if isinstance(value, Mapping):
        return {key: _encode(item) for key, item in value.items()}
    assert isinstance(value, tuple)
    return [_encode(item) for item in value]


def _arrange(values: dict[str, Any], first: tuple[str, ...], last: tuple[str, ...]) -> dict[str, Any]:
    """Order the keys of an object: `first`, then the others in sorted order, then `last`."""
    middle = sorted(values.keys() - {*first, *last})
    return {key: values[key] for key in (*first, *middle, *last)}
