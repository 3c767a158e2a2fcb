"""Judging a lock's packages, and the versions that could replace them, by admission's own rules."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from packageurl import PackageURL

from envbuild._images.lock_fix.built_image import HiddenFlaw, hidden_flaws, locked_packages, plain_purl
from envbuild_attest.admission.refusals import refused_packages
from envbuild_attest.advisories import storage
from envbuild_attest.policy.model import Policy
from envbuild_builder.ecosystems.upgrades import PackageVersion
from envbuild_builder.lock.file import Lock
from envbuild_builder.lock.fix import Refusal, UnfixedPackage
from envbuild_core import progress
from envbuild_core.errors import HostError
from envbuild_core.home import Home

_OSV_NAMES = {"pypi": "PyPI", "npm": "npm"}


class PolicyJudge:
    """The builder's `PackageJudge` for the image `name`, under `policy` and the advisories in `home`."""

    def __init__(self, name: str, policy: Policy, home: Home) -> None:
        status = storage.status(home)
        if status is None:
            raise HostError("there are no advisories to fix the lock by", hint="run `envbuild advisories update`")
        self._name, self._policy, self._home = name, policy, home
        self._covered = {each.ecosystem for each in status.ecosystems}
        self._judged: dict[str, Refusal | None] = {}
        hidden = hidden_flaws(name, policy, home)
        self._has_image = hidden is not None
        self._hidden: dict[str | None, list[HiddenFlaw]] = {}
        for flaw in hidden or ():
            self._hidden.setdefault(flaw.carrier, []).append(flaw)

    def refusals(self, purls: Sequence[str]) -> Mapping[str, Refusal]:
        """Return the packages that today's advisories refuse. Each is looked up only once."""
        if new := [purl for purl in purls if purl not in self._judged]:
            self._judged |= dict.fromkeys(new)
            for each in refused_packages(new, self._policy, self._home, image_name=self._name):
                self._judged[each.purl] = Refusal(_distinct(finding.id for finding in each.findings), each.fixed)
        return {purl: refusal for purl in purls if (refusal := self._judged[purl])}

    def is_denied(self, purl: str) -> bool:
        """Return whether the policy's list of denied packages has this one."""
        return any(pattern.matches(purl) for pattern in self._policy.denied_packages)

    def refused_inside(self, package: PackageVersion) -> Refusal | None:
        """Return the refusal of what the last image showed this version of a package to carry."""
        flaws = self._hidden.get(plain_purl(package.purl)) if self._hidden else None
        return Refusal(_distinct(flaw.finding.id for flaw in flaws), None, _contents(flaws)) if flaws else None

    def out_of_reach(self, lock: Lock, judged: Iterable[PackageVersion]) -> Iterator[UnfixedPackage]:
        """Yield what refuses the last image and is neither one of the `judged` packages nor inside one."""
        locked, reached = locked_packages(lock), {plain_purl(package.purl) for package in judged}
        for carrier, flaws in self._hidden.items():
            if carrier in locked and carrier not in reached:
                ecosystem, name, version = locked[carrier]
                message = f"it carries {_contents(flaws)}; try `envbuild lock --upgrade-package {name}`"
                ids = _distinct(flaw.finding.id for flaw in flaws)
                yield UnfixedPackage(ecosystem, name, version, ids, "inside-package", message)
        loose: dict[tuple[str, str], list[HiddenFlaw]] = {}
        for flaw in self._hidden.get(None, ()):
            loose.setdefault((flaw.finding.purl, flaw.place), []).append(flaw)
        for (purl, place), flaws in loose.items():
            finding, ids = flaws[0].finding, _distinct(flaw.finding.id for flaw in flaws)
            message = f"the last image has it at {place}, which no locked package owns; change what puts it there"
            kind = PackageURL.from_string(purl).type
            yield UnfixedPackage(kind, finding.package, finding.version, ids, "not-locked", message)

    def report_unchecked(self, judged: Iterable[PackageVersion]) -> tuple[str, ...]:
        """Tell the user what could not be checked, and return the same sentences."""
        absent = sorted({name for package in judged if (name := _osv_ecosystem(package))} - self._covered)
        unchecked = [f"there are no advisories for {name}; run `envbuild advisories update`" for name in absent]
        for sentence in unchecked:
            progress.warn(f"not checked: {sentence}")
        if not self._has_image:
            unchecked.append(f"what packages carry inside them, since `{self._name}` has not been built here")
            progress.note(f"Not checked: {unchecked[-1]}")
        return tuple(unchecked)


def _osv_ecosystem(package: PackageVersion) -> str | None:
    purl = PackageURL.from_string(package.purl)
    if purl.type == "deb" and isinstance(purl.qualifiers, dict):
        return purl.qualifiers["distro"].replace("debian-", "Debian:")
    return _OSV_NAMES.get(purl.type)


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


def _contents(flaws: Iterable[HiddenFlaw]) -> str:
    return ", ".join(_distinct(f"{flaw.finding.package} {flaw.finding.version}" for flaw in flaws))
