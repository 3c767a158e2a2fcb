"""Moving single Debian packages, and the kernel, for `envbuild lock --fix`.

Mirrors drop old versions, so an ordinary solve would move every pin that has been superseded since the lock was made.
To keep those, apt also gets the records of the locked files themselves, from the cache or the snapshot archive.
"""

import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cmp_to_key

from packageurl import PackageURL

from envbuild_builder.ecosystems.debian.apt import DebianArchive
from envbuild_builder.ecosystems.debian.entries import DebianArtifact, DebianSection
from envbuild_builder.ecosystems.debian.resolver import TOOLS_RELEASE, open_archives, pin_from
from envbuild_builder.ecosystems.protocol import LockRequest
from envbuild_builder.ecosystems.upgrades import Moves, Obstacle, PackageVersion, Upgrader
from envbuild_builder.fetch.downloads import find_cached
from envbuild_builder.fetch.fetcher import Fetcher
from envbuild_builder.fetch.transfer import UnavailableError
from envbuild_builder.spec.releases import RELEASES
from envbuild_core import progress
from envbuild_core.errors import MalformedError
from envbuild_core.platform import PLATFORM

_ROOT_ROLES = frozenset({"base", "extra", "build"})
"""The roles of the packages that come from the image's own release. The others come from `TOOLS_RELEASE`."""
_KERNELS = rf"linux-image-[0-9].*-cloud-{PLATFORM.debian}"


class DebianUpgrader(Upgrader[DebianSection]):
    """Upgrades a package together with the others that are built from its source.

    The indexes are fetched at the first need, and stay open until `stack` closes.
    """

    def __init__(
        self, request: LockRequest[DebianSection], packages: list[str], build_packages: list[str], stack: ExitStack
    ) -> None:
        self._request, self._packages, self._build_packages, self._stack = request, packages, build_packages, stack
        self._open: Mapping[str, DebianArchive] = {}
        self._known: dict[PackageVersion, tuple[str, DebianArtifact]] = {}
        """The release and the artifact behind each version that has been handed out."""
        self._retired: dict[str, str] = {}
        """The date at which the snapshot archive has each locked file that the mirror has dropped, by its hash."""

    def installed(self, section: DebianSection) -> list[PackageVersion]:
        """Return the packages of the root, of the initrd and the kernel. The build's tools are not in the image."""
        found = [self._describe(section.release, each) for each in section.artifacts if each.installed]
        found += [
            self._describe(TOOLS_RELEASE, each) for each in section.artifacts if {"initrd", "kernel"} & set(each.roles)
        ]
        return list(dict.fromkeys(found))

    def newer(self, section: DebianSection, package: PackageVersion) -> list[PackageVersion]:
        """Return the later versions in the release's indexes. Each version of the kernel has a name of its own."""
        release, current = self._known[package]
        archive = self._archives(section)[release]
        names = archive.names("linux-image-", _KERNELS) if _is_kernel(current) else [current.name]
        later = [each for each in archive.versions(names) if _compare(each, current) > 0]
        roles = ("kernel",) if _is_kernel(current) else ()
        return [self._describe(release, replace(each, roles=roles)) for each in sorted(later, key=cmp_to_key(_compare))]

    def obstacle(
        self, section: DebianSection, package: PackageVersion, choices: Sequence[PackageVersion]
    ) -> Obstacle | None:
        """Return the entry of the spec that holds the package, or another from its source, at the old version."""
        asked = {*self._packages, *self._build_packages}
        for sibling in self._built_with(section, package):
            if (text := f"{sibling.name}={sibling.version}") in asked:
                return Obstacle("constraint", f"the spec asks for {text}")
        return None

    def resolve(self, section: DebianSection, moves: Moves) -> DebianSection:
        """Solve with the chosen versions in place of the old pins."""
        archives = self._archives(section)
        replacements: dict[str, DebianArtifact] = {}
        for package, choice in moves.items():
            release, target = self._known[choice]
            if _is_kernel(target):
                replacements[self._known[package][1].sha256] = target
            elif choice != package:
                siblings = self._built_with(section, package)
                offered = archives[release].versions([each.name for each in siblings])
                by_name = {each.name: each for each in offered if each.source_version == target.source_version}
                by_name[target.name] = target
                replacements |= {each.sha256: by_name[each.name] for each in siblings if each.name in by_name}
        chosen = {each.name for each in replacements.values()} | {each.name for each in moves.values()}
        for archive in archives.values():
            archive.firm_pins = frozenset(chosen)
        pins = tuple(replace(replacements.get(each.sha256, each), roles=each.roles) for each in section.artifacts)
        request = self._request._replace(previous=replace(section, artifacts=pins), upgrade=frozenset())
        return pin_from(archives, request, self._packages, self._build_packages, self._retired)

    def _describe(self, release: str, artifact: DebianArtifact) -> PackageVersion:
        """Return an artifact's package, with the purl that the scanner will give it."""
        qualifiers = {"arch": PLATFORM.debian, "distro": f"debian-{RELEASES[release].number}"}
        if artifact.source_version != artifact.version:
            qualifiers["upstream"] = f"{artifact.source}@{artifact.source_version}"
        elif artifact.source != artifact.name:
            qualifiers["upstream"] = artifact.source
        if "_all.deb" in artifact.filename:
            qualifiers["arch"] = "all"
        purl = PackageURL("deb", "debian", artifact.name, artifact.version, qualifiers).to_string()
        package = PackageVersion(artifact.name, artifact.version, purl)
        self._known[package] = (release, artifact)
        return package

    def _built_with(self, section: DebianSection, package: PackageVersion) -> list[DebianArtifact]:
        """Return the locked packages from the same source and release as `package`. The kernel stands alone."""
        release, artifact = self._known[package]
        if _is_kernel(artifact):
            return [artifact]
        source = (artifact.source, artifact.source_version)
        alike = (each for each in _of_release(section, release) if (each.source, each.source_version) == source)
        return [each for each in alike if not _is_kernel(each)]

    def _archives(self, section: DebianSection) -> Mapping[str, DebianArchive]:
        """Return today's indexes by release, each extended with the locked versions that it has dropped."""
        if not self._open:
            self._open = open_archives(self._request, self._stack)
            for release, archive in self._open.items():
                locked = _of_release(section, release)
                offered = {each.sha256 for each in archive.versions([each.name for each in locked])}
                dropped = {each.sha256 for each in locked} - offered
                self._restore(archive, [each for each in section.downloads() if each.sha256 in dropped])
        return self._open

    def _restore(self, archive: DebianArchive, dropped: Sequence[DebianArtifact]) -> None:
        """Add dropped packages to an index. One whose file cannot be had would not build either, so it has to move."""

        def record(artifact: DebianArtifact) -> str | None:
            try:
                download = find_cached(artifact.sha256, self._request.home) or fetcher.fetch(artifact)
            except UnavailableError:
                progress.warn(f"{artifact.name} {artifact.version} can no longer be downloaded, so it cannot be kept")
                return None
            self._retired[artifact.sha256] = artifact.snapshot_date or ""
            return _index_record(artifact, str(download.path))

        with Fetcher(self._request.home) as fetcher:
            archive.add_records([text for text in fetcher.each(record, dropped) if text])


