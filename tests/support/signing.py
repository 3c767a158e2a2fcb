"""Keys and attestations for the small images of `support.samples.images`, made in this process."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from envbuild_attest.evidence.bundles import read_bundle
from envbuild_attest.evidence.statements import read_statement, sbom_copy
from envbuild_attest.sbom.write import render
from envbuild_attest.scan.image import scan_image
from envbuild_attest.signing.attest import KeySignatory, attest
from envbuild_attest.signing.private_keys import PrivateKey, write_key_pair
from envbuild_attest.signing.provenance import BuildRecord
from envbuild_core.digests import digest_bytes
from envbuild_core.files import remove_tree
from envbuild_core.image.attestations import ATTESTATIONS, PROVENANCE_BUNDLE, SBOM_COPY
from envbuild_core.image.folder import Image
from envbuild_core.image.manifest import LOCK
from envbuild_core.image.store import Store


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
    return render(scan_image(image), name=image.config.name, digest=image.digest)


def build_record(image):
    lock = image.manifest.layers[LOCK].digest
    return BuildRecord(image.config.name, "envbuild.toml", digest_bytes(b"a spec"), LOCK, lock)


def sign_folder(folder, key, *, edit_sbom=None, sbom=None):
    """Attest the image in `folder` in place, and give the signer's folder.

    `key` is a `Key` or a signatory. `edit_sbom` changes the scanned SBOM in place before it is signed.
    With `sbom` the image is not scanned, so that one which the scanner rejects can be signed.
    """
    with Image(folder) as image:
        sbom = scanned_sbom(image) if sbom is None else sbom
    if edit_sbom:
        edit_sbom(sbom)
    signatory = KeySignatory(key.secret) if isinstance(key, Key) else key
    _, attestation = attest(image.manifest, build_record(image), sbom, signatory)
    target = folder / ATTESTATIONS / attestation.folder
    remove_tree(target)
    attestation.write(target)
    (folder / SBOM_COPY).write_bytes(sbom_copy(sbom))
    return target


def write_policy(path, *keys, text=""):
    """A policy that starts with `text` and trusts `keys`."""
    path.write_text(text + "".join(f'\n[[signers]]\nkey = "{key.public}"\n' for key in keys))
    return path


def store_image(folder, home):
    """Put a copy of the image in `folder` into the store under its own name, and give its digest."""
    store = Store(home)
    with home.scratch() as scratch:
        shutil.copytree(folder, scratch, dirs_exist_ok=True)
        with store.add(scratch) as digest, store.open(digest) as image:
            store.tag(image.config.name, digest)
    return digest


def predicate(signer_folder, bundle=PROVENANCE_BUNDLE):
    """What a bundle claims, unchecked."""
    return read_statement(read_bundle((signer_folder / bundle).read_bytes()).payload).predicate


def reason_codes(verdict):
    return {reason.code for reason in verdict.reasons}
