"""Reading which version of its package manager a project asks for."""

import base64
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from envbuild_builder.ecosystems.npm.managers.model import ManagerReader
from envbuild_builder.ecosystems.npm.names import split_specifier
from envbuild_builder.ecosystems.npm.versions import exact_version


class WantedTool(NamedTuple):
    """What a project says about the version of its manager."""

    specifier: str = ""
    """An exact version, a range, or nothing."""
    integrity: str = ""


def wanted_tool(manifest: Mapping[str, Any], command: str, committed: str | None = None) -> WantedTool:
    """Return what a package.json asks of the manager `command`. Only `packageManager` overrules `committed`."""
    name, rest = split_specifier(str(manifest.get("packageManager") or "").removeprefix("^"))
    version, _, digest = rest.partition("+")
    if name == command and exact_version(version):
        found = re.fullmatch(r"(sha1|sha256|sha512)\.((?:[0-9a-f]{2})+)", digest)
        return WantedTool(version, f"{found[1]}-{base64.b64encode(bytes.fromhex(found[2])).decode()}" if found else "")
    listed = _at(manifest, "devEngines", "packageManager")
    entries = listed if isinstance(listed, list) else [listed]
    others = [_at(entry, "version") for entry in entries if _at(entry, "name") == command]
    others += [_at(manifest, "volta", command), _at(manifest, "engines", command)]
    return WantedTool(next((text for text in (committed, *others) if isinstance(text, str) and text), ""))


def wanted_by(reader: ManagerReader) -> WantedTool:
    """Return what the project of `reader` asks of its manager."""
    wanted = wanted_tool(reader.files.members["."], reader.command, reader.committed_version())
    # For later versions of Yarn, the hash in `packageManager` is not that of a tarball.
    return wanted if reader.package == reader.command else WantedTool(wanted.specifier)


def _at(value: object, *keys: str) -> object:
    """Return what is at `keys` in nested JSON objects, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
