"""Verifying bundles: real ones from public Sigstore, altered ones, and arbitrary bytes."""

import base64
import json
import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.servers.sigstore import identity_token

from envbuild_attest.evidence.statements import PAYLOAD_TYPE, SBOM_TYPE, read_statement
from envbuild_attest.evidence.trust import trust_root
from envbuild_attest.evidence.verify import BadSignatureError, UntrustedSignerError, verify_bundle
from envbuild_attest.signing.options import SigningOptions, choose_signatory
from envbuild_attest.signing.private_keys import PrivateKey
from envbuild_attest.signing.statements import write_statement
from envbuild_core.digests import digest_bytes, digest_file
from envbuild_core.errors import EvidenceError, InputError, MalformedError, UnsupportedFormatError

BEACON = "sigstore-conformance/extremely-dangerous-public-oidc-beacon"
REAL = {
    "dsse-v3": ("production", "a.txt", BEACON, f"{BEACON}/.github/workflows/extremely-dangerous-oidc-beacon.yml@"),
    "rekor2": ("rekor2", "a.txt", BEACON, f"{BEACON}/.github/workflows/extremely-dangerous-oidc-beacon.yml@"),
    "reusable-workflow-attestation": (
        "production",
        "reusable-workflow-artifact",
        "malancas/attest-demo",
        "github/artifact-attestations-workflows/.github/workflows/attest.yml@",
    ),
}
KEY = PrivateKey.generate()
PAYLOAD = write_statement(digest_bytes(b"an image"), SBOM_TYPE, {"components": [1]})
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(st.characters(), max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=4,
)


def check(bundle, root=Path()):
    raw = bundle if isinstance(bundle, bytes) else json.dumps(bundle).encode()
    return verify_bundle(raw, keys=[KEY.public], trust_root=root)


def real(shared_data, name):
    """Return a real bundle as JSON, and the path of the trust root that verifies it."""
    folder = shared_data / "sigstore"
    return json.loads((folder / f"{name}.sigstore.json").read_text()), folder / f"{REAL[name][0]}.trusted_root.json"


def places(value):
    """Yield `(container, key)` for every position in a JSON value, so that a test can replace what is there."""
    if not isinstance(value, dict | list):
        return
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        yield from places(value[key])


def flipped(text, position=-1, bit=0):
    """Return base64 `text` with one bit of the decoded bytes flipped."""
    data = bytearray(base64.b64decode(text))
    data[position % len(data)] ^= 1 << bit
    return base64.b64encode(data).decode()


@pytest.mark.parametrize("name", REAL)
def test_a_real_bundle_passes_and_names_its_signer(name, shared_data):
    _, artifact, repository, workflow = REAL[name]
    envelope = check(*real(shared_data, name))
    assert envelope.signer.issuer == "https://token.actions.githubusercontent.com"
    assert envelope.signer.identity.startswith(f"https://github.com/{workflow}")
    assert (envelope.signer.repository, envelope.signer.ref) == (repository, "refs/heads/main")
    assert digest_file(shared_data / "sigstore" / artifact) in read_statement(envelope.payload).subjects


def test_a_real_bundle_passes_the_trust_root_that_a_new_host_has(shared_data, home):
    assert check(real(shared_data, "dsse-v3")[0], trust_root(home)).signer.repository == BEACON
    with pytest.raises(UntrustedSignerError, match="trust update"):
        check(real(shared_data, "rekor2")[0], trust_root(home))


@pytest.mark.parametrize("name", REAL)
@pytest.mark.parametrize("field", ["payload", "sig", "rawBytes", "canonicalizedBody", "rootHash"])
def test_a_real_bundle_fails_once_altered(name, field, shared_data):
    bundle, root = real(shared_data, name)
    parent = next(parent for parent, key in places(bundle) if key == field)
    parent[field] = flipped(parent[field])
    with pytest.raises(UntrustedSignerError if field == "rawBytes" else BadSignatureError):
        check(bundle, root)


def test_a_real_bundle_fails_without_its_log_entry_or_with_another_s(shared_data):
    bundle, root = real(shared_data, "dsse-v3")
    for entries in ([], real(shared_data, "reusable-workflow-attestation")[0]["verificationMaterial"]["tlogEntries"]):
        bundle["verificationMaterial"]["tlogEntries"] = entries
        with pytest.raises(BadSignatureError):
            check(bundle, root)


