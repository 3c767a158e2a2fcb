"""Adds OSV's dumps to the database. The work is done on a copy, which then takes the old file's place."""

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
from envbuild_core import limits, progress
from envbuild_core.errors import HostError, InputError, MalformedError
from envbuild_core.files import locked
from envbuild_core.home import Home
from envbuild_core.text import count

_CLOCK_SKEW_SECONDS = 86400
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError)
_DUMP_HINT = "give a zip of OSV records in JSON, such as the all.zip that OSV publishes for an ecosystem"


@dataclass(frozen=True)
class Imported:
    """How many records met each fate, and the database afterwards."""

    status: storage.Status
    added: int = 0
    updated: int = 0
    unchanged: int = 0
    older: int = 0
    """Left out, because the database has a newer version."""
    invalid: int = 0
    foreign: int = 0
    """Left out, because they concern no ecosystem that envbuild scans."""


def import_dumps(dumps: Mapping[str, Path], home: Home) -> Imported:
    """Import zip files, given by what to call them in messages: all of them, or none."""
    path = storage.database_path(home)
    path.parent.mkdir(parents=True, exist_ok=True)
    with locked(home.lock_file("advisories")), home.scratch() as scratch:
        draft = scratch / path.name
        if storage.status(home):
            shutil.copyfile(path, draft)
        try:
            imported = _fill(draft, dumps)
        except sqlite3.Error as error:
            hint = f"if the disk is not full, remove {path} and import again"
            raise HostError(f"cannot write the advisory database: {error}", hint=hint) from None
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    return imported


def _fill(draft: Path, dumps: Mapping[str, Path]) -> Imported:
    fresh = not draft.exists()
    with closing(sqlite3.connect(draft)) as connection:
        connection.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        if fresh:
            connection.executescript(Path(__file__).with_name("schema.sql").read_text())
            connection.execute(f"PRAGMA user_version = {storage.FORMAT}")
        fates: Counter[str] = Counter()
        for name, dump in dumps.items():
            with progress.step(f"Importing {name}"):
                fates += _import_dump(connection, name, dump)
        _summarise(connection)
        connection.commit()
        return Imported(storage.read_status(connection), **fates)


def _import_dump(connection: sqlite3.Connection, name: str, dump: Path) -> Counter[str]:
    fates: Counter[str] = Counter()
    first_problem = ""
    for member, data in _members(name, dump):
        try:
            advisory = parse_advisory(data)
            if advisory.modified > time.time() + _CLOCK_SKEW_SECONDS:
                raise MalformedError("it is dated in the future, by this machine's clock")
        except MalformedError as error:
            fates["invalid"] += 1
            first_problem = first_problem or f"{member}: {error.message}"
        else:
            fates[_store(connection, advisory)] += 1
    if fates.total() == fates["invalid"]:
        raise InputError(
            f"{name} holds no valid advisory{f' ({first_problem})' * bool(first_problem)}", hint=_DUMP_HINT
        )
    if fates.total() == fates["invalid"] + fates["foreign"]:
        progress.warn(f"{name} has nothing for Debian, PyPI or npm")
    if fates["invalid"]:
        progress.warn(f"left out {count(fates['invalid'], 'invalid record')} of {name}, such as {first_problem}")
    if fates["older"]:
        progress.warn(f"{name} is older than the database in {count(fates['older'], 'record')}; the newer data stays")
    return fates


def _members(name: str, dump: Path) -> Iterator[tuple[str, bytes]]:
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
    """Keep the newer of two versions of a record, and give the name of the counter for what happened."""
    key = (advisory.id,)
    stored = connection.execute("SELECT modified, hash FROM advisories WHERE id = ?", key).fetchone()
    if stored is None and not advisory.relevant:
        return "foreign"
    if stored:
        if advisory.hash == stored[1]:
            return "unchanged"
        if advisory.modified < stored[0]:
            return "older"
        connection.execute("DELETE FROM ranges WHERE advisory = ?", key)
        connection.execute("DELETE FROM covers WHERE advisory = ?", key)
    facts = (" ".join(advisory.aliases), advisory.severity, advisory.malicious, advisory.summary)
    connection.execute(
        "INSERT OR REPLACE INTO advisories VALUES (?, ?, ?, ?, ?, ?, ?)",
        (*key, advisory.modified, advisory.hash, *facts),
    )
    connection.executemany(
        "INSERT INTO ranges VALUES (?, ?, ?, ?, ?, ?, ?)",
        ((*key, ecosystem, package, *span, severity) for ecosystem, package, span, severity in advisory.affected),
    )
    connection.executemany("INSERT INTO covers VALUES (?, ?)", ((*key, ecosystem) for ecosystem in advisory.covers))
    return "updated" if stored else "added"


def _summarise(connection: sqlite3.Connection) -> None:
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
