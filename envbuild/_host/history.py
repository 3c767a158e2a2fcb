"""Searching the audit log by time, image, package or sandbox."""

import os
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import Any

from envbuild._images.claims import claimed_sboms
from envbuild._images.refs import locate
from envbuild_attest.policy.purls import PackagePattern
from envbuild_core import progress
from envbuild_core.audit.log import AuditLog
from envbuild_core.digests import digest_bytes, is_digest
from envbuild_core.errors import InputError
from envbuild_core.home import Home
from envbuild_core.image.attestations import read_attestations
from envbuild_core.image.folder import read_manifest
from envbuild_core.image.manifest import is_image_name
from envbuild_core.image.store import Store
from envbuild_core.parsing.units import parse_duration

AuditRecord = dict[str, Any]


def search_log(
    *,
    since: str | datetime | None = None,
    until: str | datetime | None = None,
    image: str | os.PathLike[str] | None = None,
    package: str | None = None,
    sandbox: str | None = None,
    file: str | os.PathLike[str] | None = None,
) -> Iterator[dict[str, Any]]:
    """Return an iterator over the audit records that meet every condition given, in the order of the log.

    `since` is inclusive and `until` is exclusive. Each is a datetime, an ISO date or time, or an age such as `2h`, and
    a time without a zone is in UTC. `image` is a reference to an image, `package` is a purl with or without a version,
    and `sandbox` is a sandbox's id. `file` is a log to read in place of this host's.
    """
    home = Home.current()
    if file is None:
        home.audit_log.touch(0o600)  # A host that has logged nothing yet has an empty log, which is not an error.
    return search(
        AuditLog(home.audit_log if file is None else Path(file)),
        home,
        since=_parse_time(since) if since else None,
        until=_parse_time(until) if until else None,
        image=image,
        package=package,
        sandbox=sandbox,
    )


def search(
    log: AuditLog,
    home: Home,
    *,
    since: datetime | None = None,
    until: datetime | None = None,
    image: str | os.PathLike[str] | None = None,
    package: str | None = None,
    sandbox: str | None = None,
) -> Iterator[AuditRecord]:
    """Do the work of `search_log` on `log`, looking up images and their SBOMs in `home`."""
    conditions: list[Callable[[AuditRecord], bool]] = []
    image_folder = None
    if since:
        conditions.append(lambda record: _parse_time(str(record.get("time"))) >= since)
    if until:
        conditions.append(lambda record: _parse_time(str(record.get("time"))) < until)
    if sandbox:
        conditions.append(lambda record: record.get("sandbox") == sandbox)
    if isinstance(image, str) and image.startswith("sha256:"):
        conditions.append(lambda record: str(record.get("image")).startswith(image))
    elif isinstance(image, str) and is_image_name(image):
        # A name matches every image that has had it, and the image that it points to now.
        tag = Store(home).find(image)
        conditions.append(lambda record: record.get("name") == image or bool(tag and record.get("image") == tag.digest))
    elif image:
        image_folder = locate(image, home)
        digest = digest_bytes(read_manifest(image_folder))
        conditions.append(lambda record: record.get("image") == digest)
    if package:
        conditions.append(_package_condition(PackagePattern.parse(package), Store(home), image_folder))
    return (record for record in log.read(since, until) if all(condition(record) for condition in conditions))


def _parse_time(value: str | datetime) -> datetime:
    """Return the moment that a datetime, an ISO date or time, or an age such as `2h` stands for. UTC is the default."""
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(value)
    except ValueError:
        try:
            return datetime.now(UTC) - timedelta(seconds=parse_duration(str(value)))
        except (InputError, OverflowError):
            raise InputError(f"{value!r} is not a time", hint="write 2027-03-01, 2027-03-01T14:00Z, 2h or 7d") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _package_condition(pattern: PackagePattern, store: Store, export: Path | None) -> Callable[[AuditRecord], bool]:
    """Return a test of whether a record's image holds the package, or its sandbox installed it.

    An image's SBOM is looked for in the store, then among the evidence that `gc` kept, then in the folder `export`.
    """

    @cache
    def image_has_package(digest: str) -> bool | None:
        """Return None when no SBOM of the image can be found."""
        for folder in filter(None, (store.folder(digest), store.record(digest), export)):
            if sboms := claimed_sboms(read_attestations(folder), digest):
                return any(pattern.matches(purl) for sbom in sboms for purl in _purls(sbom))
        return None

    @cache
    def warn_once(digest: str) -> None:
        progress.warn(f"not checked: this host has no SBOM of {digest}; give its export with --image")

    def matches(record: AuditRecord) -> bool:
        installed = record.get("installed")  # Only drift records have this, and it is the guest's own report.
        if isinstance(installed, list) and any(pattern.matches(str(purl)) for purl in installed):
            return True
        digest = record.get("image")
        if not is_digest(digest):
            return False
        if image_has_package(digest) is None and record.get("admitted") is not False:
            warn_once(digest)
        return bool(image_has_package(digest))

    return matches


def _purls(parent: dict[str, Any]) -> Iterator[str]:
    """Yield the purl of every component of an SBOM, nested ones included. The SBOM may be malformed."""
    components = parent.get("components")
    if not isinstance(components, list):
        return
    for component in components:
        if isinstance(component, dict):
            yield str(component.get("purl"))
            yield from _purls(component)
