"""What a spec asks for from Hugging Face, and the lock's `models` section."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from envbuild_builder.ecosystems.entries import Artifact, LockEntry, LockSection

if TYPE_CHECKING:
    from envbuild_builder.fetch.downloads import Download
    from envbuild_builder.fetch.fetcher import Fetcher


class HubModel(NamedTuple):
    """A Hugging Face repository that the spec asks for. The lock's input digest covers these fields by name."""

    repository: str
    revision: str | None
    include: tuple[str, ...]
    """Patterns for the files to take. Without any, all files are taken."""
    path: str
    """The folder in the image that the files go to."""


class ModelArtifact(Artifact):
    """One file of a repository. Its `name` is the repository and its `version` the commit."""

    registries = ("huggingface",)

    target: str
    """The file's path in the image."""

    def download(self, fetcher: "Fetcher") -> "Download":
        """Get the file from the hub that `HF_ENDPOINT` names, or else from the public one."""
        from envbuild_builder.ecosystems.models.endpoint import explaining_refusal, hub_endpoint

        with explaining_refusal(self.name):
            return fetcher.from_mirrors(self, [hub_endpoint()])


class RepositoryCard(LockEntry):
    """What the hub says about a repository. The image keeps a copy, from which the scanner makes the model card."""

    path: str
    repository: str
    revision: str
    license: str | None
    task: str | None
    library: str | None
    architecture: str | None
    base_model: str | None
    datasets: tuple[str, ...]
    tags: tuple[str, ...]


class ModelsSection(LockSection):
    """The files of the spec's Hugging Face repositories."""

    artifacts: tuple[ModelArtifact, ...]
    commits: Mapping[str, str]
    """The commit that each `repository@revision` of the spec was resolved to."""
    repositories: tuple[RepositoryCard, ...]
