"""What a scan found. Admission loads one at every boot, so this module imports little and the files load lazily."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, NamedTuple

from envbuild_attest.scan.revision import REVISION
from envbuild_core.errors import MalformedError, check_format

FORMAT = 1

Ecosystem = Literal["deb", "pypi", "npm", "nix", "generic"]
Risk = Literal["none", "pickle", "incomplete", "dangerous"]
RISKS: tuple[Risk, ...] = ("none", "pickle", "incomplete", "dangerous")


@dataclass(frozen=True)
class System:
    """The operating system, as its `os-release` names it."""

    id: str
    version: str
    name: str


@dataclass(frozen=True)
class Package:
    ecosystem: Ecosystem
    name: str
    version: str
    purl: str
    location: str
    """The path of the record that declares it, or the layer that holds it."""
    source: str = ""
    """For a Debian package, the source package that advisories name."""
    source_version: str = ""
    distro: str = ""
    """For a Debian package, its release, such as `debian-13`."""
    description: str = ""
    supplier: str = ""
    licenses: tuple[str, ...] = ()
    depends: tuple[str, ...] = ()
    """The `ref` of each installed package that it needs."""
    parent: str | None = None
    """The `ref` of the package that carries it as a vendored copy."""
    provides: tuple[str, ...] = ()
    """The purls of the Python and npm packages that a Debian package installs, and that are not listed again."""
    digest: str = ""
    """Over the paths and contents of its files."""
    file_count: int = 0
    modified: bool = False
    """Whether some of its content differs from its own record."""

    @property
    def ref(self) -> str:
        """Unique in an inventory, in which one purl may be installed in several places."""
        return f"{self.purl}#{self.location.lstrip('/')}"


@dataclass(frozen=True)
class ModelCard:
    """What the hub said of a model's repository when it was locked."""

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
    """One content that holds a model or a pickle, at every path that has it."""

    digest: str
    paths: tuple[str, ...]
    format: str
    pickle: bool
    risk: Risk
    imports: tuple[str, ...] = ()
    reason: str = ""
    """Why it is dangerous or incomplete."""
    owner: str | None = None
    """The purl of the package that ships it. None if any copy is unowned or differs from its package's record."""
    card: ModelCard | None = None


class File(NamedTuple):
    """Anything in the tree but a folder."""

    path: str
    kind: Literal["file", "symlink", "other"]
    mode: int
    content: str
    """A file's hex SHA-256, or a link's target. Empty for what could not be read."""
    md5: str = ""
    """Only where dpkg records one."""
    owner: str | None = None
    """A package's `ref`."""
    modified: bool = False


@dataclass(frozen=True)
class Inventory:
    tree_digest: str
    """Over every path with its kind, mode, owner and content."""
    system: System | None = None
    packages: tuple[Package, ...] = ()
    models: tuple[Model, ...] = ()
    stray: bytes = field(default=b"", repr=False)
    """The files that no package accounts for, as `pack` writes them."""
    accounted: bytes = field(default=b"", repr=False)
    """All other files, likewise."""

    def stray_files(self) -> Iterator[File]:
        """The files that are unowned, unreadable, or not what their package recorded."""
        return _unpack(self.stray)

    def files(self) -> Iterator[File]:
        yield from _unpack(self.stray)
        yield from _unpack(self.accounted)

    def to_bytes(self) -> bytes:
        head = {
            "format": FORMAT,
            "tree_digest": self.tree_digest,
            "system": self.system,
            "packages": self.packages,
            "models": self.models,
            "sizes": [len(self.stray), len(self.accounted)],
        }
        return b"".join([json.dumps(head, default=vars).encode(), b"\n", self.stray, self.accounted])

    @classmethod
    def from_bytes(cls, data: bytes) -> "Inventory":
        try:
            start = data.index(b"\n") + 1
            head = json.loads(data[:start])
            check_format("the stored inventory", head["format"], FORMAT)
            stray, accounted = head["sizes"]
            if start + stray + accounted != len(data):
                raise ValueError("it is cut short")
            return cls(
                head["tree_digest"],
                head["system"] and System(**head["system"]),
                tuple(Package(**_frozen(package)) for package in head["packages"]),
                tuple(_model(model) for model in head["models"]),
                data[start : start + stray],
                data[start + stray :],
            )
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise MalformedError(f"the stored inventory is damaged: {error}") from None


def pack(files: Iterable[File]) -> bytes:
    """One line of JSON for each file."""
    packed = bytearray()
    for file in files:
        packed += json.dumps(file).encode() + b"\n"
    return bytes(packed)


def cache_key() -> str:
    """Differs whenever a scan might: it covers the scanner's own code and picklescan's list of dangerous callables."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    if (rules := find_spec("picklescan")) and rules.origin:
        sources.append(Path(rules.origin).with_name("scanner.py"))
    return f"{REVISION}-{hashlib.sha256(b''.join(map(Path.read_bytes, sources))).hexdigest()[:16]}"


def _unpack(packed: bytes) -> Iterator[File]:
    start = 0
    while start < len(packed):
        end = packed.find(b"\n", start + (1 << 20)) + 1 or len(packed)
        yield from map(File._make, json.loads(b"[" + packed[start : end - 1].replace(b"\n", b",") + b"]"))
        start = end


def _frozen(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if type(value) is list else value for key, value in fields.items()}


def _model(fields: dict[str, Any]) -> Model:
    card = fields.pop("card")
    return Model(**_frozen(fields), card=card and ModelCard(**_frozen(card)))
