"""Pinning model repositories with the Hugging Face client, which honours `HF_TOKEN` and `HF_ENDPOINT`."""

import re
from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial

from huggingface_hub import HfApi, ModelInfo, RepoFile

from envbuild_builder.ecosystems.models.endpoint import explaining_refusal, hub_endpoint
from envbuild_builder.ecosystems.models.entries import HubModel, ModelArtifact, ModelsSection, RepositoryCard
from envbuild_builder.ecosystems.protocol import LockRequest
from envbuild_builder.fetch.fetcher import Fetcher
from envbuild_builder.fetch.paths import is_relative_path
from envbuild_builder.fetch.transfer import MirrorError
from envbuild_core import progress
from envbuild_core.errors import InputError, MalformedError, NetworkError
from envbuild_core.net import http
from envbuild_core.net.endpoints import Endpoint
from envbuild_core.text import did_you_mean

_TIMEOUT_SECONDS = 60


def pin(request: LockRequest[ModelsSection], models: Iterable[HubModel]) -> ModelsSection:
    """Return the section for `models`. A repository stays at its locked commit unless it is being upgraded."""
    previous = request.previous or ModelsSection(artifacts=(), commits={}, repositories=())
    upgrade = {name.lower() for name in request.upgrade}
    commits, cards, artifacts = {}, [], []
    with Fetcher(request.home) as fetcher:
        for model in models:
            asked = f"{model.repository}@{model.revision or 'main'}"
            kept = None if model.repository.lower() in upgrade else previous.commits.get(asked)
            progress.detail(f"looking up {model.repository}")
            look_up = partial(_look_up, model, kept or model.revision)
            info, files = fetcher.client.first(f"the list of {model.repository}'s files", [hub_endpoint()], look_up)
            commit = commits[asked] = str(info.sha)
            artifacts += _artifacts(model, commit, _included(model, files), previous, fetcher)
            # The hub's tags can change while the commit does not, and that must not change the image.
            old_cards = [card for card in previous.repositories if card.revision == commit]
            cards.append(replace(old_cards[0], path=model.path) if old_cards else _card(model, info))
    return ModelsSection(artifacts=tuple(artifacts), commits=commits, repositories=tuple(cards))


def _look_up(model: HubModel, revision: str | None, hub: Endpoint) -> tuple[ModelInfo, list[RepoFile]]:
    """Ask the hub for a repository's metadata at `revision`, and for the files of that commit."""
    api = HfApi(hub.url, headers={"authorization": hub.authorization} if hub.authorization else None)
    what = model.repository + (f" at {revision}" if revision else "")
    try:
        info = api.model_info(model.repository, revision=revision, timeout=_TIMEOUT_SECONDS)
        if not re.fullmatch("[0-9a-f]{40}", info.sha or ""):
            raise ValueError("it names no commit")
        tree = api.list_repo_tree(model.repository, revision=info.sha, recursive=True)
        return info, sorted((entry for entry in tree if isinstance(entry, RepoFile)), key=lambda file: file.path)
    except Exception as error:  # The client lets through the errors of its HTTP library and of parsing the answer.
        response = getattr(error, "response", None)
        status = getattr(response, "status_code", 0)
        if response is not None and status in http.TRANSIENT_STATUSES:
            raise MirrorError.from_status(hub, status, response.reason_phrase, response.headers) from None
        if status in (401, 403, 404):
            hint = "check the name and the revision; a private or gated model needs HF_TOKEN"
            raise NetworkError(f"{hub.url} does not offer the model {what} ({status})", hint=hint) from None
        problem = f"it answered {status}" if status else http.explain(error)
        raise NetworkError(f"cannot look up {what} at {hub.url}: {problem}", hint="check HF_ENDPOINT") from None


def _included(model: HubModel, files: list[RepoFile]) -> list[RepoFile]:
    """Return the files that the model's `include` patterns select."""
    patterns = [pattern + "*" if pattern.endswith("/") else pattern for pattern in model.include]
    paths = [file.path for file in files]
    unmatched = [pattern for pattern in patterns if not any(fnmatchcase(path, pattern) for path in paths)]
    if not paths or (patterns and unmatched == patterns):
        hint = did_you_mean("".join(patterns[:1]), paths) or f"it has {', '.join(paths[:12]) or 'no files'}"
        raise InputError(f"`include` matches no file of {model.repository}", hint=hint)
    for pattern in unmatched:
        progress.warn(f"no file of {model.repository} matches {pattern}")
    if not patterns:
        return [file for file in files if file.path != ".gitattributes"]
    return [file for file in files if any(fnmatchcase(file.path, pattern) for pattern in patterns)]


def _artifacts(
    model: HubModel, commit: str, files: list[RepoFile], previous: ModelsSection, fetcher: Fetcher
) -> list[ModelArtifact]:
    """Pin `files`, downloading and hashing those for which the hub gives no SHA-256.

    It gives one for large (LFS) files only, and puts asterisks in its place if the user may not read a gated model.
    """
    known = {artifact.path: artifact for artifact in previous.artifacts}

    def artifact(file: RepoFile) -> ModelArtifact:
        if not is_relative_path(file.path):
            raise MalformedError(f"{model.repository} has a file with the unusable name {file.path!r}")
        path, target = f"{model.repository}/resolve/{commit}/{file.path}", f"{model.path}/{file.path}"
        if path in known:
            return replace(known[path], target=target)
        if file.lfs and re.fullmatch("[0-9a-f]{64}", str(file.lfs.sha256)):
            size, sha256 = file.lfs.size, file.lfs.sha256
        else:
            what = f"{file.path} of {model.repository}"
            with explaining_refusal(model.repository):
                download = fetcher.client.first(what, [hub_endpoint()], lambda hub: fetcher.take(hub.below(path), {}))
            size, sha256 = download.size, download.sha256
        return ModelArtifact(
            name=model.repository,
            version=commit,
            registry="huggingface",
            path=path,
            size=size,
            sha256=sha256,
            target=target,
        )

    return fetcher.each(artifact, files)


def _card(model: HubModel, info: ModelInfo) -> RepositoryCard:
    """Collect what the hub says about a repository, from its model card or else from its tags."""
    card = vars(info.card_data) if info.card_data else {}
    tags = sorted(set(_texts(info.tags)))

    def stated(key: str, tag: str) -> list[str]:
        tagged = [each.partition(":")[2] for each in tags if each.startswith(f"{tag}:") and each.count(":") == 1]
        return _texts(card.get(key)) or tagged

    def first(values: list[str]) -> str | None:
        return values[0] if values else None

    return RepositoryCard(
        path=model.path,
        repository=model.repository,
        revision=str(info.sha),
        license=first(stated("license", "license")),
        task=first(_texts(info.pipeline_tag or card.get("pipeline_tag"))),
        library=first(_texts(info.library_name or card.get("library_name"))),
        architecture=first(_texts((info.config or {}).get("architectures"))),
        base_model=first(stated("base_model", "base_model")),
        datasets=tuple(stated("datasets", "dataset")),
        tags=tuple(tag for tag in tags if ":" not in tag),
    )


def _texts(value: object) -> list[str]:
    """Return the strings in a value of a model card, which may be one string, a list or anything else."""
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)]
