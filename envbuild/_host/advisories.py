"""Filling and inspecting the local database of OSV advisories, against which admission checks every image."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from envbuild_attest.advisories import storage
from envbuild_core.home import Home

if TYPE_CHECKING:
    from envbuild_attest.advisories.importer import Imported


@dataclass(frozen=True)
class AdvisoryCoverage:
    """How much the advisory database knows about one ecosystem."""

    ecosystem: str
    """OSV's name for it, such as `PyPI` or `Debian:13`."""
    records: int
    newest: datetime
    """When its most recent record was modified."""


@dataclass(frozen=True)
class AdvisoryStatus:
    """A summary of the advisory database."""

    digest: str
    """The same for any two databases that hold the same records."""
    ecosystems: tuple[AdvisoryCoverage, ...]


@dataclass(frozen=True)
class AdvisoryImport:
    """The result of adding advisories: the database afterwards, and the number of records with each outcome."""

    status: AdvisoryStatus
    added: int
    updated: int
    unchanged: int
    older: int
    """Records that were skipped because the database has a newer version of them."""
    invalid: int
    foreign: int
    """Records that were skipped because they concern no ecosystem that envbuild scans."""


def advisory_status() -> AdvisoryStatus | None:
    """Return a summary of this host's advisory database, or None if there is no database."""
    status = storage.status(Home.current())
    return None if status is None else _public_status(status)


def update_advisories(ecosystems: Iterable[str] = (), *, full: bool = False) -> AdvisoryImport:
    """Download the advisories that have changed, from OSV or from the configured mirror, and add them to the database.

    `ecosystems` chooses among Debian, PyPI, npm, Go, crates.io and Maven, and by default all are updated. With `full`,
    their whole dumps are downloaded again. If any of them fails, the database is left as it was, except that the last
    three only cause a warning unless they are named.
    """
    from envbuild_attest.advisories.update import update

    names = [ecosystems] if isinstance(ecosystems, str) else list(ecosystems)
    return _public_import(update(Home.current(), names, full=full))


def import_advisories(dumps: Iterable[str | os.PathLike[str]]) -> AdvisoryImport:
    """Add zip files of OSV records to the database, without using the network.

    If any file cannot be imported, the database is left as it was.
    """
    from envbuild_attest.advisories.importer import import_dumps

    paths = [Path(dumps)] if isinstance(dumps, str | os.PathLike) else [Path(dump) for dump in dumps]
    return _public_import(import_dumps({str(path): path for path in paths}, Home.current()))


def _public_status(status: storage.Status) -> AdvisoryStatus:
    ecosystems = tuple(AdvisoryCoverage(each.ecosystem, each.records, each.newest) for each in status.ecosystems)
    return AdvisoryStatus(status.digest, ecosystems)


def _public_import(imported: "Imported") -> AdvisoryImport:
    return AdvisoryImport(
        status=_public_status(imported.status),
        added=imported.added,
        updated=imported.updated,
        unchanged=imported.unchanged,
        older=imported.older,
        invalid=imported.invalid,
        foreign=imported.foreign,
    )
