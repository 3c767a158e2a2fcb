"""The advisory database's file. It is never changed in place: an import puts a whole new one in its place."""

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


@dataclass(frozen=True)
class Coverage:
    ecosystem: str
    records: int
    newest: datetime


@dataclass(frozen=True)
class Status:
    digest: str
    """The same for any two databases that hold the same records."""
    ecosystems: tuple[Coverage, ...]


def database_path(home: Home) -> Path:
    return home.data / "advisories" / "osv.sqlite"


def package_key(ecosystem: str, name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower() if ecosystem == "PyPI" else name


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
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
    rows = connection.execute("SELECT ecosystem, records, newest FROM coverage ORDER BY ecosystem")
    ecosystems = tuple(Coverage(name, records, datetime.fromtimestamp(newest, UTC)) for name, records, newest in rows)
    return Status(connection.execute("SELECT digest FROM state").fetchone()[0], ecosystems)


def status(home: Home) -> Status | None:
    """None when there is no database."""
    if not database_path(home).exists():
        return None
    with reading(database_path(home)) as connection:
        return read_status(connection)
