"""Private keys in every form that users have them, and bundles that envbuild and cosign exchange."""

import base64
import json
import os
import pty
import subprocess

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
from support.commands import ENVBUILD, envbuild, envbuild_json
from support.peers import cosign
from support.signing import Key, scanned_sbom, sign_folder, write_policy

from envbuild._images.verify import verify
from envbuild_attest.evidence.keys import load_public_key
from envbuild_attest.evidence.trust import TRUSTED_ROOT, shipped
from envbuild_attest.signing.private_keys import PrivateKey, load_private_key
from envbuild_core.errors import InputError
from envbuild_core.image.folder import Image

KINDS = {
    "P-256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "P-384": lambda: ec.generate_private_key(ec.SECP384R1()),
    "P-521": lambda: ec.generate_private_key(ec.SECP521R1()),
    "Ed25519": ed25519.Ed25519PrivateKey.generate,
    "RSA": lambda: rsa.generate_private_key(65537, 2048),
}
OFFLINE = ("--private-infrastructure", "--trusted-root", shipped(TRUSTED_ROOT))


def pem(secret, form=serialization.PrivateFormat.PKCS8, password=None):
    encryption = serialization.BestAvailableEncryption(password) if password else serialization.NoEncryption()
    return secret.private_bytes(serialization.Encoding.PEM, form, encryption)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_key_signs_what_envbuild_cosign_and_in_toto_accept(kind, image, tmp_path, peer):
    (tmp_path / "k.key").write_bytes(pem(KINDS[kind]()))
    secret = load_private_key(str(tmp_path / "k.key"))
    (tmp_path / "k.pub").write_bytes(secret.public.pem)
    key = Key(tmp_path / "k.key", tmp_path / "k.pub", secret)
    folder = sign_folder(image, key)

    assert verify(image, policy=write_policy(tmp_path / "policy.toml", key), deep=True).admitted
    bundle = folder / "sbom.sigstore.json"
    digest = {"P-384": "sha384", "P-521": "sha512"}.get(kind, "sha256")
    options = ("--key", key.public, "--signature-digest-algorithm", digest, "--type", "cyclonedx", "--bundle", bundle)
    cosign(peer, "verify-blob-attestation", *OFFLINE, *options, image / "manifest.json", cwd=tmp_path)


def test_cosign_verifies_both_bundles_against_the_manifest_and_no_other_file(image, key, tmp_path, peer):
    folder = sign_folder(image, key)
    for name, kind in (("provenance", "slsaprovenance1"), ("sbom", "cyclonedx")):
        options = (*OFFLINE, "--key", key.public, "--type", kind, "--bundle", folder / f"{name}.sigstore.json")
        cosign(peer, "verify-blob-attestation", *options, image / "manifest.json", cwd=tmp_path)
    cosign(peer, "verify-blob-attestation", *options, image / "config.json", cwd=tmp_path, succeeds=False)


def test_an_image_that_cosign_attested_with_its_own_key_is_admitted(image, tmp_path, peer, monkeypatch):
    password = {"COSIGN_PASSWORD": "pässword"}
    cosign(peer, "generate-key-pair", cwd=tmp_path, env=password)
    with Image(image) as opened:
        (tmp_path / "sbom").write_text(json.dumps(scanned_sbom(opened)))
    (tmp_path / "provenance").write_text('{"buildDefinition": {"buildType": "urn:example"}, "runDetails": {}}')
    (tmp_path / "services").write_text('{"mediaType": "application/vnd.dev.sigstore.signingconfig.v0.2+json"}')
    (tmp_path / "root").write_text('{"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"}')
    folder = image / "attestations/by-cosign"
    folder.mkdir(parents=True)
    for name, kind in (("provenance", "slsaprovenance1"), ("sbom", "cyclonedx")):
        what = ("--predicate", name, "--type", kind, "--bundle", folder / f"{name}.sigstore.json")
        how = ("--yes", "--key", "cosign.key", "--signing-config", "services", "--trusted-root", "root")
        cosign(peer, "attest-blob", *what, *how, image / "manifest.json", cwd=tmp_path, env=password)
    policy = tmp_path / "policy.toml"
    policy.write_text('[[signers]]\nkey = "cosign.pub"\n')

    verdict = verify(image, policy=policy, deep=True)
    assert verdict.admitted, verdict.reasons
    monkeypatch.setenv("COSIGN_PASSWORD", "pässword")
    assert load_private_key(str(tmp_path / "cosign.key")).public.id == verdict.signers[0].signer.id


