"""The lock's `conda` section."""

import re
from typing import TYPE_CHECKING

from envbuild_builder.ecosystems.entries import Artifact, LockSection
from envbuild_builder.spec.releases import OLDEST_PYTHON

if TYPE_CHECKING:
    from envbuild_builder.fetch.downloads import Download
    from envbuild_builder.fetch.fetcher import Fetcher

CHANNEL = "conda-forge"
"""The only channel that packages come from. It is also their `registry` in the lock."""
_UNUSUAL_PYTHON = re.compile(r"pypy|graalpy|debug|cp\d+t")
"""Matches the build string of a Python that cannot use the wheels of the ordinary CPython."""


class CondaArtifact(Artifact):
    """One build of a package. Its `path` starts with the channel's folder for the platform, or with `noarch`."""

    registries = (CHANNEL,)

    build: str
    """The build string, which tells apart the builds of one version."""

    @property
    def installed(self) -> bool:
        """Whether the package is in the image's root, as every locked conda package is."""
        return True

    def download(self, fetcher: "Fetcher") -> "Download":
        """Get the package from the user's mirrors of the channel."""
        from envbuild_builder.ecosystems.conda.mirrors import conda_mirrors, without_token
        from envbuild_builder.fetch.transfer import UnavailableError

        try:
            return fetcher.from_mirrors(self, fetcher.mirrors(conda_mirrors))
        except UnavailableError as error:
            error.message = without_token(error.message)
            error.args = (error.message,)
            raise


class CondaSection(LockSection):
    """The packages of the conda environment, sorted by name."""

    artifacts: tuple[CondaArtifact, ...]
    with_pip_section: bool = False
    """Whether an environment file's pip section, now or later, belongs in the lock. Older locks leave it out."""

    @property
    def python(self) -> str | None:
        """The version of the environment's Python, such as `3.12.4`, if it has one that a venv can be made from."""
        for artifact in self.artifacts:
            if artifact.name == "python" and not _UNUSUAL_PYTHON.search(artifact.build):
                version = re.match(r"(\d{1,3})\.(\d{1,3})\.\d{1,3}", artifact.version)
                return version[0] if version and (int(version[1]), int(version[2])) >= OLDEST_PYTHON else None
        return None
