"""Everything that decides an image: the spec, the lock, the local files, the guest's files and the Nix library."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from envbuild_builder.ecosystems.table import ECOSYSTEMS
from envbuild_builder.lock.file import Lock, read_fitting_lock
from envbuild_builder.paths import LIBRARY
from envbuild_builder.spec.local_files import fingerprints, local_entries, walk
from envbuild_builder.spec.model import Spec
from envbuild_core import __version__
from envbuild_core.digests import canonical_json, digest_bytes


@dataclass(frozen=True)
class Sources:
    """The inputs of one build, as they were when they were read."""

    spec: Spec
    lock: Lock
    guest: Path
    """The folder of the files that envbuild adds to every image, such as the guest agent."""
    local_files: Mapping[str, str]
    """The digest of each file that the spec names, by its path relative to the spec."""
    key: str
    """One digest of all the inputs. Two builds with the same key give the same image."""

    @classmethod
    def read(cls, spec: Spec, guest: Path) -> "Sources":
        """Read the lock of `spec`, which must fit it, and hash the files that go into its image."""
        lock = read_fitting_lock(spec)
        local = fingerprints(local_entries(spec), spec.folder.resolve())
        files = {name: digest for name, (kind, digest) in local.items() if kind in ("file", "executable")}
        of_spec = [spec.name, spec_for_nix(spec), repr(spec.sandbox)]
        of_envbuild = [__version__, fingerprints(walk(LIBRARY), LIBRARY), fingerprints(walk(guest), guest)]
        return cls(spec, lock, guest, files, digest_bytes(canonical_json([of_envbuild, of_spec, lock.digest, local])))


def spec_for_nix(spec: Spec) -> dict[str, object]:
    """Return the parts of a spec that the Nix library reads, in the shape of the spec's TOML."""
    tables = {name: dict(ecosystem.build_options(spec)) for name, ecosystem in ECOSYSTEMS.items()}
    general = {"setup": spec.setup, "env": dict(spec.env), "files": dict(spec.files)}
    return {**general, **{name: table for name, table in tables.items() if table}}
