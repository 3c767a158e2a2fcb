"""The lock's `npm` section."""

from collections.abc import Mapping
from dataclasses import field
from typing import TYPE_CHECKING

from envbuild_builder.ecosystems.entries import Artifact, LockSection

if TYPE_CHECKING:
    from envbuild_builder.fetch.downloads import Download
    from envbuild_builder.fetch.fetcher import Fetcher


class NpmArtifact(Artifact):
    """The tarball of one version of a package."""

    registries = ("npm",)

    install: bool
    targets: tuple[str, ...]
    """The folders in the image that the tarball is unpacked to."""
    scripts: bool = False
    """Whether the package's install scripts run in the build."""

    @property
    def installed(self) -> bool:
        """Whether the package is in the image's root, as every locked npm package is."""
        return self.install

    def download(self, fetcher: "Fetcher") -> "Download":
        """Get the tarball from the user's npm registries."""
        from envbuild_builder.ecosystems.npm.registry import download_tarball

        return download_tarball(fetcher, f"{self.name} {self.version}", self.path, {"sha256": self.sha256}, self.size)


class NpmSection(LockSection):
    """The packages in /node_modules, and npm itself."""

    artifacts: tuple[NpmArtifact, ...]
    links: Mapping[str, str] = field(default_factory=dict)
    """The symbolic links from /node_modules to the project's workspace members: the target of each, by its path."""
