"""Finding the refused packages that no lock lists, in the image that was last built from a spec.

A package may bundle, vendor or embed others, and `[files]` or `setup` may add more. Only a scan shows those.
"""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from packageurl import PackageURL

from envbuild_attest.admission.gather.inventory import live_inventory
from envbuild_attest.admission.rulings import rule_on
from envbuild_attest.advisories.assessment import Finding, assess
from envbuild_attest.policy.model import Policy
from envbuild_attest.policy.vex.identity import ImageIdentity
from envbuild_attest.scan.inventory import Inventory, Package
from envbuild_builder.ecosystems.table import ECOSYSTEMS
from envbuild_builder.lock.file import Lock
from envbuild_core import progress
from envbuild_core.errors import EvidenceError
from envbuild_core.home import Home
from envbuild_core.image.manifest import LOCK
from envbuild_core.image.store import Store


class HiddenFlaw(NamedTuple):
    """A finding that refuses an image, in a copy of a package that the image's lock does not list."""

    finding: Finding
    place: str
    """Where that copy is in the image."""
    carrier: str | None
    """The `plain_purl` of the locked package that carries the copy, or None if no locked package does."""


def plain_purl(purl: str) -> str:
    """Return a package URL without its qualifiers, in the one spelling that the lock and the scanner share."""
    parsed = PackageURL.from_string(purl)
    return PackageURL(parsed.type, parsed.namespace, parsed.name, parsed.version).to_string().lower()


def locked_packages(lock: Lock) -> dict[str, tuple[str, str, str]]:
    """Return the ecosystem, name and version of each package in a lock, by its `plain_purl`."""
    return {
        plain_purl(purl): (ecosystem, name, version)
        for ecosystem, section in lock.sections.items()
        for name, version in section.pins()
        if (purl := ECOSYSTEMS[ecosystem].purl(name, version))
    }


def hidden_flaws(name: str, policy: Policy, home: Home) -> list[HiddenFlaw] | None:
    """Return the hidden flaws of the image that was built here as `name`, or None if the store has no sound one."""
    store = Store(home)
    tag = store.find(name)
    if tag is None or tag.origin != "local" or not store.has(tag.digest):
        return None
    try:
        with store.open(tag.digest) as image:
            inventory = live_inventory(image, home)
            lock = Lock.parse(image.read(LOCK), f"the lock in `{name}`")
    except EvidenceError as error:
        progress.warn(f"the last image of `{name}` cannot be read: {error.message}")
        return None
    return list(flaws_outside(lock, inventory, ImageIdentity(name, tag.digest), policy, home))


def flaws_outside(
    lock: Lock, inventory: Inventory, image: ImageIdentity, policy: Policy, home: Home
) -> Iterator[HiddenFlaw]:
    """Yield what admission would refuse in `inventory`, apart from the packages that `lock` itself installs."""
    locked = locked_packages(lock)
    npm_folders = {each.location.removesuffix("/package.json"): each for each in inventory.packages}
    for ruling in rule_on(assess(inventory, home).matches, policy.advisories, image, datetime.now(UTC).date()):
        if ruling.outcome != "refused":
            continue
        for package, *carriers in ruling.match.subject.copies:
            if not carriers and not package.embedded and plain_purl(package.purl) in locked:
                continue
            around = (*carriers, *_bundled_in(carriers[-1] if carriers else package, npm_folders))
            purls = (plain_purl(each.purl) for each in around if not each.embedded)
            yield HiddenFlaw(
                ruling.match.finding, package.place, next((each for each in purls if each in locked), None)
            )


def _bundled_in(package: Package, npm_folders: Mapping[str, Package]) -> Iterator[Package]:
    """Yield the npm packages in whose `node_modules` a package is, from the nearest to the outermost."""
    folder = package.location
    while folder := folder.rpartition("/node_modules/")[0]:
        if folder in npm_folders:
            yield npm_folders[folder]
