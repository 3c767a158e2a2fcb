"""Keys and attestations for the small images of `support.images`, made in this process."""

from dataclasses import dataclass
from pathlib import Path

from envbuild_attest.signing.attest import KeySignatory, attest
from envbuild_attest.signing.private_keys import PrivateKey, write_key_pair
from envbuild_attest.signing.provenance import BuildRecord
from envbuild_attest.statements import sbom_copy
from envbuild_core.attestations import ATTESTATIONS, SBOM_COPY
from envbuild_core.digests import digest_bytes
from envbuild_core.files import remove_tree
from envbuild_core.image import Image
from envbuild_core.manifest import LOCK


@dataclass(frozen=True)
class Key:
    private: Path
    public: Path
    secret: PrivateKey
    """`secret.bundle(payload, payload_type)` signs anything."""

    @property
    def id(self):
        return self.secret.public.id


def make_key(folder, name=None):
    """A new key pair in `folder`."""
    secret = PrivateKey.generate()
    name = name or secret.public.id
    key = Key(folder / f"{name}.key", folder / f"{name}.pub", secret)
    write_key_pair(secret, key.private, key.public)
    return key


def scanned_sbom(image):
    from envbuild_attest.sbom.write import render
    from envbuild_attest.scan.image import scan_image

    return render(scan_image(image), name=image.config.name, digest=image.digest)


def sign_folder(folder, key, *, edit_sbom=None, sbom=None):
    """Attest the image in `folder` in place, and give the signer's folder.

    `key` is a `Key` or a signatory. `edit_sbom` changes the scanned SBOM in place before it is signed.
    With `sbom` the image is not scanned, so that one which the scanner rejects can be signed.
    """
    with Image(folder) as image:
        sbom = scanned_sbom(image) if sbom is None else sbom
    if edit_sbom:
        edit_sbom(sbom)
    lock = image.manifest.layers[LOCK].digest
    build = BuildRecord(image.config.name, "envbuild.toml", digest_bytes(b"a spec"), LOCK, lock)
    _, attestation = attest(image.manifest, build, sbom, KeySignatory(key.secret) if isinstance(key, Key) else key)
    target = folder / ATTESTATIONS / attestation.folder
    remove_tree(target)
    attestation.write(target)
    (folder / SBOM_COPY).write_bytes(sbom_copy(sbom))
    return target


def write_policy(path, *keys, text=""):
    """A policy that starts with `text` and trusts `keys`."""
    path.write_text(text + "".join(f'\n[[signers]]\nkey = "{key.public}"\n' for key in keys))
    return path
