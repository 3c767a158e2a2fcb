"""Adds OSV's dumps to the advisory database.

An import works on a copy of the database, and then renames the copy over the original. So a failed import changes
nothing, and a boot that is reading the database never sees half of one.
"""

import hashlib
import lzma
import os
import shutil
import sqlite3
import time
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from envbuild_attest.advisories import storage
from envbuild_attest.advisories.osv import Advisory, parse_advisory
from envbuild_attest.advisories.versions import ECOSYSTEMS
from envbuild_core import limits, progress
from envbuild_core.errors import HostError, InputError, MalformedError
from envbuild_core.files import locked
from envbuild_core.home import Home
from envbuild_core.text import count

# A record dated further ahead than this is refused. It would block its own updates and make the database look fresh.
_CLOCK_SKEW_SECONDS = 86400
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError)
_DUMP_HINT = "give a zip of OSV records in JSON, such as the all.zip that OSV publishes for an ecosystem"
_STORED = """
    SELECT modified, advisories.hash, advisories.hash IS details.hash
    FROM advisories LEFT JOIN details ON advisory = id WHERE id = ?
"""


@dataclass(frozen=True)
class Imported:
    """The result of an import: the database's status afterwards, and the number of records with each outcome.

    The names of the counts appear in the command's output.
    """

    status: storage.Status
    added: int = 0
    updated: int = 0
    unchanged: int = 0
    older: int = 0
    """Records that were left out because the database has a newer version of them."""
    invalid: int = 0
    """Records that were left out because they are malformed or dated in the future."""
    foreign: int = 0
    """Records that were left out because they concern no ecosystem that envbuild scans."""


@dataclass(frozen=True)
class Dump:
    """A zip file of OSV records, and where `update` got it from if it did."""

    path: Path
    ecosystem: str | None = None
    position: storage.Position | None = None
    """The position to store for that ecosystem."""
    is_whole: bool = True
    """False if the file has only the records that changed."""
    advances: bool = True
    """Whether the position moves on to the newest record in the file."""


def import_dumps(dumps: Mapping[str, Path | Dump], home: Home) -> Imported:
    """Import zip files of OSV records. The keys of `dumps` are the names to use for the files in messages.

    If any file cannot be imported, none is. An invalid record in an otherwise good file is skipped with a warning.
    """
    path = storage.database_path(home)
    path.parent.mkdir(parents=True, exist_ok=True)
    with locked(home.lock_file("advisories")), home.scratch() as scratch:
        draft = scratch / path.name
        if storage.status(home):
            shutil.copyfile(path, draft)
        try:
            imported = _import_into(draft, dumps)
        except sqlite3.Error as error:
            hint = f"if the disk is not full, remove {path} and import again"
            raise HostError(f"cannot write the advisory database: {error}", hint=hint) from None
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    return imported


def _import_into(draft: Path, dumps: Mapping[str, Path | Dump]) -> Imported:
    """Import the dumps into the working copy `draft`, creating its tables if the file does not exist."""
    fresh = not draft.exists()
    with closing(sqlite3.connect(draft)) as connection:
        # A failed draft is thrown away, so it needs no journal. The caller syncs it once, at the end.
        connection.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        if fresh:
            connection.executescript(Path(__file__).with_name("schema.sql").read_text())
            connection.execute(f"PRAGMA user_version = {storage.FORMAT}")
        connection.executescript(Path(__file__).with_name("additions.sql").read_text())
        outcomes: Counter[str] = Counter()
        for name, dump in dumps.items():
            with progress.step(f"Importing {name}"):
                outcomes += _import_dump(connection, name, dump if isinstance(dump, Dump) else Dump(dump))
        _summarise(connection)
        connection.commit()
        return Imported(storage.read_status(connection), **outcomes)


def _import_dump(connection: sqlite3.Connection, name: str, dump: Dump) -> Counter[str]:
    """Import one dump, and return the number of records with each outcome, keyed by the fields of `Imported`."""
    outcomes: Counter[str] = Counter()
    first_problem, newest = "", 0.0
    for member, data in _read_records(name, dump.path):
        try:
            advisory = parse_advisory(data)
            if advisory.modified > time.time() + _CLOCK_SKEW_SECONDS:
                raise MalformedError("it is dated in the future, by this machine's clock")
        except MalformedError as error:
            outcomes["invalid"] += 1
            first_problem = first_problem or f"{member}: {error.message}"
        else:
            outcomes[_store(connection, advisory)] += 1
            newest = max(newest, advisory.modified)
    _store_position(connection, dump, newest)
    if dump.is_whole and outcomes.total() == outcomes["invalid"]:
        example = f" ({first_problem})" if first_problem else ""
        raise InputError(f"{name} holds no valid advisory{example}", hint=_DUMP_HINT)
    if dump.is_whole and outcomes.total() == outcomes["invalid"] + outcomes["foreign"]:
        progress.warn(f"{name} has nothing for any of {', '.join(ECOSYSTEMS)}")
    if outcomes["invalid"]:
        progress.warn(f"left out {count(outcomes['invalid'], 'invalid record')} of {name}, such as {first_problem}")
    if outcomes["older"]:
        older = count(outcomes["older"], "record")
        progress.warn(f"{name} is older than the database in {older}; the newer data stays")
    return outcomes


