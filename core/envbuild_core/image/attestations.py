"""The `attestations/` folder of an image, which has a subfolder for each signer.

The files are handled as plain bytes. Nothing here checks a signature.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from envbuild_core import limits
from envbuild_core.errors import MalformedError
from envbuild_core.files import read_regular

ATTESTATIONS = "attestations"
PROVENANCE_BUNDLE = "provenance.sigstore.json"
SBOM_BUNDLE = "sbom.sigstore.json"
IN_TOTO = "in-toto"
SBOM_COPY = "sbom.cdx.json"

_PART = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}"
_FILE = re.compile(rf"{re.escape(PROVENANCE_BUNDLE)}|{re.escape(SBOM_BUNDLE)}|{IN_TOTO}/{_PART}")


@dataclass(frozen=True)
class Attestation:
    """The files in one signer's folder.

    Creating it checks every name, so that writing it out cannot reach outside the target folder.
    """

    folder: str
    """The folder's name. Anyone can choose it, so it does not prove who signed."""
    files: Mapping[str, bytes]
    """The content of each file, by its path relative to the folder."""

    def __post_init__(self) -> None:
        if not re.fullmatch(_PART, self.folder) or not all(_FILE.fullmatch(name) for name in self.files):
            raise MalformedError(f"the attestation {self.folder!r} has an invalid file or folder name")

    def write(self, target: Path) -> None:
        """Write the files into the folder `target`, creating it if necessary."""
        target.mkdir(parents=True, exist_ok=True)
        for name, data in self.files.items():
            (target / name).parent.mkdir(exist_ok=True)
            (target / name).write_bytes(data)


def read_attestations(image_folder: Path) -> list[Attestation]:
    """Return the attestations in an untrusted image folder, one for each signer's folder.

    Symbolic links and unknown files are skipped, and unsafe characters in a folder's name are replaced.
    `MAX_ATTESTATION_BYTES` applies to all the signers' files together.
    """
    folders = [path for path in _children(image_folder / ATTESTATIONS) if path.is_dir()]
    if len(folders) > limits.MAX_SIGNERS:
        raise MalformedError(f"{image_folder} is over the limit of {limits.MAX_SIGNERS} signers")
    attestations = []
    budget = limits.MAX_ATTESTATION_BYTES
    for folder in folders:
        names = [path.relative_to(folder).as_posix() for path in _children(folder) + _children(folder / IN_TOTO)]
        names = [name for name in names if _FILE.fullmatch(name) and (folder / name).is_file()]
        if len(names) > limits.MAX_ATTESTATION_FILES:
            raise MalformedError(f"{folder} is over the limit of {limits.MAX_ATTESTATION_FILES} files")
        files = {}
        for name in names:
            files[name] = read_regular(folder / name, budget)
            budget -= len(files[name])
        label = re.sub(r"^[.-]|[^A-Za-z0-9_.-]", "_", folder.name)[:100]
        attestations.append(Attestation(label, files))
    return attestations


def _children(folder: Path) -> list[Path]:
    """Return the sorted entries of `folder`, without symbolic links. A missing or linked folder has none."""
    if folder.is_symlink() or not folder.is_dir():
        return []
    return sorted(path for path in folder.iterdir() if not path.is_symlink())