@pytest.mark.parametrize("content", ["", "{}", '{"certificateAuthorities": [{"certChain": {"certificates": [1]}}]}'])
def test_a_broken_trust_root_is_the_user_s_error_and_not_the_image_s(content, shared_data, tmp_path):
    (tmp_path / "root.json").write_text(content)
    with pytest.raises(InputError, match=r"root\.json"):
        check(real(shared_data, "dsse-v3")[0], tmp_path / "root.json")


def test_a_key_s_hint_proves_nothing():
    stranger = json.loads(PrivateKey.generate().bundle(PAYLOAD))
    with pytest.raises(UntrustedSignerError):
        check(stranger)
    stranger["verificationMaterial"]["publicKey"]["hint"] = KEY.public.hint
    with pytest.raises(BadSignatureError):
        check(stranger)
    own = json.loads(KEY.bundle(PAYLOAD))
    own["verificationMaterial"]["publicKey"] = {}
    assert check(own).signer.id == KEY.public.id


def test_the_payload_type_is_signed():
    with pytest.raises(BadSignatureError):
        check(KEY.bundle(PAYLOAD, "text/plain").replace(b"text/plain", PAYLOAD_TYPE.encode()))


def test_a_bundle_that_could_be_read_in_two_ways_is_malformed():
    good = KEY.bundle(PAYLOAD)
    for old, new in (
        (b'"payload":', b'"payload":"e30=","payload":'),
        (b'"signatures":[', b'"signatures":[{"sig":"AA=="},'),
        (b'"publicKey":', b'"certificate":{"rawBytes":"AA=="},"publicKey":'),
        (b'"mediaType":', b'"messageSignature":{},"mediaType":'),
        (b'"payload":"', b'"payload":"!'),
    ):
        with pytest.raises(MalformedError):
            check(good.replace(old, new))


def test_a_newer_bundle_format_is_refused_by_name():
    with pytest.raises(UnsupportedFormatError, match=r"v0\.9"):
        check(KEY.bundle(PAYLOAD).replace(b"v0.3", b"v0.9"))


def assert_refused_or_unchanged(altered, original, root):
    """Return 1 if the altered bundle is refused, or 0 if it verifies and still holds what was signed."""
    try:
        envelope = check(altered, root)
    except EvidenceError:
        return 1
    assert envelope == original
    return 0


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.integers(0, 1000), JSON, st.binary(max_size=4))
def test_any_change_to_a_key_bundle_is_refused_or_leaves_what_was_signed(where, value, splice):
    raw = KEY.bundle(PAYLOAD)
    document = json.loads(raw)
    parent, key = (every := list(places(document)))[where % len(every)]
    parent[key] = value
    at = where % len(raw)
    for altered in (document, raw[:at], raw[:at] + splice + raw[at + 1 :]):
        assert_refused_or_unchanged(altered, check(raw), Path())


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.integers(0, 1000), JSON)
def test_any_statement_is_read_or_malformed(where, value):
    document = json.loads(PAYLOAD)
    parent, key = (every := list(places(document)))[where % len(every)]
    parent[key] = value
    try:
        statement = read_statement(json.dumps(document).encode())
    except MalformedError:
        return
    assert set(statement.subjects) <= {digest_bytes(b"an image")}


def test_any_change_to_a_keyless_bundle_is_refused_or_leaves_what_was_signed(sigstore, home):
    options = SigningOptions(identity_token=identity_token(), trust_config=sigstore.trust_config)
    with choose_signatory(options, home) as signatory:
        (raw,) = signatory.sign([PAYLOAD])
    original, chance, refused = check(raw, sigstore.trust_root), random.Random(6), 0
    for _ in range(600):
        document = json.loads(raw)
        binary = [
            (p, key) for p, key in places(document) if key in ("rawBytes", "signedTimestamp", "canonicalizedBody")
        ]
        if chance.random() < 0.5:
            parent, key = chance.choice(binary)
            parent[key] = flipped(parent[key], chance.randrange(10_000), chance.randrange(8))
        else:
            parent, key = chance.choice(list(places(document)))
            parent[key] = chance.choice(
                [None, 0, -1, 10**30, 1e308, "", "-1", "9" * 30, "\ud800", "AA==", [], [[]], {}]
            )
        refused += assert_refused_or_unchanged(document, original, sigstore.trust_root)
    assert refused > 400
