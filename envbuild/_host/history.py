"""Questions to the audit log."""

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

Record = dict[str, Any]


def parse_time(text: str) -> datetime:
    """An ISO date or time, in UTC unless it says otherwise, or a duration before now."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        try:
            return datetime.now(UTC) - timedelta(seconds=parse_duration(text))
        except (InputError, OverflowError):
            raise InputError(f"{text!r} is not a time", hint="write 2027-03-01, 2027-03-01T14:00Z, 2h or 7d") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def search(
    log: AuditLog,
    home: Home,
    *,
    since: datetime | None = None,
    until: datetime | None = None,
    image: str | None = None,
    package: str | None = None,
    sandbox: str | None = None,
) -> Iterator[Record]:
    """The records that meet every condition given. `since` is inclusive and `until` is not."""
    conditions: list[Callable[[Record], bool]] = []
    folder = None
    if since:
        conditions.append(lambda record: parse_time(str(record.get("time"))) >= since)
    if until:
        conditions.append(lambda record: parse_time(str(record.get("time"))) < until)
    if sandbox:
        conditions.append(lambda record: record.get("sandbox") == sandbox)
    if image and image.startswith("sha256:"):
        conditions.append(lambda record: str(record.get("image")).startswith(image))
    elif image and is_image_name(image):  # a name stands for every image that has had it
        tag = Store(home).find(image)
        conditions.append(lambda record: record.get("name") == image or bool(tag and record.get("image") == tag.digest))
    elif image:
        folder = locate(image, home)
        digest = digest_bytes(read_manifest(folder))
        conditions.append(lambda record: record.get("image") == digest)
    if package:
        conditions.append(_has_package(PackagePattern.parse(package), Store(home), folder))
    return (record for record in log.read(since, until) if all(condition(record) for condition in conditions))


def _has_package(pattern: PackagePattern, store: Store, export: Path | None) -> Callable[[Record], bool]:
    @cache
    def in_image(digest: str) -> bool | None:
        for folder in filter(None, (store.folder(digest), store.record(digest), export)):
            if sboms := claimed_sboms(read_attestations(folder), digest):
                return any(pattern.matches(purl) for sbom in sboms for purl in _purls(sbom))
        return None

    @cache
    def warn(digest: str) -> None:
        progress.warn(f"not checked: this host has no SBOM of {digest}; give its export with --image")

    def holds(record: Record) -> bool:
        installed = record.get("installed")  # by the guest's own report, in a drift record
        if isinstance(installed, list) and any(pattern.matches(str(purl)) for purl in installed):
            return True
        if not is_digest(digest := record.get("image")):
            return False
        if in_image(digest) is None and record.get("admitted") is not False:
            warn(digest)
        return bool(in_image(digest))

    return holds


def _purls(parent: dict[str, Any]) -> Iterator[str]:
    components = parent.get("components")
    for component in components if isinstance(components, list) else ():
        if isinstance(component, dict):
            yield str(component.get("purl"))
            yield from _purls(component)