def _store_position(connection: sqlite3.Connection, dump: Dump, newest: float) -> None:
    """Record how far `update` has got, together with the records, so that the two can never disagree."""
    if dump.position is None:
        return
    # A record that is dated a little ahead must not hide what changes before then.
    reached = max(dump.position.newest, min(newest, time.time()))
    if dump.is_whole:
        row = (dump.ecosystem, *dump.position._replace(newest=reached))
        connection.execute("INSERT OR REPLACE INTO positions VALUES (?, ?, ?, ?, ?)", row)
    elif dump.advances:
        place = (dump.ecosystem, dump.position.mirror)
        connection.execute("UPDATE positions SET newest = ? WHERE ecosystem = ? AND mirror = ?", (reached, *place))


def _read_records(name: str, dump: Path) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the content of each JSON file in a dump."""
    try:
        with zipfile.ZipFile(dump) as archive:
            records = [info for info in archive.infolist() if info.filename.endswith(".json")]
            if sum(info.file_size for info in records) > limits.MAX_ADVISORY_DUMP_BYTES:
                raise InputError(f"{name} unpacks to over the limit of {limits.MAX_ADVISORY_DUMP_BYTES:,} bytes")
            for info in records:
                if info.file_size > limits.MAX_ADVISORY_BYTES:
                    raise InputError(
                        f"{info.filename} in {name} is over the limit of {limits.MAX_ADVISORY_BYTES:,} bytes"
                    )
                with archive.open(info) as file:
                    yield info.filename, file.read(info.file_size + 1)
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror or error}") from None
    except _ZIP_ERRORS as error:
        raise InputError(f"{name} is not a whole zip file: {error}", hint=_DUMP_HINT) from None


def _store(connection: sqlite3.Connection, advisory: Advisory) -> str:
    """Store an advisory unless the database has the same or a newer version. Return the outcome, as in `Imported`."""
    stored = connection.execute(_STORED, (advisory.id,)).fetchone()
    if stored is None:
        if not advisory.relevant:
            return "foreign"
        _insert(connection, advisory)
        return "added"
    stored_modified, stored_hash, has_details = stored
    is_same = advisory.hash == stored_hash
    if not is_same and advisory.modified < stored_modified:
        return "older"
    # An earlier release kept less of each record, so what it stored is replaced even if the record is the same.
    if not (is_same and has_details):
        for table in ("ranges", "covers", "details", "urgencies"):
            connection.execute(f"DELETE FROM {table} WHERE advisory = ?", (advisory.id,))
        _insert(connection, advisory)
    return "unchanged" if is_same else "updated"


def _insert(connection: sqlite3.Connection, advisory: Advisory) -> None:
    key = (advisory.id,)
    facts = (" ".join(advisory.aliases), advisory.severity, advisory.malicious, advisory.summary)
    connection.execute(
        "INSERT OR REPLACE INTO advisories VALUES (?, ?, ?, ?, ?, ?, ?)",
        (*key, advisory.modified, advisory.hash, *facts),
    )
    connection.execute("INSERT INTO details VALUES (?, ?, ?)", (*key, advisory.hash, " ".join(advisory.announces)))
    connection.executemany(
        "INSERT INTO ranges VALUES (?, ?, ?, ?, ?, ?, ?)",
        (
            (*key, ecosystem, package, *versions, severity)
            for ecosystem, package, versions, severity in advisory.affected
        ),
    )
    connection.executemany(
        "INSERT INTO urgencies VALUES (?, ?, ?, ?)",
        ((*key, *place, urgency) for place, urgency in advisory.urgencies.items()),
    )
    connection.executemany("INSERT INTO covers VALUES (?, ?)", ((*key, ecosystem) for ecosystem in advisory.covers))


def _summarise(connection: sqlite3.Connection) -> None:
    """Store the database's digest and each ecosystem's coverage, so that a boot does not have to compute them."""
    digest = hashlib.sha256()
    for (record,) in connection.execute("SELECT hash FROM advisories ORDER BY id"):
        digest.update(record)
    connection.execute("DELETE FROM state")
    connection.execute("INSERT INTO state VALUES (?)", (f"sha256:{digest.hexdigest()}",))
    connection.execute("DELETE FROM coverage")
    connection.execute(
        "INSERT INTO coverage SELECT ecosystem, count(*), max(modified)"
        " FROM covers JOIN advisories ON id = advisory GROUP BY ecosystem"
    )
