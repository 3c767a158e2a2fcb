"""OSV records, packages, and the `advisories` check without an image around it."""

import json
from datetime import UTC, datetime
from typing import NamedTuple

from envbuild_attest.admission.judge.advisories import check_advisories
from envbuild_attest.admission.rulings import rule_on
from envbuild_attest.admission.verdict import Check
from envbuild_attest.advisories.assessment import assess
from envbuild_attest.advisories.importer import import_dumps
from envbuild_attest.policy import load_policy
from envbuild_attest.policy.vex.identity import ImageIdentity
from envbuild_attest.scan.cataloguers.debian import debian_package
from envbuild_attest.scan.inventory import Inventory, Package, System
from support.hosts import advisory
from support.samples.pickles import zipped

IMAGE = ImageIdentity("small", "sha256:" + "ab" * 32)
DEBIAN = System("debian", "13", "")


def dump(*records):
    """Return the bytes of a zip file of OSV records."""
    return zipped({f"{record['id']}.json": json.dumps(record) for record in records})


def flaw(id_, ecosystem, name, fixed, *, urgency=None, **fields):
    """Return an OSV record about every version of a package before `fixed`. By default it is critical."""
    record = advisory(id_, name=name, fixed=fixed, **fields)
    record["affected"][0]["package"]["ecosystem"] = ecosystem
    if urgency:
        record["affected"][0]["ecosystem_specific"] = {"urgency": urgency}
    return record


def debian_cve(number, source, fixed, **fields):
    """Return a record in the shape that OSV gives to Debian's record of one CVE."""
    return flaw(f"DEBIAN-CVE-2026-{number}", "Debian:13", source, fixed, upstream=[f"CVE-2026-{number}"], **fields)


def dsa(numbers, source, fixed):
    """Return a record in the shape that OSV gives to a Debian Security Advisory about the CVEs with these numbers."""
    upstream = [f"{prefix}CVE-2026-{number}" for prefix in ("", "DEBIAN-") for number in numbers]
    return flaw("DSA-1-1", "Debian:13", source, fixed, score=None, upstream=upstream)


def deb(name, version="1.0-1", source=None, system=DEBIAN):
    """Return an installed Debian package."""
    place = {"arch": "amd64", "location": "/var/lib/dpkg/status"}
    return debian_package(system, name, version, source=source or name, source_version=version, **place)


def package(kind, name, version, inside=None, embedded=None):
    """Return a package of another kind, which may be vendored or `embedded` in the package `inside`."""
    purl, folder = f"pkg:{kind}/{name.replace(':', '/')}@{version}", inside.name if inside else "site"
    return Package(kind, name, version, purl, f"/{folder}/{name}", parent=inside and inside.ref, embedded=embedded)


class Judged(NamedTuple):
    """The `advisories` check, and the ruling on each finding."""

    check: Check
    rulings: tuple

    @property
    def outcomes(self):
        """The outcome of each finding, from the worst finding down."""
        return [ruling.outcome for ruling in self.rulings]


def load(home, *records):
    """Import OSV records into a home's database."""
    with home.scratch() as scratch:
        (scratch / "dump.zip").write_bytes(dump(*records))
        return import_dumps({"the dump": scratch / "dump.zip"}, home)


def judge(home, packages, rules=""):
    """Run the `advisories` check on some packages, under a policy whose `[advisories]` table holds `rules`."""
    home.policy.write_text(f"[advisories]\n{rules}")
    advisories, now = load_policy(None, home).advisories, datetime.now(UTC)
    installed = tuple(each for each in packages if not each.embedded)
    inventory = Inventory("", packages=installed, embedded=tuple(each for each in packages if each.embedded))
    assessment = assess(inventory, home)
    rulings = rule_on(assessment.matches, advisories, IMAGE, now.date())
    return Judged(check_advisories(assessment, rulings, advisories, now), rulings)
