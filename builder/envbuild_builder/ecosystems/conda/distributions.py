"""Finding the Python distributions that conda packages install, as pip would find them in the environment.

The channel's index does not say which they are, and the names often differ: the package `matplotlib-base` installs the
distribution `matplotlib`. So this reads the packages themselves. They are untrusted, and nothing in them is extracted
to disk or run.
"""

import json
import re
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import zstandard
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from envbuild_builder.ecosystems.conda.entries import CondaSection
from envbuild_builder.fetch.fetcher import fetch_all
from envbuild_core import limits
from envbuild_core.errors import MalformedError
from envbuild_core.home import Home

_METADATA = re.compile(
    r"(?:lib/python[\d.]+/|lib/python/)?site-packages/(?P<name>[\w.]+)-(?P<version>[\w.+!]+?)(?:-py[\d.]+)?"
    r"\.(?:dist-info/METADATA|egg-info/PKG-INFO|egg-info)",
    re.ASCII,
)
_DAMAGE_ERRORS = (tarfile.TarError, zipfile.BadZipFile, zstandard.ZstdError, EOFError, ValueError, RuntimeError)
_LARGEST_WINDOW = 1 << 31


class CondaDistribution(NamedTuple):
    """A Python distribution inside a conda package."""

    version: Version
    archive: Path
    """The package's file in the download cache."""
    filename: str
    """That file's name in the channel."""
    member: str
    """The path of the distribution's metadata in the package."""

    def metadata(self) -> str:
        """Return the text of the distribution's metadata."""
        text = _read(self.archive, self.filename, self.member, limits.MAX_PACKAGE_METADATA_BYTES)
        return text.decode(errors="replace")


def python_distributions(section: CondaSection, home: Home) -> dict[str, CondaDistribution]:
    """Download the section's packages, and return the distributions in them by their normalised names."""
    archives, found = fetch_all(section.artifacts, home), {}
    for artifact in section.artifacts:
        archive = archives[artifact.sha256]
        for match in filter(None, map(_METADATA.fullmatch, _paths(archive, artifact.filename))):
            try:
                version = Version(match["version"])
            except InvalidVersion:
                continue  # Such a version satisfies no requirement.
            name = str(canonicalize_name(match["name"]))
            found[name] = CondaDistribution(version, archive, artifact.filename, match[0])
    return found


def _paths(archive: Path, filename: str) -> list[str]:
    """Return the paths that a package installs. Old packages list them only in `info/files`."""
    limit = limits.MAX_PACKAGE_RECORD_BYTES
    if listing := _read(archive, filename, "info/paths.json", limit):
        try:
            return [str(entry["_path"]) for entry in json.loads(listing)["paths"]]
        except (ValueError, LookupError, TypeError, RecursionError):
            raise _damaged(filename, "its info/paths.json is not a list of paths") from None
    return _read(archive, filename, "info/files", limit).decode(errors="replace").splitlines()


def _read(archive: Path, filename: str, path: str, limit: int) -> bytes:
    """Return the content of one file in a package, which is empty if there is no such file."""
    try:
        with _members(archive, filename, "info" if path.startswith("info/") else "pkg") as members:
            for number, member in enumerate(members):
                if number >= limits.MAX_PACKAGE_MEMBERS:
                    raise _damaged(filename, f"it is over the limit of {limits.MAX_PACKAGE_MEMBERS:,} files")
                if member.isfile() and member.name.removeprefix("./") == path:
                    if member.size > limit:
                        raise _damaged(filename, f"its {path} is over the limit of {limit:,} bytes")
                    file = members.extractfile(member)
                    return file.read() if file else b""
    except _DAMAGE_ERRORS as error:
        raise _damaged(filename, str(error)) from None
    return b""


@contextmanager
def _members(archive: Path, filename: str, part: str) -> Iterator[tarfile.TarFile]:
    """Open the tar stream that holds a package's `info` or `pkg` part. The older format has one stream for both."""
    if not filename.endswith(".conda"):
        with tarfile.open(archive, "r|bz2") as members:
            yield members
        return
    with zipfile.ZipFile(archive) as outer:
        names = [name for name in outer.namelist() if name.startswith(f"{part}-") and name.endswith(".tar.zst")]
        if not names:
            raise _damaged(filename, f"it has no `{part}` part")
        decompressor = zstandard.ZstdDecompressor(max_window_size=_LARGEST_WINDOW)
        stream = decompressor.stream_reader(outer.open(names[0]), read_across_frames=True)
        with stream, tarfile.open(fileobj=stream, mode="r|") as members:
            yield members


def _damaged(filename: str, problem: str) -> MalformedError:
    return MalformedError(f"the conda package {filename} cannot be read: {problem}", hint="ask for another version")
