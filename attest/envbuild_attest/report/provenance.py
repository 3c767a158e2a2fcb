"""Picking out what the report shows of a signer's provenance.

A provenance is signed, but another tool may have written it, so it can have any shape. A field that is missing or has
the wrong type is read as empty, and is never an error.
"""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class RecordedFile:
    """The name and digest that a provenance records for the spec or the lock."""

    name: str
    digest: str


@dataclass(frozen=True)
class BuildSummary:
    """How a signer says that an image was built. Text that the provenance does not give is empty."""

    builder: str
    envbuild_version: str
    finished: str
    repository: str
    ref: str
    commit: str
    uncommitted: tuple[str, ...] | None
    """The inputs that differed from the commit. None if they were not compared with it."""
    spec: RecordedFile | None
    lock: RecordedFile | None
    local_file_count: int
    locked_input_count: int
    from_cache: bool | None
    """Whether a binary cache was used. None if the provenance does not say."""

    @classmethod
    def read(cls, provenance: dict[str, Any]) -> "BuildSummary":
        """Summarise a provenance predicate."""
        definition, run = provenance.get("buildDefinition"), provenance.get("runDetails")
        by_role: dict[str, list[object]] = {}
        for item in _list_at(definition, "resolvedDependencies") or []:
            by_role.setdefault(_text_at(item, "annotations", "role"), []).append(item)
        source, spec, lock = (by_role.get(role, [None])[0] for role in ("source", "spec", "lock"))
        uncommitted = _list_at(source, "annotations", "uncommitted")
        from_cache = _value_at(definition, "internalParameters", "fromBinaryCache")
        return cls(
            builder=_text_at(run, "builder", "id"),
            envbuild_version=_text_at(run, "builder", "version", "envbuild"),
            finished=_text_at(run, "metadata", "finishedOn"),
            repository=_text_at(definition, "externalParameters", "source", "repository"),
            ref=_text_at(definition, "externalParameters", "source", "ref"),
            commit=_text_at(source, "digest", "gitCommit"),
            uncommitted=None if uncommitted is None else tuple(map(str, uncommitted)),
            spec=_recorded_file(spec),
            lock=_recorded_file(lock),
            local_file_count=len(by_role.get("local-file", ())),
            locked_input_count=len(by_role.get("locked", ())),
            from_cache=from_cache if isinstance(from_cache, bool) else None,
        )


def _recorded_file(item: object) -> RecordedFile | None:
    return (
        None if item is None else RecordedFile(_text_at(item, "name"), "sha256:" + _text_at(item, "digest", "sha256"))
    )


def _value_at(value: object, *keys: str) -> object:
    """Follow `keys` through nested JSON objects, and return None if the path does not exist."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _text_at(value: object, *keys: str) -> str:
    found = _value_at(value, *keys)
    return found if isinstance(found, str) else ""


def _list_at(value: object, *keys: str) -> list[object] | None:
    found = _value_at(value, *keys)
    return found if isinstance(found, list) else None
