"""The packages that a sandbox installed from its workspace as it started. They are expected, so they are not drift."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from envbuild_attest.scan.difference import Change
from envbuild_core.guest_layout import VENV, WORKSPACE


class InstalledProject(NamedTuple):
    """One such package, as the guest reported it."""

    name: str
    version: str
    folder: str
    is_editable: bool

    @classmethod
    def parse(cls, line: str) -> "InstalledProject | None":
        """Read a line of the installer's output, and return None unless it reports an installed package."""
        match = re.fullmatch(r"Installed (\S+) (\S+) from (/.*?)( as a copy)?", line)
        return cls(match[1], match[2], match[3], not match[4]) if match else None


def without_projects(changes: Iterable[Change], projects: Collection[InstalledProject]) -> tuple[Change, ...]:
    """Return the changes to packages, apart from those that installing `projects` made.

    Besides the venv, a backend may leave a package's metadata in a build folder in the workspace.
    """
    expected = {("pypi", project.name, project.version) for project in projects}

    def is_expected(change: Change) -> bool:
        after = change.after
        if after is None or after["modified"] or not after["location"].startswith((f"{VENV}/", f"{WORKSPACE}/")):
            return False
        return (after["ecosystem"], after["name"], after["version"]) in expected

    return tuple(change for change in changes if not is_expected(change))