def _of_release(section: DebianSection, release: str) -> list[DebianArtifact]:
    """Return the section's packages that come from `release`."""
    return [
        each
        for each in section.artifacts
        if (release == section.release and _ROOT_ROLES.intersection(each.roles))
        or (release == TOOLS_RELEASE and not _ROOT_ROLES.issuperset(each.roles))
    ]


def _is_kernel(artifact: DebianArtifact) -> bool:
    return "kernel" in artifact.roles


def _compare(one: DebianArtifact, other: DebianArtifact) -> int:
    """Order two packages by Debian's rules for versions."""
    if one.version == other.version:
        return 0
    is_older = (
        subprocess.run(["dpkg", "--compare-versions", one.version, "lt", other.version], check=False).returncode == 0
    )
    return -1 if is_older else 1


def _index_record(artifact: DebianArtifact, file: str) -> str:
    """Return the record that an index would have for a `.deb`. Only the package's control file is read."""
    control = subprocess.run(["dpkg-deb", "--field", file], capture_output=True, check=False)
    if control.returncode:
        raise MalformedError(f"{artifact.name} {artifact.version} is not a valid Debian package")
    own = {"Filename": artifact.path, "Size": artifact.size, "SHA256": artifact.sha256}
    lines = [line for line in control.stdout.decode(errors="replace").split("\n") if line.strip()]
    lines = [line for line in lines if line.partition(":")[0].lower() not in map(str.lower, own)]
    return "".join(f"{line}\n" for line in [*lines, *(f"{key}: {value}" for key, value in own.items())])
