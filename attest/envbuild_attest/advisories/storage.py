"""Locates and opens the advisory database, which is one SQLite file.

The file is never changed in place, because an import replaces it as a whole. So readers need no lock.
"""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from envbuild_core.errors import HostError, check_format
from envbuild_core.home import Home

FORMAT = 1
"""The version of the tables and the version keys. The file records it as SQLite's `user_version`."""


@dataclass(frozen=True)
class Coverage:
    """How many records the database has for one ecosystem, and when the newest of them was modified."""

    ecosystem: str
    records: int
    newest: datetime


@dataclass(frozen=True)
class Status:
    """A summary of what the advisory database holds."""

    digest: str
    """A digest of the records. It is the same for any two databases that hold the same ones."""
    ecosystems: tuple[Coverage, ...]


def database_path(home: Home) -> Path:
    """Return the path of the database, which may not exist."""
    return home.data / "advisories" / "osv.sqlite"


def package_key(ecosystem: str, name: str) -> str:
    """Return the name under which a package is stored. A PyPI name is normalised as in PEP 503."""
    # `packaging.utils.canonicalize_name` does the same, but its imports would slow down every boot.
    return re.sub(r"[-_.]+", "-", name).lower() if ecosystem == "PyPI" else name


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """Open the database read-only and check its format. Any SQLite error in the block becomes a `HostError`."""
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as connection:
            found = connection.execute("PRAGMA user_version").fetchone()[0]
            if found < 1:
                raise sqlite3.DatabaseError("it has no format version")
            check_format(f"the advisory database {path}", found, FORMAT)
            yield connection
    except sqlite3.Error as error:
        raise HostError(
            f"cannot read the advisory database {path}: {error}",
            hint="remove that file, then run `envbuild advisories update` or `envbuild advisories import`",
        ) from None


def read_status(connection: sqlite3.Connection) -> Status:
    """Return the summary that the last import stored."""
    rows = connection.execute("SELECT ecosystem, records, newest FROM coverage ORDER BY ecosystem")
    ecosystems = tuple(Coverage(name, records, datetime.fromtimestamp(newest, UTC)) for name, records, newest in rows)
    return Status(connection.execute("SELECT digest FROM state").fetchone()[0], ecosystems)


def status(home: Home) -> Status | None:
    """Return the summary of the database, or None if there is no database."""
    if not database_path(home).exists():
        return None
    with reading(database_path(home)) as connection:
        return read_status(connection)
