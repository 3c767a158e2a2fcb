"""References that name a spec, and mean the image that was built from it."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from envbuild._images.claims import claimed_predicates
from envbuild_attest.admission import AskedName, Candidate
from envbuild_attest.evidence.statements import PROVENANCE_TYPE
from envbuild_builder.build.records import all_records, find_record
from envbuild_builder.build.sources import Sources
from envbuild_builder.spec.model import Spec
from envbuild_builder.specfile.loading import load_spec
from envbuild_core import progress
from envbuild_core.digests import digest_file
from envbuild_core.errors import EnvbuildError, InputError
from envbuild_core.home import Home
from envbuild_core.image.attestations import PROVENANCE_BUNDLE
from envbuild_core.image.bindings import Binding
from envbuild_core.image.store import Store
from envbuild_core.text import count
from envbuild_runtime import GUEST


@dataclass(frozen=True)
class SpecRef:
    """A reference to the image of the spec at an absolute path."""

    path: Path

    def locate(self, home: Home) -> Candidate:
        """Return the image built from the spec's current files, or else its last image with a warning that it is stale.

        The candidate carries the hosts that the spec allows now, so that a stale image cannot open more than those.
        """
        store, spec = Store(home), load_spec(self.path)
        digest = _current_image(spec, store)
        if digest is None:
            digest = _last_image(spec, store)
            progress.warn(
                f"`{spec.name}` is stale: it was not built from today's {self.path}; "
                "`envbuild lock && envbuild sign` renews it"
            )
            _warn_of_other_steps(digest, spec, store)
        tag = store.find(spec.name)
        if tag and tag.digest == digest:
            asked = AskedName(spec.name, store.bindings().get(spec.name) or Binding((spec.name,)))
        else:
            asked = None  # The image was found through this host's build record, so no name is involved.
        return Candidate(store.folder(digest), asked, spec.sandbox.allow_hosts)


def _warn_of_other_steps(digest: str, spec: Spec, store: Store) -> None:
    """Warn if a stale image's `prepare` commands are not the spec's, since only signed commands are ever run."""
    with suppress(EnvbuildError, OSError), store.open(digest) as image:  # Admission reports a damaged image.
        if image.config.sandbox.prepare != spec.sandbox.prepare:
            progress.warn(
                f"`sandbox.prepare` has changed in {spec.path}; until `envbuild sign`, a sandbox runs the "
                f"{count(len(image.config.sandbox.prepare), 'command')} that the image was signed with"
            )


def _current_image(spec: Spec, store: Store) -> str | None:
    """Return the digest of a stored image that was built from the spec, lock and local files as they are now."""
    try:
        sources = Sources.read(spec, GUEST) if spec.lock_path.exists() else None
    except EnvbuildError:
        return None
    # The provenance is tried first, because an image that was pulled, or built by another version of envbuild, has no
    # matching build record.
    tag = store.find(spec.name)
    if tag and _provenance_matches(tag.digest, spec, sources, store):
        return tag.digest
    record = find_record(sources.key, store.home) if sources else None
    return record.digest if record and store.has(record.digest) else None


def _provenance_matches(digest: str, spec: Spec, sources: Sources | None, store: Store) -> bool:
    """Return whether the image's unverified provenance lists the spec, lock and local files as they are now.

    `sources` is None when the spec has no lock, and then only the spec is compared.
    """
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
    """Return the digest of the image with the spec's name. Raises if there is none, or if another project built it."""
    how_to_build = f"run `envbuild lock {spec.path} && envbuild sign {spec.path}`"
    tag = store.find(spec.name)
    if tag is None:
        raise InputError(f"`{spec.name}` has not been built", hint=how_to_build)
    records = (record for record in all_records(store.home) if record.digest == tag.digest)
    built_from = [Path(path) for record in records for path in record.specs if Path(path).exists()]
    if built_from and not any(path.samefile(spec.path) for path in built_from):
        raise InputError(
            f"the image of {spec.path} is stale or missing: `{spec.name}` was last built from {built_from[0]}",
            hint=f"{how_to_build}, or give `{spec.name}` as the image to use that other project's",
        )
    return tag.digest
