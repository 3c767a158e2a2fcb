"""Reading the public keys that a policy names."""

import subprocess
import sys

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from envbuild_attest.evidence.keys import PublicKey, load_public_key
from envbuild_attest.signing.private_keys import PrivateKey, write_key_pair
from envbuild_core.errors import InputError


def test_a_key_with_a_compressed_point_is_not_a_second_signer(key, tmp_path):
    point = key.secret.secret.public_key().public_bytes(
        serialization.Encoding.X962, serialization.PublicFormat.CompressedPoint
    )
    der = bytes.fromhex("3039301306072a8648ce3d020106082a8648ce3d030107032200") + point
    (tmp_path / "again.pub").write_bytes(PublicKey(der).pem)
    assert load_public_key(tmp_path / "again.pub").id == key.id


def test_a_wrong_public_key_is_explained(key, tmp_path):
    for problem, content in {
        "is a private key": key.private.read_bytes(),
        "holds 2 public keys": key.public.read_bytes() * 2,
        "not a public key": key.public.read_bytes()[:60] + b"\n-----END PUBLIC KEY-----\n",
        "it must be PEM": PublicKey.of(rsa.generate_private_key(65537, 1024).public_key()).pem,
    }.items():
        (tmp_path / "k.pub").write_bytes(content)
        with pytest.raises(InputError, match=problem):
            load_public_key(tmp_path / "k.pub")
    with pytest.raises(InputError, match="already exists"):
        write_key_pair(PrivateKey.generate(), key.private, key.public)


def test_reading_a_policy_s_key_imports_no_cryptography(key):
    code = (
        "import sys, pathlib, envbuild_attest.evidence.verify, envbuild_attest.evidence.trust;"
        "from envbuild_attest.evidence.keys import load_public_key; load_public_key(pathlib.Path(sys.argv[1]));"
        "sys.exit(bool({'cryptography', 'sigstore', 'requests'} & sys.modules.keys()))"
    )
    subprocess.run([sys.executable, "-c", code, key.public], check=True)
