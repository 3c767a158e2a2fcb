"""The result of a scan, the form in which it is cached, and the key under which it is cached.

Admission loads an inventory at every boot. So this module imports little, and the long lists of files stay as bytes
until something asks for them. The names and the order of these classes' fields are part of the stored format.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, NamedTuple

import envbuild_core
from envbuild_attest.scan.revision import REVISION
from envbuild_core.errors import MalformedError, check_format

FORMAT = 1
"""The version of the format that `Inventory.to_bytes` writes."""

# The modules of `envbuild_core` that the scanner imports. Their limits, paths and parsers can decide a scan's result,
# so `cache_key` covers them. A test fails if the scanner imports a module that is missing here.
_CORE_SOURCES = (
    "digests.py",
    "errors.py",
    "guest_layout.py",
    "image/folder.py",
    "image/manifest.py",
    "limits.py",
    "parsing/documents.py",
    "platform.py",
)
_UNPACK_BATCH_BYTES = 1 << 20

Risk = Literal["none", "pickle", "incomplete", "dangerous"]
RISKS: tuple[Risk, ...] = ("none", "pickle", "incomplete", "dangerous")
"""The ratings of a model, from the least risky to the most. docs/models.md says what each one means."""

Embedding = Literal["go-program", "rust-program", "jar", "wheel-sbom"]
"""The kinds of file that say which packages they hold."""


@dataclass(frozen=True)
class System:
    """The operating system, from `ID`, `VERSION_ID` and `PRETTY_NAME` in its `os-release` file."""

    id: str
    version: str
    name: str


@dataclass(frozen=True)
class Package:
    """One copy of a package: installed, or embedded in a file, as a Go module is in a program."""

    ecosystem: str
    """The type of its package URL, such as `deb` or `pypi`. An embedded package can be of any type. The usual ones are
    `golang`, `cargo` and `maven`, and `generic` is for one that does not say where it was published."""
    name: str
    """For `golang` this is the module's path, or `stdlib`. For `maven` it is `group:artifact`."""
    version: str
    """It is empty if an embedded package states none. A Go module's is like `v1.2.3`, and `stdlib`'s like `1.24.2`."""
    purl: str
    """Its package URL, the standard identifier, such as `pkg:pypi/idna@3.6`."""
    location: str
    """The path of the metadata that declares it, or the name of the boot layer that holds it."""
    source: str = ""
    """For a Debian package, the name of its source package, under which advisories are filed."""
    source_version: str = ""
    distro: str = ""
    """For a Debian package, its release, such as `debian-13`."""
    description: str = ""
    supplier: str = ""
    licenses: tuple[str, ...] = ()
    depends: tuple[str, ...] = ()
    """The `ref` of each installed package that it needs."""
    parent: str | None = None
    """The `ref` of the installed package that carries it, as a vendored copy or embedded in one of its files."""
    provides: tuple[str, ...] = ()
    """The purls of the Python and npm packages that a Debian package installs, and that are not listed again."""
    digest: str = ""
    """A digest of the paths and the contents of its files."""
    file_count: int = 0
    modified: bool = False
    """Whether some of its content differs from what the package's own metadata records."""
    embedded: Embedding | None = None
    """How it is embedded in the file at `location`, or None if it is installed."""
    member: str = ""
    """For a jar inside a jar, its path within the file at `location`. Further levels are joined by `!/`."""

    @property
    def place(self) -> str:
        """Its location, followed by its path within that file if it has one, as in `/app.war!/WEB-INF/lib/a.jar`."""
        return f"{self.location}!/{self.member}" if self.member else self.location

    @property
    def ref(self) -> str:
        """An identifier that is unique in an inventory, even if one purl is installed in several places."""
        return f"{self.purl}#{self.place.lstrip('/')}"


@dataclass(frozen=True)
class ModelCard:
    """The model hub's metadata about a model's repository, as it was when the model was locked."""

    purl: str = ""
    repository: str = ""
    revision: str = ""
    license: str = ""
    task: str = ""
    library: str = ""
    architecture: str = ""
    base_models: tuple[str, ...] = ()
    datasets: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Model:
    """A file that holds a model or a pickle, or that could not be examined in full. Identical copies count as one."""

    digest: str
    paths: tuple[str, ...]
    format: str
    """Such as `onnx`, `pickle-4` or `tar.gz/pickle`."""
    pickle: bool
    """Whether the file is a pickle or holds one."""
    risk: Risk
    imports: tuple[str, ...] = ()
    """What its pickles import, as `module.name`."""
    reason: str = ""
    """Why the risk is `dangerous` or `incomplete`."""
    owner: str | None = None
    """The purl of the package that ships it. None if any copy is unowned or differs from its package's record."""
    card: ModelCard | None = None
    only_damaged: bool = False
    """Whether it is `incomplete` only because an archive is damaged, and nothing in it looks like a pickle."""
    from_debian: bool = False
    """Whether every copy belongs to a Debian package, and has the hash that dpkg records for it."""


class File(NamedTuple):
    """An entry of the tree that is not a folder."""

    path: str
    kind: Literal["file", "symlink", "other"]
    mode: int
    content: str
    """A file's hex SHA-256, or a link's target. It is empty if the entry could not be read."""
    md5: str = ""
    """The hex MD5, which is computed only if dpkg records one to compare it with."""
    owner: str | None = None
    """The `ref` of the package that owns it."""
    modified: bool = False
    """Whether it differs from the hash that its owner records."""

    @property
    def is_stray(self) -> bool:
        """Whether no package vouches for it: it is unowned or modified, or its content is unknown."""
        return self.owner is None or self.modified or not self.content


