"""Helpers that make keys and sign the small images of `support.samples.images`, without starting a command."""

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
    """A key pair: the paths of its two files, and the loaded private key."""

    private: Path
    public: Path
    secret: PrivateKey
    """A test can sign any payload with `secret.bundle(payload, payload_type)`."""

    @property
    def id(self):
        """The key's signer id."""
        return self.secret.public.id


def make_key(folder, name=None):
    """Write a new key pair into `folder`, and return it. The files are named after its id unless `name` is given."""
    secret = PrivateKey.generate()
    name = name or secret.public.id
    key = Key(folder / f"{name}.key", folder / f"{name}.pub", secret)
    write_key_pair(secret, key.private, key.public)
    return key


def scanned_sbom(image):
    """Scan an open image, and return its true SBOM."""
    return render(scan_image(image), name=image.config.name, digest=image.digest)


def build_record(image):
    """Return a minimal build record that describes an open image. The spec in it is made up."""
    lock = image.manifest.layers[LOCK].digest
    return BuildRecord(image.config.name, "envbuild.toml", digest_bytes(b"a spec"), LOCK, lock)


def sign_folder(folder, key, *, edit_sbom=None, sbom=None):
    """Sign the image in `folder` in place, and return the signer's folder of attestations.

    `key` is a `Key` or a `Signatory`. `edit_sbom` is a function that changes the SBOM in place before it is signed. If
    `sbom` is given, it is signed and the image is not scanned, so a test can sign an image that the scanner rejects.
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
    """Write a policy that starts with `text` and trusts `keys`, and return its path."""
    path.write_text(text + "".join(f'\n[[signers]]\nkey = "{key.public}"\n' for key in keys))
    return path


def store_image(folder, home):
    """Copy the image in `folder` into the store under its own name, and return its digest."""
    store = Store(home)
    with home.scratch() as scratch:
        shutil.copytree(folder, scratch, dirs_exist_ok=True)
        with store.add(scratch) as digest, store.open(digest) as image:
            store.tag(image.config.name, digest)
    return digest


def predicate(signer_folder, bundle=PROVENANCE_BUNDLE):
    """Return the predicate in one of a signer's bundles, without checking the signature."""
    return read_statement(read_bundle((signer_folder / bundle).read_bytes()).payload).predicate


def reason_codes(verdict):
    """Return the set of a verdict's reason codes, which is empty if the image was admitted."""
    return {reason.code for reason in verdict.reasons}
