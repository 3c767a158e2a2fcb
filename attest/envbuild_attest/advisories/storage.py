"""Locates and opens the advisory database, which is one SQLite file.

The file is never changed in place, because an import replaces it as a whole. So readers need no lock.
"""

import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from envbuild_core.errors import HostError, check_format
from envbuild_core.home import Home

FORMAT = 1
"""The version of the tables and the version keys. The file records it as SQLite's `user_version`."""

# Empty stand-ins for the tables in `additions.sql`, with which a database that lacks them can be read as it is.
_STAND_INS = """
    PRAGMA temp_store = MEMORY;
    CREATE TEMP TABLE details (advisory PRIMARY KEY, hash, announces);
    CREATE TEMP TABLE urgencies (advisory PRIMARY KEY, ecosystem, package, urgency);
    CREATE TEMP TABLE positions (ecosystem, mirror, newest, dumped, etag);
"""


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


class Position(NamedTuple):
    """How far `update` has got with one ecosystem. Times are in seconds since 1970."""

    mirror: str
    """The address that the records came from. Another mirror may have records that this one lacked."""
    newest: float
    """The date of the newest record from that mirror. Whatever changed later has still to be fetched."""
    dumped: float
    """When the whole dump was last imported."""
    etag: str | None
    """The HTTP entity tag of that dump."""


def database_path(home: Home) -> Path:
    """Return the path of the database, which may not exist."""
    return home.data / "advisories" / "osv.sqlite"


def package_key(ecosystem: str, name: str) -> str:
    """Return the name under which a package is stored, which is the same for all of its spellings."""
    if ecosystem in ("PyPI", "crates.io"):
        # `packaging.utils.canonicalize_name` does the same, but its imports would slow down every boot.
        return re.sub(r"[-_.]+", "-", name).lower()
    return name.lower() if ecosystem == "Go" else name  # A Go module's purl is in lower case, and its path is not.


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """Open the database read-only and check its format. Any SQLite error in the block becomes a `HostError`."""
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as connection:
            found = connection.execute("PRAGMA user_version").fetchone()[0]
            if found < 1:
                raise sqlite3.DatabaseError("it has no format version")
            check_format(f"the advisory database {path}", found, FORMAT)
            if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'details'").fetchone():
                connection.executescript(_STAND_INS)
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


def positions(home: Home) -> dict[str, Position]:
    """Return how far `update` has got with each ecosystem that it has fetched."""
    if not database_path(home).exists():
        return {}
    with reading(database_path(home)) as connection:
        rows = connection.execute("SELECT ecosystem, mirror, newest, dumped, etag FROM positions")
        return {ecosystem: Position(*fields) for ecosystem, *fields in rows}


@contextmanager
def record_dates(home: Home) -> Iterator[Callable[[str], float | None]]:
    """Yield a function that returns when the stored record with an id was modified, or None if there is none."""
    with reading(database_path(home)) as connection:

        def modified(id: str) -> float | None:
            row = connection.execute("SELECT modified FROM advisories WHERE id = ?", (id,)).fetchone()
            return row[0] if row else None

        yield modified