class Overlap(NamedTuple):
    """A file that several packages record, with different hashes."""

    path: str
    packages: tuple[str, ...]
    """The `ref` of each of those packages, sorted."""


class Unexamined(NamedTuple):
    """A file that carries packages, not all of which could be read."""

    path: str
    reason: str


@dataclass(frozen=True)
class Inventory:
    """Everything that a scan found in a tree."""

    tree_digest: str
    """A digest of every path with its kind, mode, user, group and content."""
    system: System | None = None
    packages: tuple[Package, ...] = ()
    """The installed packages, with the vendored copies that have a package record of their own."""
    models: tuple[Model, ...] = ()
    stray: bytes = field(default=b"", repr=False)
    """The files that `stray_files` yields, as `pack` serialises them."""
    accounted: bytes = field(default=b"", repr=False)
    """All the other files, in the same form."""
    embedded: tuple[Package, ...] = ()
    """The packages that files carry inside them. One has no `parent` if no package ships its file."""
    unexamined: tuple[Unexamined, ...] = ()
    overlaps: tuple[Overlap, ...] = ()

    def stray_files(self) -> Iterator[File]:
        """Yield the files that no package accounts for, because they are unowned, unreadable or modified."""
        return _unpack(self.stray)

    def files(self) -> Iterator[File]:
        """Yield every file, starting with the stray ones."""
        yield from _unpack(self.stray)
        yield from _unpack(self.accounted)

    def to_bytes(self) -> bytes:
        """Serialise the inventory as one line of JSON, followed by the two packed lists of files."""
        head = {
            "format": FORMAT,
            "tree_digest": self.tree_digest,
            "system": self.system,
            "packages": self.packages,
            "models": self.models,
            # There can be thousands of these, and most of their fields are empty.
            "embedded": [{k: v for k, v in vars(each).items() if v or k == "version"} for each in self.embedded],
            "unexamined": self.unexamined,
            "overlaps": self.overlaps,
            "sizes": [len(self.stray), len(self.accounted)],
        }
        return b"".join([json.dumps(head, default=vars).encode(), b"\n", self.stray, self.accounted])

    @classmethod
    def from_bytes(cls, data: bytes) -> "Inventory":
        """Load what `to_bytes` wrote, without parsing the lists of files."""
        try:
            start = data.index(b"\n") + 1
            head = json.loads(data[:start])
            check_format("the stored inventory", head["format"], FORMAT)
            stray, accounted = head["sizes"]
            if start + stray + accounted != len(data):
                raise ValueError("it is cut short")
            return cls(
                head["tree_digest"],
                System(**head["system"]) if head["system"] else None,
                tuple(Package(**_lists_to_tuples(package)) for package in head["packages"]),
                tuple(_load_model(model) for model in head["models"]),
                data[start : start + stray],
                data[start + stray :],
                tuple(Package(**_lists_to_tuples(package)) for package in head.get("embedded", ())),
                tuple(map(Unexamined._make, head.get("unexamined", ()))),
                tuple(Overlap(path, tuple(refs)) for path, refs in head.get("overlaps", ())),
            )
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise MalformedError(f"the stored inventory is damaged: {error}") from None


def pack(files: Iterable[File]) -> bytes:
    """Serialise files as JSON Lines, with one array of fields for each file."""
    packed = bytearray()
    for file in files:
        packed += json.dumps(file).encode() + b"\n"
    return bytes(packed)


@cache
def cache_key() -> str:
    """Return a key that changes with the code that decides a scan's result, or its comparison with an SBOM.

    Admission caches both results under this key. The source files are hashed and not imported, so a boot that finds its
    results in the cache never loads the scanner. A process hashes them only once.
    """
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, cache_key_sources())))
    return f"{REVISION}-{digest.hexdigest()[:16]}"


def cache_key_sources() -> list[Path]:
    """Return the files that `cache_key` hashes.

    They are `scan/`, `sbom/`, the parts of the core that those import, and picklescan's list of dangerous imports.
    """
    scan, core = Path(__file__).parent, Path(envbuild_core.__file__).parent
    sources = sorted([*scan.rglob("*.py"), *scan.with_name("sbom").rglob("*.py")])
    sources += [core / name for name in _CORE_SOURCES]
    picklescan = find_spec("picklescan")
    if picklescan and picklescan.origin:
        sources.append(Path(picklescan.origin).with_name("scanner.py"))
    return sources


def _unpack(packed: bytes) -> Iterator[File]:
    """Yield the files that `pack` serialised. For speed, a batch of lines is parsed as one JSON array."""
    start = 0
    while start < len(packed):
        newline = packed.find(b"\n", start + _UNPACK_BATCH_BYTES)
        end = len(packed) if newline == -1 else newline + 1
        yield from map(File._make, json.loads(b"[" + packed[start : end - 1].replace(b"\n", b",") + b"]"))
        start = end


def _lists_to_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if type(value) is list else value for key, value in fields.items()}


def _load_model(fields: dict[str, Any]) -> Model:
    card = fields.pop("card")
    return Model(**_lists_to_tuples(fields), card=ModelCard(**_lists_to_tuples(card)) if card else None)
