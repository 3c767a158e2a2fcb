"""Choosing the version of a project's package manager, and pinning the packages in which its makers publish it."""

import re
from collections.abc import Mapping

from envbuild_builder.ecosystems.npm.managers.model import ManagerReader
from envbuild_builder.ecosystems.npm.managers.wanted import wanted_by
from envbuild_builder.ecosystems.npm.tarballs import Tarball, TarballRequest, Tarballs
from envbuild_builder.ecosystems.npm.versions import exact_version, node_range, satisfies
from envbuild_builder.fetch.transfer import UnavailableError
from envbuild_core import progress
from envbuild_core.errors import InputError
from envbuild_core.platform import PLATFORM
from envbuild_core.text import printable

_PROGRAMS = {
    "bun": (f"@oven/bun-{PLATFORM.os}-{PLATFORM.npm}-baseline", f"@oven/bun-{PLATFORM.os}-{PLATFORM.npm}"),
    "pnpm": (f"@pnpm/exe.{PLATFORM.os}-{PLATFORM.npm}",),
}
"""The optional dependencies that may hold a manager's native program, best first. `baseline` runs on any CPU."""


def pin_tool(reader: ManagerReader, written_by: str, tarballs: Tarballs, node: str) -> list[Tarball]:
    """Return the manager's package, and then that of its native program if it has one.

    `written_by` is the range of versions that suit the lock's format, and `node` is the version of the image's Node.
    """
    wanted = wanted_by(reader)
    if version := exact_version(wanted.specifier):
        tool = _exactly(reader, version, wanted.integrity, tarballs)
    else:
        tool = _newest(reader, [wanted.specifier or "*", written_by], tarballs, node)
    offered = tool.manifest.get("optionalDependencies")
    programs = [name for name in _PROGRAMS.get(reader.kind, ()) if isinstance(offered, dict) and name in offered]
    if programs:
        return [tool, tarballs.get(TarballRequest(programs[0], tool.artifact.version))]
    needed = node_range(tool.manifest)
    if reader.kind != "yarn-classic" and needed and not satisfies(node, needed):
        major = re.search(r"\d+", needed)
        raise InputError(
            f"{reader.command} {tool.artifact.version}, which {reader.lock} is installed with, "
            f"needs Node {printable(needed)}, and the image has {node}",
            hint=f'write node = "{major[0] if major else 22}" under [npm] in the spec',
        )
    return [tool]


def _exactly(reader: ManagerReader, version: str, integrity: str, tarballs: Tarballs) -> Tarball:
    """Return the version that the project names. A few of Yarn's were never published to npm, so a near one may do."""
    if not satisfies(version.partition("-")[0], reader.supported):
        raise InputError(
            f"the project asks for {reader.command} {version}, and {reader.lock} needs one in `{reader.supported}`",
            hint=f"correct `packageManager` in package.json, or run `{reader.command} install` to convert the file",
        )
    try:
        return tarballs.get(TarballRequest(reader.package, version, integrity))
    except UnavailableError as error:
        if not error.absent:
            raise
        error.hint = f"name a version of {reader.command} that your registry has in `packageManager` of package.json"
        minor = version.rsplit(".", 1)[0]
        near = _releases(tarballs.versions(reader.package), [minor]) if reader.kind == "yarn-berry" else []
        if not near:
            raise
    progress.warn(f"the registry has no {reader.package} {version}, so the image has {reader.command} {near[0]}")
    return tarballs.get(TarballRequest(reader.package, near[0]))


def _newest(reader: ManagerReader, ranges: list[str], tarballs: Tarballs, node: str) -> Tarball:
    """Return the old pin or else the newest release in both `ranges`, or failing that in one. It should fit Node."""
    for version in tarballs.kept_tools(reader.package):
        if all(satisfies(version, each) for each in ranges):
            return tarballs.get(TarballRequest(reader.package, version))
    versions = tarballs.versions(reader.package)
    choices = (_releases(versions, [reader.supported, *each]) for each in (ranges, ranges[:1], ranges[1:]))
    if not (releases := next(filter(None, choices), [])):
        problem = f"the registry has no {reader.package} in `{ranges[1]}`, which {reader.lock} needs"
        raise InputError(problem, hint="name a version that it has in `packageManager` of package.json")
    chosen = next((each for each in releases if satisfies(node, node_range(versions[each]) or "*")), releases[0])
    progress.note(f"package.json has no `packageManager`, so the image has {reader.command} {chosen}")
    return tarballs.get(TarballRequest(reader.package, chosen, str(versions[chosen]["dist"].get("integrity") or "")))


def _releases(versions: Mapping[str, object], ranges: list[str]) -> list[str]:
    """Return the versions that are in all of `ranges` and are not previews, the newest first."""
    plain = [text for text in versions if re.fullmatch(r"\d+\.\d+\.\d+", text)]
    fitting = [text for text in plain if all(satisfies(text, each) for each in reversed(ranges))]
    return sorted(fitting, key=lambda text: tuple(map(int, text.split("."))), reverse=True)
