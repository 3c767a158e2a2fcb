"""A spec as a reference to the image that was built from it."""

from dataclasses import dataclass
from pathlib import Path

from envbuild._images.claims import claimed_predicates
from envbuild_attest.admission import AskedName, Candidate
from envbuild_attest.evidence.statements import PROVENANCE_TYPE
from envbuild_builder.build.records import all_records, find_record
from envbuild_builder.build.sources import Sources
from envbuild_builder.spec.loading import Spec, load_spec
from envbuild_core import progress
from envbuild_core.digests import digest_file
from envbuild_core.errors import EnvbuildError, InputError
from envbuild_core.home import Home
from envbuild_core.image.attestations import PROVENANCE_BUNDLE
from envbuild_core.image.bindings import Binding
from envbuild_core.image.store import Store
from envbuild_runtime import GUEST


@dataclass(frozen=True)
class SpecRef:
    """The absolute path of a spec."""

    path: Path

    def locate(self, home: Home) -> Candidate:
        """The image of the spec as it is now. Failing that, its last image, with a warning that it is stale."""
        store, spec = Store(home), load_spec(self.path)
        digest = _current_image(spec, store)
        if digest is None:
            digest = _last_image(spec, store)
            progress.warn(
                f"`{spec.name}` is stale: it was not built from today's {self.path}; "
                "`envbuild lock && envbuild sign` renews it"
            )
        tag = store.find(spec.name)
        if tag and tag.digest == digest:
            asked = AskedName(spec.name, store.bindings().get(spec.name) or Binding((spec.name,)))
        else:
            asked = None  # It was found by the record of its build here, and not by a name.
        return Candidate(store.folder(digest), asked, spec.sandbox.allow_hosts)


def _current_image(spec: Spec, store: Store) -> str | None:
    try:
        sources = Sources.read(spec, GUEST) if spec.lock_path.exists() else None
    except EnvbuildError:
        return None
    # An image that was pulled, or that another version of envbuild built, has no record that matches.
    if (tag := store.find(spec.name)) and _claims_sources(tag.digest, spec, sources, store):
        return tag.digest
    record = find_record(sources.key, store.home) if sources else None
    return record.digest if record and store.has(record.digest) else None


def _claims_sources(digest: str, spec: Spec, sources: Sources | None, store: Store) -> bool:
    """Whether the image's provenance names the files as they are now. Without a lock, only the spec is compared."""
    wanted = {digest_file(spec.path)}
    if sources:
        wanted |= {sources.lock.digest, *sources.local_files.values()}
    for provenance in claimed_predicates(store.attestations(digest), digest, PROVENANCE_BUNDLE, PROVENANCE_TYPE):
        try:
            claimed = {
                "sha256:" + item["digest"]["sha256"]
                for item in provenance["buildDefinition"]["resolvedDependencies"]
                if item["annotations"]["role"] in ("spec", "lock", "local-file")
            }
        except (KeyError, TypeError):
            continue
        if claimed == wanted or (sources is None and claimed >= wanted):
            return True
    return False


def _last_image(spec: Spec, store: Store) -> str:
    """The image that has the spec's name, unless that is another project's."""
    sign = f"run `envbuild lock {spec.path} && envbuild sign {spec.path}`"
    tag = store.find(spec.name)
    if tag is None:
        raise InputError(f"`{spec.name}` has not been built", hint=sign)
    records = (record for record in all_records(store.home) if record.digest == tag.digest)
    builders = [Path(path) for record in records for path in record.specs if Path(path).exists()]
    if builders and not any(path.samefile(spec.path) for path in builders):
        raise InputError(
            f"the image of {spec.path} is stale or missing: `{spec.name}` was last built from {builders[0]}",
            hint=f"{sign}, or give `{spec.name}` as the image to use that other project's",
        )
    return tag.digest
