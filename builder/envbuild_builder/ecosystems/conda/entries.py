"""The lock's `conda` section."""

from typing import TYPE_CHECKING

from envbuild_builder.ecosystems.entries import Artifact, LockSection

if TYPE_CHECKING:
    from envbuild_builder.fetch.downloads import Download
    from envbuild_builder.fetch.fetcher import Fetcher

CHANNEL = "conda-forge"
"""The only channel that packages come from. It is also their `registry` in the lock."""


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
