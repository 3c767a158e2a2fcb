"""Asks which packages today's advisories would refuse, before there is an image that holds them."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import unquote

from envbuild_attest.admission.rulings import rule_on
from envbuild_attest.advisories.assessment import Finding, Match, assess, latest_fix
from envbuild_attest.policy.model import Policy
from envbuild_attest.policy.vex.identity import ImageIdentity
from envbuild_attest.scan.inventory import Inventory, Package
from envbuild_core.errors import InputError
from envbuild_core.home import Home


class RefusedPackage(NamedTuple):
    """One version of a package that the policy refuses as `vulnerable`."""

    purl: str
    findings: tuple[Finding, ...]
    """Only the findings that refuse it."""
    fixed: str | None
    """The oldest version that fixes all of them, or None if one has no fix. For Debian, it is the source's version.

    That version may have other flaws, so ask about it in turn.
    """


def refused_packages(
    purls: Iterable[str], policy: Policy, home: Home, *, image_name: str | None = None
) -> list[RefusedPackage]:
    """Return those of the packages that admission would refuse today, by the same rules.

    Each purl needs a version. Debian's also needs `distro`, and `upstream` if its source has another name or version,
    as in `pkg:deb/debian/libssl3t64@3.5.1-1?distro=debian-13&upstream=openssl`. The kernel is any package whose source
    is `linux`. `image_name` lets VEX statements about an image of that name apply.
    """
    assessment = assess(Inventory("", packages=tuple(map(_package, purls))), home)
    rulings = rule_on(assessment.matches, policy.advisories, ImageIdentity(image_name), datetime.now(UTC).date())
    refused: dict[str, list[Match]] = {}
    for ruling in rulings:
        if ruling.outcome == "refused":
            refused.setdefault(ruling.match.finding.purl, []).append(ruling.match)
    return [
        RefusedPackage(
            purl,
            tuple(match.finding for match in matches),
            latest_fix(matches) if all(match.finding.fixed for match in matches) else None,
        )
        for purl, matches in refused.items()
    ]


def _package(text: str) -> Package:
    from packageurl import PackageURL

    try:
        purl = PackageURL.from_string(text)
    except ValueError:
        raise InputError(f"{text!r} is not a package URL") from None
    if not purl.version:
        raise InputError(f"{text!r} has no version")
    if purl.type == "npm":  # `PackageURL` lowers the case of a name, and npm tells `JSONStream` from `jsonstream`.
        return Package("npm", unquote(text.partition("/")[2].rpartition("@")[0]), purl.version, text, "")
    if purl.type != "deb":
        return Package(purl.type, "/".join(filter(None, (purl.namespace, purl.name))), purl.version, text, "")
    qualifiers = purl.qualifiers if isinstance(purl.qualifiers, dict) else {}
    source, _, source_version = qualifiers.get("upstream", purl.name).partition("@")
    if source.startswith("linux-signed"):  # Debian files the kernel's advisories under the unsigned source.
        source, source_version = "linux", ""
    return Package("deb", purl.name, purl.version, text, "", source, source_version, qualifiers.get("distro", ""))