def test_cosign_opens_a_key_that_keygen_encrypted(tmp_path, peer):
    envbuild("keygen", "team", "--encrypt", cwd=tmp_path, env={"ENVBUILD_KEY_PASSWORD": "open sesame"})
    result = cosign(peer, "public-key", "--key", "team.key", cwd=tmp_path, env={"COSIGN_PASSWORD": "open sesame"})
    assert result.stdout == (tmp_path / "team.pub").read_text()


def test_keygen_keeps_the_secret_private_and_never_replaces_a_key(tmp_path):
    made = envbuild_json("keygen", "keys/team é", cwd=tmp_path)
    private = tmp_path / made["private"]
    assert private.stat().st_mode & 0o077 == 0
    assert load_private_key(str(private)).public.id == load_public_key(tmp_path / made["public"]).id == made["signer"]
    before = private.read_bytes()
    assert "already exists" in envbuild("keygen", "keys/team é", cwd=tmp_path, status=2).stderr
    assert private.read_bytes() == before
    assert "needs a password" in envbuild("keygen", "other", "--encrypt", cwd=tmp_path, status=2).stderr
    assert "names no file" in envbuild("keygen", "keys/", cwd=tmp_path, status=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["keys"]


def test_a_terminal_is_asked_for_the_password(tmp_path):
    ours, theirs = pty.openpty()
    command = [ENVBUILD, "keygen", "--encrypt"]
    with subprocess.Popen(command, cwd=tmp_path, stdin=theirs, stderr=theirs, start_new_session=True) as process:
        os.close(theirs)
        for prompt in (b"Password: ", b"Once more: "):
            seen = b""
            while prompt not in seen:
                seen += os.read(ours, 100)
            os.write(ours, b"typed\n")
    os.close(ours)
    assert process.returncode == 0
    assert load_private_key(str(tmp_path / "envbuild.key"), lambda prompt: "typed")


@pytest.mark.parametrize(
    "form", ["cosign", serialization.PrivateFormat.PKCS8, serialization.PrivateFormat.TraditionalOpenSSL]
)
def test_an_encrypted_key_needs_its_password(form, tmp_path, monkeypatch):
    key = PrivateKey.generate()
    file = tmp_path / "k.key"
    file.write_bytes(key.pem("right") if form == "cosign" else pem(key.secret, form, b"right"))
    with pytest.raises(InputError, match=r"is encrypted.*ENVBUILD_KEY_PASSWORD"):
        load_private_key(str(file))
    monkeypatch.setenv("ENVBUILD_KEY_PASSWORD", "wrong")
    with pytest.raises(InputError, match="does not open with this password"):
        load_private_key(str(file))
    monkeypatch.setenv("ENVBUILD_KEY_PASSWORD", "right")
    assert load_private_key(str(file)).public == key.public


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_keys_saved_on_windows_are_the_same_keys(encoding, key):
    for path in (key.private, key.public):
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert load_private_key(str(key.private)).public.id == load_public_key(key.public).id == key.id


@pytest.mark.parametrize("line_end", ["\n", "\\n"])
def test_a_key_comes_from_the_environment(line_end, key, monkeypatch):
    monkeypatch.setenv("RELEASE_KEY", key.private.read_text().replace("\n", line_end))
    assert load_private_key("env://RELEASE_KEY").public.id == key.id


def test_a_wrong_key_is_explained_and_never_printed(key, tmp_path):
    text = key.private.read_text()
    costly = {"kdf": {"name": "scrypt", "params": {"N": 2**30, "r": 8, "p": 1}, "salt": ""}, "ciphertext": ""}
    costly = base64.b64encode(json.dumps(costly | {"cipher": {"name": "nacl/secretbox", "nonce": ""}}).encode())
    files = {
        "is a public key": key.public.read_bytes(),
        "not a PEM private key": b"hello",
        "is damaged": text[:90].encode(),
        "damaged": b"-----BEGIN ENCRYPTED SIGSTORE PRIVATE KEY-----\n%s\n-----END" % costly,
        "does not sign with": pem(ed448.Ed448PrivateKey.generate()),
        "2048 bits": pem(rsa.generate_private_key(65537, 1024)),
    }
    sources = {"in place of its name": text, "empty or not set": "env://UNSET", "cannot read": str(tmp_path / "none")}
    for number, (problem, content) in enumerate(files.items()):
        (tmp_path / str(number)).write_bytes(content)
        sources[problem] = str(tmp_path / str(number))
    for problem, source in sources.items():
        with pytest.raises(InputError, match=problem) as caught:
            load_private_key(source)
        assert text.splitlines()[1] not in str(caught.value)
