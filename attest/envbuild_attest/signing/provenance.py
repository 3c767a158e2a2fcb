"""The SLSA v1 provenance of a build. It holds relative paths and digests: no mirror, credential or local folder."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

from envbuild_core import __version__
from envbuild_core.digests import hex_of

BUILD_TYPE = "urn:envbuild:build:v1"
LOCAL_BUILDER = "urn:envbuild:builder:local"


@dataclass(frozen=True)
class GitSource:
    """The git commit that the spec's folder had checked out."""

    commit: str
    ref: str | None
    repository: str | None
    folder: str
    """The spec's folder within the repository."""
    uncommitted: tuple[str, ...] | None
    """The inputs that differ from the commit. None when they could not be compared."""


@dataclass(frozen=True)
class ResolvedDependency:
    name: str
    version: str
    digest: str | None
    purl: str | None


@dataclass(frozen=True)
class BuildRecord:
    """What went into an image. File names are relative to the spec's folder."""

    name: str
    spec: str
    spec_digest: str
    lock: str
    lock_digest: str
    inputs: Sequence[ResolvedDependency] = ()
    local_files: Mapping[str, str] = field(default_factory=dict)
    source: GitSource | None = None
    trust_cache: bool = False
    from_cache: bool = False
    started: datetime = field(default_factory=lambda: datetime.now(UTC))


def provenance(build: BuildRecord, byproducts: Mapping[str, str]) -> dict[str, Any]:
    """The predicate. `byproducts` gives the digests of the files that are made beside the image."""
    builder, invocation = _builder()
    parameters: dict[str, Any] = {"name": build.name, "spec": unicode_name(build.spec), "trustCache": build.trust_cache}
    dependencies = [_resource("spec", build.spec, build.spec_digest), _resource("lock", build.lock, build.lock_digest)]
    if source := build.source:
        parameters["source"] = _present(
            repository=source.repository, ref=source.ref, folder=unicode_name(source.folder)
        )
        dependencies.append(_commit(source))
    dependencies += [_resource("local-file", path, digest) for path, digest in sorted(build.local_files.items())]
    dependencies += [_locked(item) for item in build.inputs]
    return {
        "buildDefinition": {
            "buildType": BUILD_TYPE,
            "externalParameters": parameters,
            "internalParameters": {"fromBinaryCache": build.from_cache},
            "resolvedDependencies": dependencies,
        },
        "runDetails": {
            "builder": {"id": builder, "version": {"envbuild": __version__}},
            "metadata": _present(
                invocationId=invocation, startedOn=_time(build.started), finishedOn=_time(datetime.now(UTC))
            ),
            "byproducts": [{"name": name, "digest": {"sha256": hex_of(d)}} for name, d in sorted(byproducts.items())],
        },
    }


def _builder() -> tuple[str, str | None]:
    """The builder's id and the run's, as the CI system's variables give them."""
    get = os.environ.get
    if get("GITHUB_ACTIONS") and (server := get("GITHUB_SERVER_URL")) and get("GITHUB_WORKFLOW_REF"):
        run = f"{get('GITHUB_REPOSITORY')}/actions/runs/{get('GITHUB_RUN_ID')}/attempts/{get('GITHUB_RUN_ATTEMPT')}"
        return f"{server}/{get('GITHUB_WORKFLOW_REF')}", f"{server}/{run}"
    if get("GITLAB_CI") and (project := get("CI_PROJECT_URL")):
        return f"{project}/-/runners/{get('CI_RUNNER_ID')}", get("CI_JOB_URL")
    for system, variable in (("buildkite", "BUILDKITE_BUILD_URL"), ("circleci", "CIRCLE_BUILD_URL")):
        if url := get(variable):
            return f"urn:envbuild:builder:{system}", url
    return LOCAL_BUILDER, None


def _resource(role: str, name: str, digest: str) -> dict[str, Any]:
    return {"name": unicode_name(name), "digest": {"sha256": hex_of(digest)}, "annotations": {"role": role}}


def _commit(source: GitSource) -> dict[str, Any]:
    uri = source.repository and f"git+{source.repository}" + (f"@{quote(source.ref)}" if source.ref else "")
    uncommitted = None if source.uncommitted is None else [unicode_name(path) for path in source.uncommitted]
    return _present(
        uri=uri, digest={"gitCommit": source.commit}, annotations=_present(role="source", uncommitted=uncommitted)
    )


def _locked(item: ResolvedDependency) -> dict[str, Any]:
    return _present(
        name=item.name,
        uri=item.purl and item.purl.partition("?")[0],  # qualifiers can name the mirror
        digest=item.digest and {"sha256": hex_of(item.digest)},
        annotations={"role": "locked", "version": item.version},
    )


def unicode_name(path: str) -> str:
    """A file name that is valid Unicode, as other readers of JSON demand."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _present(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _time(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
