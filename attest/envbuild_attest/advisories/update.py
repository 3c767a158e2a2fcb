"""Downloads what is new in OSV's advisories, and imports it.

The first update of an ecosystem takes its whole dump. Later ones read its list of changes and take only those records.
Whenever that does not work out, the dump is taken again. Admission must never import this module or `mirror.py`.
"""

import time
import zipfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

from envbuild_attest.advisories import storage
from envbuild_attest.advisories.changes import (
    CHANGE_LIST,
    DATE_TOLERANCE_SECONDS,
    ListedRecord,
    missing_changes,
    read_changes,
)
from envbuild_attest.advisories.importer import Dump, Imported, import_dumps
from envbuild_attest.advisories.mirror import OsvMirror
from envbuild_attest.advisories.osv import parse_advisory
from envbuild_attest.advisories.storage import Position
from envbuild_attest.advisories.versions import ECOSYSTEMS
from envbuild_core import limits, progress
from envbuild_core.errors import InputError, MalformedError, NetworkError
from envbuild_core.home import Home
from envbuild_core.net import http
from envbuild_core.net.endpoints import Endpoint
from envbuild_core.settings import Settings
from envbuild_core.text import count

OSV = "https://osv-vulnerabilities.storage.googleapis.com"

# A mirror that was set up for Debian, PyPI and npm must keep working, so these may be absent unless they are named.
_OPTIONAL = ("Go", "crates.io", "Maven")
# The list of changes cannot show a record that changed and kept its date, so the dump is taken again now and then.
_DUMP_INTERVAL_SECONDS = 30 * 86400
_DOWNLOADS_AT_ONCE = 8
_BATCH = 4 * _DOWNLOADS_AT_ONCE


def update(home: Home, ecosystems: Sequence[str] = (), *, full: bool = False) -> Imported:
    """Bring the advisories of `ecosystems`, by default all of them, up to date. `full` takes their whole dumps.

    Each ecosystem comes from the first mirror that has it. If one that is needed cannot be had, nothing is imported.
    """
    wanted = dict.fromkeys(map(_ecosystem, ecosystems or ECOSYSTEMS))
    endpoints = [Endpoint.parse(url) for url in Settings.load(home).mirrors.get("osv", (OSV,))]
    positions = {} if full else storage.positions(home)
    with home.scratch() as scratch, http.session() as client:
        mirrors = [OsvMirror(endpoint, client) for endpoint in endpoints]
        dumps = {}
        for name in wanted:
            try:
                dump = _fetch(mirrors, name, positions.get(name), scratch / f"{name}.zip", home)
            except NetworkError as error:
                if ecosystems or name not in _OPTIONAL:
                    raise
                progress.warn(error.message.replace("\n", ": ", 1).replace("\n", "; "))
                continue
            if dump:
                dumps[f"OSV's {name} {'dump' if dump.is_whole else 'changes'}"] = dump
        if not dumps and (status := storage.status(home)):
            return Imported(status)
        return import_dumps(dumps, home)


def _ecosystem(name: str) -> str:
    """Return OSV's spelling of an ecosystem's name, which the user may give in any case and without `.io`."""
    for known in ECOSYSTEMS:
        if name.lower() in (known.lower(), known.removesuffix(".io")):
            return known
    raise InputError(f"envbuild has no advisories for {name!r}", hint=f"choose from {', '.join(ECOSYSTEMS)}")


def _fetch(
    mirrors: Sequence[OsvMirror], ecosystem: str, position: Position | None, target: Path, home: Home
) -> Dump | None:
    """Save what is new in an ecosystem as `target`, trying each mirror in turn. Return None if nothing is."""
    failures = []
    with progress.step(f"Downloading advisories for {ecosystem}"):
        for mirror in mirrors:
            known = position if position and position.mirror == mirror.url else None
            if known and 0 <= time.time() - known.dumped < _DUMP_INTERVAL_SECONDS:
                # A mirror may have only dumps, or be in the middle of a change. The dump then decides.
                with suppress(NetworkError, MalformedError):
                    return _fetch_changes(mirror, ecosystem, known, target, home)
            try:
                return _fetch_dump(mirror, ecosystem, known.etag if known else None, target)
            except NetworkError as error:
                failures.append(error.message)
        raise NetworkError(
            "\n".join([f"cannot download the advisories for {ecosystem}", *(failures or ["no mirror is set"])]),
            hint="set a mirror with ENVBUILD_MIRROR_OSV, or fetch the dumps elsewhere for `envbuild advisories import`",
        )


def _fetch_dump(mirror: OsvMirror, ecosystem: str, last_etag: str | None, target: Path) -> Dump | None:
    path = f"{ecosystem}/all.zip"
    target.unlink(missing_ok=True)
    etag = mirror.save(path, target, unless_etag=last_etag)
    if not target.exists():
        return None
    if not zipfile.is_zipfile(target):
        raise mirror.error(path, "it is not a zip file")
    return Dump(target, ecosystem, Position(mirror.url, newest=0, dumped=time.time(), etag=etag))


def _fetch_changes(mirror: OsvMirror, ecosystem: str, position: Position, target: Path, home: Home) -> Dump | None:
    """Save the records that have changed as a small dump."""
    with closing(mirror.pieces(f"{ecosystem}/{CHANGE_LIST}")) as pieces, storage.record_dates(home) as stored:
        changes = missing_changes(read_changes(pieces), position.newest, stored)
    if not changes:
        return None
    is_behind = False
    with zipfile.ZipFile(target, "w") as archive:
        for done, (change, data) in enumerate(_download(mirror, ecosystem, changes), start=1):
            archive.writestr(f"{change.id}.json", data)
            is_behind |= _is_older_than_listed(change, data)
            progress.detail(f"{done:,} of {count(len(changes), 'record')}")
            if target.stat().st_size > limits.MAX_ADVISORY_DUMP_BYTES:
                raise MalformedError("the changed records are larger than a dump may be")
    return Dump(target, ecosystem, position, is_whole=False, advances=not is_behind)


def _download(
    mirror: OsvMirror, ecosystem: str, changes: Sequence[ListedRecord]
) -> Iterator[tuple[ListedRecord, bytes]]:
    """Yield each changed record. They are fetched in batches, which bounds the memory and ends soon after a failure."""
    with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
        for start in range(0, len(changes), _BATCH):
            batch = changes[start : start + _BATCH]
            paths = [f"{ecosystem}/{change.id}.json" for change in batch]
            yield from zip(batch, pool.map(mirror.read, paths), strict=True)


def _is_older_than_listed(change: ListedRecord, data: bytes) -> bool:
    """Return whether a mirror served something other than the listed record, so that the next update must ask again."""
    try:
        advisory = parse_advisory(data)
    except MalformedError:
        return True
    return advisory.id != change.id or advisory.modified < change.modified - DATE_TOLERANCE_SECONDS
