"""What the readers of other tools' locks share.

A lock's versions and hashes are kept. The addresses of its indexes are only compared with the user's own. In this
module, `remedy` is the command that makes the lock again, for the hint of an error.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging.utils import canonicalize_name
from packaging.version import Version

from envbuild_builder.ecosystems.python.wanted import Need, Wanted
from envbuild_core.errors import InputError
from envbuild_core.net.endpoints import redact
from envbuild_core.parsing.tables import parse_toml
from envbuild_core.text import read_text

Entry = Mapping[str, Any]
"""A table of a lock, whose values have not been checked."""
INVALID = (LookupError, TypeError, ValueError, AttributeError, StopIteration, RecursionError)
"""What reading a lock with a missing or mistyped value raises."""


def read_lock_text(path: Path, remedy: str, wanted: Wanted) -> str:
    """Return the text of a lock. Raises `InputError` if git has left a conflict in it."""
    text = read_text(path)
    wanted.files.append(path)
    if conflict := re.search(r"(?m)^<{7} ", text):
        line = text.count("\n", 0, conflict.start()) + 1
        hint = f"take either side, and make it again with {remedy}"
        raise InputError(f"{path}: line {line} starts an unresolved merge conflict", hint=hint)
    return text


def load_toml_lock(path: Path, remedy: str, wanted: Wanted) -> dict[str, Any]:
    """Read and parse a lock that is written in TOML."""
    text = read_lock_text(path, remedy, wanted)
    try:
        return parse_toml(text, path)
    except InputError as error:
        raise InputError(error.message, hint=f"make it again with {remedy}") from None


@contextmanager
def reading(path: Path, remedy: str, package: object = None) -> Iterator[None]:
    """Turn a missing or mistyped value into an error that names the lock, and the `package` that is being read."""
    try:
        yield
    except INVALID as error:
        problem = f"`{error.args[0]}` is missing" if isinstance(error, KeyError) else str(error) or "a pin is missing"
        if isinstance(error, TypeError | AttributeError):
            problem = f"a value has the wrong type ({problem})"
        place = "" if package is None else f"the package {package}: "
        message = redact(f"{path} is not a valid lock: {place}{problem}")
        raise InputError(message, hint=f"make it again with {remedy}") from None


def check_lock_version(path: Path, key: str, found: object, oldest: str, newest: str, remedy: str) -> Version:
    """Return the version of a lock's format, whose first two numbers must be from `oldest` to `newest`."""
    try:
        version = Version(str(found))
    except ValueError:
        raise ValueError(f"`{key}` is {found!r}, which is not a version") from None
    if Version(f"{version.major}.{version.minor}") > Version(newest):
        hint = "upgrade envbuild, or export the lock as a requirements file and name that in `from`"
        raise InputError(f"{path}: `{key}` is {version}, and this envbuild reads up to {newest}", hint=hint)
    if version < Version(oldest):
        problem = f"{path}: `{key}` is {version}, and envbuild reads {oldest} and later"
        raise InputError(problem, hint=f"make it again with {remedy}")
    return version


def unmet(needs: Iterable[Need], locked: Mapping[str, Collection[Version | None]]) -> str | None:
    """Describe the first of a project's `needs` that its lock does not meet. `locked` has each package's versions."""
    for need in needs:
        versions = locked.get(need.name)
        if not versions:
            return f"it lacks {need.name}"
        if not need.url and not any(version is None or need.allows(version) for version in versions):
            asked = " or ".join(need.ranges) or need.specifier
            return f"it has {need.name} {', '.join(map(str, versions))}, and the project asks for {asked}"
    return None


def stale(path: Path, project: Path, reason: str, remedy: str) -> InputError:
    """Return the error for a lock that no longer fits the project's own file, for the caller to raise."""
    return InputError(f"{path} is out of date with {project.name}: {reason}", hint=f"run {remedy}")


def settled(
    name: str, version: Version | None, url: str | None, hashes: Iterable[str], files: Iterable[str] = ()
) -> Need:
    """Return the requirement for a package that another tool has pinned, and whose dependencies it has chosen.

    `files` has the name, path or address of each file that the lock lists.
    """
    if version is None and not url:
        raise ValueError(f"`version` is missing for the package {name}")
    specifier = "" if version is None else f"=={version}"
    strong = tuple(sorted(value.lower() for value in hashes if value.startswith(("sha256:", "sha384:", "sha512:"))))
    filenames = tuple(unquote(re.split("[?#]", file)[0].rpartition("/")[2]) for file in files if file)
    name = canonicalize_name(name, validate=True)
    return Need(name, specifier, url=url, hashes=strong, settled=True, filenames=filenames)


def add_folder(name: object, folder: str, path: Path, wanted: Wanted) -> None:
    """Record a package that the file `path` takes from a local folder, unless it is that file's own project."""
    if any(character < " " for character in folder):
        raise InputError(f"{path}: the folder of {name} has a control character", hint="correct its path")
    if Path(folder) != Path():
        wanted.folders.setdefault(path.parent / folder, f"{path}: {name} is the local folder {folder}")


def location(url: str | None, local: str | None, lock: Path) -> str:
    """Return the address of a source that has either a URL or a `local` path relative to the lock."""
    if url is not None:
        return str(url)
    if local is None:
        raise KeyError("path")
    return (lock.parent / str(local)).resolve().as_uri()


def address(base: str, subdirectory: str | None) -> str:
    """Return the address of a package that is in `subdirectory` of the archive or repository at `base`."""
    return f"{base}#subdirectory={subdirectory}" if subdirectory else base


def repository_address(system: str, repository: str, revision: str | None, subdirectory: str | None) -> str:
    """Return a package's address in version control as pip writes it, such as `git+https://host/path@revision`.

    `repository` may be in git's short form for SSH, `user@host:path`, and may end in a revision of its own.
    """
    repository = repository.removeprefix(f"{system}+").partition("#")[0]
    if "://" not in repository and (short := re.fullmatch(r"([^/:]+):/?(.*)", repository)):
        repository = f"ssh://{short[1]}/{short[2]}"
    if revision:
        repository = re.sub(r"(://[^/]*/[^@]*)@.*", r"\1", repository) + f"@{revision}"
    return address(f"{system}+{repository}", subdirectory)
