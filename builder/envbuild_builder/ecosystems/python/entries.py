"""The lock's `python` section."""

from collections.abc import Mapping
from dataclasses import field
from typing import TYPE_CHECKING

from envbuild_builder.ecosystems.entries import DIRECT_REGISTRIES, Artifact, LockEntry, LockSection

if TYPE_CHECKING:
    from envbuild_builder.fetch.downloads import Download
    from envbuild_builder.fetch.fetcher import Fetcher
    from envbuild_core.net.endpoints import Endpoint


class PythonArtifact(Artifact):
    """A wheel or a source distribution. Its `path` is the package's name and the file's name."""

    registries = ("python", *DIRECT_REGISTRIES)

    kind: str
    """`wheel` or `sdist`."""
    install: bool
    """Whether it goes into the image's own virtual environment."""
    tool: bool = False
    """Whether it goes into a build environment of a local package, or into that of the project's manager."""
    commit: str = ""
    """For a package from git, the commit that the file is an archive of."""
    asked: str = ""
    """For a package from git, a digest of the address and revision that were asked for."""
    subdirectory: str = ""
    """For a source distribution, the folder in it that holds the package."""
    build_requires: tuple[str, ...] | None = None
    """For a source distribution, the SHA-256 of each artifact in its build environment."""
    check_requires: bool = False
    """Whether the build must check that the lock covers the built wheel's dependencies, which locking only inferred."""

    @property
    def installed(self) -> bool:
        """Whether the package is in the image. If not, it only builds a source distribution."""
        return self.install or self.tool

    def download(self, fetcher: "Fetcher") -> "Download":
        """Get the file from the user's indexes, or from the address that the project gives for it."""
        from envbuild_core.net.indexes import python_indexes

        if self.registry == "git":
            return fetcher.from_git(self, self.origin, self.commit)
        if self.registry == "url":
            return fetcher.from_url(self, self.origin)
        indexes = [index for group in fetcher.mirrors(python_indexes) for index in group]
        what = f"{self.name} {self.version}"
        return fetcher.client.first(what, indexes, lambda index: self._from_index(fetcher, index))

    def _from_index(self, fetcher: "Fetcher", index: "Endpoint") -> "Download":
        """Find the file on its package's page, since each index lays its files out in its own way."""
        from envbuild_builder.ecosystems.python.simple_index import list_files
        from envbuild_builder.fetch.transfer import MirrorError

        name, _, filename = self.path.partition("/")
        for file in list_files(fetcher.client, index, name):
            if file.filename == filename:
                return fetcher.take(file.source, {"sha256": self.sha256}, self.size)
        raise MirrorError(index.below(f"{name}/"), f"{filename} is not listed", status=404)


class LockedProject(LockEntry):
    """A local package, which each sandbox installs from its workspace."""

    name: str
    """Its normalised name, which is empty if only its own code knows it."""
    folder: str
    """Its folder, relative to the spec's."""
    backend: str
    backend_path: tuple[str, ...] = ()
    build_requires: tuple[str, ...]
    """The SHA-256 of each artifact in its build environment."""


class LockedManager(LockEntry):
    """The tool that manages the project, such as Poetry."""

    name: str
    python: str
    """The major and minor version of Debian's Python, on which it runs whichever Python the project has."""
    requires: tuple[str, ...]
    """The SHA-256 of each artifact in its environment, its own included."""


class PythonSection(LockSection):
    """The packages of the virtual environment, and those that build its source distributions."""

    artifacts: tuple[PythonArtifact, ...]
    version: str
    """The major and minor version of Python that the packages were chosen for."""
    conda_python: str = ""
    """The exact version of the conda environment's Python, if the venv is made from that one and not from Debian's."""
    shares_packages: bool = False
    """Whether the venv and the conda environment see each other's packages."""
    from_conda: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The version of each Python distribution that conda's packages install and the venv can use, by name."""
    projects: tuple[LockedProject, ...] | None = None
    """The local packages in the order of installing, or None unless the spec has `project = true`."""
    manager: LockedManager | None = None
