"""The indexes that a project's files name, and which of them its own tool would search for a package.

They are only data. envbuild never contacts an index because a project names it: `index_search.py` matches each one with
an index that the user has configured.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from envbuild_core.errors import InputError
from envbuild_core.net.endpoints import redact

PUBLIC = ""
"""The address that stands for the public index where a project's file does not spell it out."""


@dataclass(frozen=True)
class ProjectIndex:
    """An index that one of the project's files names."""

    url: str
    """The address as the file has it, which may be a path relative to that file, or `PUBLIC`."""
    file: Path
    rank: int | None = None
    """Its place in the search for any package: the lowest comes first, and indexes of one rank are searched together.

    With None, it serves only the packages in `tied`.
    """
    tied: tuple[str, ...] = ()
    """Patterns for the names of the packages that may come from no other index."""
    excluded: tuple[str, ...] = ()
    """Patterns for the names of the packages that may not come from it."""
    reserved: bool = False
    """Whether the project forbids taking any package from it but those in `tied`."""

    def __post_init__(self) -> None:
        try:
            comparable_address(self.url, self.file.parent)
        except ValueError:
            hint = "correct it, and percent-encode any / ? # [ or ] in its password"
            raise InputError(f"{self.file}: the address of an index is not a valid URL", hint=hint) from None

    @property
    def address(self) -> str:
        """The address in the form that `comparable_address` gives."""
        return comparable_address(self.url, self.file.parent)

    @property
    def is_public(self) -> bool:
        """Whether it is the public index, for which the user's own indexes stand in."""
        host = self.address.partition("/")[0]
        # The public index used to be on the language's own domain, and old projects still name it there.
        return self.url == PUBLIC or host == _public_host() or host.endswith(".python.org")

    @property
    def identity(self) -> str:
        """A text that is equal for two indexes that mean the same, whatever the project's folder or the password."""
        return f"{redact(self.url)} {self.rank} {self.tied} {self.excluded} {self.reserved}"


def search_order(indexes: Iterable[ProjectIndex], name: str) -> list[list[ProjectIndex]]:
    """Return the indexes that may serve the package `name`, in groups, in the order to search them."""
    ranks: dict[int, list[ProjectIndex]] = {}
    tied = []
    for index in indexes:
        if any(fnmatchcase(name, pattern) for pattern in index.tied):
            tied.append(index)
        elif index.rank is not None and not any(fnmatchcase(name, pattern) for pattern in index.excluded):
            ranks.setdefault(index.rank, []).append(index)
    return [tied] if tied else [ranks[rank] for rank in sorted(ranks)]


@cache
def comparable_address(url: str, folder: Path) -> str:
    """Return a text that is equal for two spellings of one index's address. A path is relative to `folder`.

    It has no scheme, login or final slash. For a local index it is the absolute path.
    """
    if url == PUBLIC:
        return url
    if "://" not in url and not url.startswith("file:"):
        return str((folder / url).resolve())
    parts = urlsplit(redact(url))
    if parts.scheme == "file":
        return str(Path(unquote(parts.path)).resolve())
    return parts.netloc.lower().removesuffix(":443").removesuffix(":80") + parts.path.rstrip("/")


@cache
def _public_host() -> str:
    from packageurl.contrib.purl2url import repo_router

    return urlsplit(str(repo_router.process("pkg:pypi/pip"))).netloc  # type: ignore[no-untyped-call]
