"""What a signer's provenance says about the build. It is signed, yet may have any shape, so every field is optional."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Dependency:
    name: str
    digest: str


@dataclass(frozen=True)
class Chain:
    builder: str
    envbuild: str
    finished: str
    repository: str
    ref: str
    commit: str
    uncommitted: tuple[str, ...] | None
    spec: Dependency | None
    lock: Dependency | None
    local_files: int
    locked_inputs: int
    from_cache: bool | None

    @classmethod
    def read(cls, provenance: dict[str, Any]) -> "Chain":
        definition, run = provenance.get("buildDefinition"), provenance.get("runDetails")
        roles: dict[str, list[object]] = {}
        for item in _list(definition, "resolvedDependencies") or []:
            roles.setdefault(_text(item, "annotations", "role"), []).append(item)
        source, spec, lock = (roles.get(role, [None])[0] for role in ("source", "spec", "lock"))
        uncommitted = _list(source, "annotations", "uncommitted")
        from_cache = _at(definition, "internalParameters", "fromBinaryCache")
        return cls(
            builder=_text(run, "builder", "id"),
            envbuild=_text(run, "builder", "version", "envbuild"),
            finished=_text(run, "metadata", "finishedOn"),
            repository=_text(definition, "externalParameters", "source", "repository"),
            ref=_text(definition, "externalParameters", "source", "ref"),
            commit=_text(source, "digest", "gitCommit"),
            uncommitted=None if uncommitted is None else tuple(map(str, uncommitted)),
            spec=_dependency(spec),
            lock=_dependency(lock),
            local_files=len(roles.get("local-file", ())),
            locked_inputs=len(roles.get("locked", ())),
            from_cache=from_cache if isinstance(from_cache, bool) else None,
        )


def _dependency(item: object) -> Dependency | None:
    return None if item is None else Dependency(_text(item, "name"), "sha256:" + _text(item, "digest", "sha256"))


def _at(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _text(value: object, *keys: str) -> str:
    found = _at(value, *keys)
    return found if isinstance(found, str) else ""


def _list(value: object, *keys: str) -> list[object] | None:
    found = _at(value, *keys)
    return found if isinstance(found, list) else None
