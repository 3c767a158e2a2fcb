"""Whatever single change is made to an export, admission refuses it or what was signed is unchanged."""

import random
import shutil

import pytest

from envbuild import verify
from envbuild_core.image.folder import IMAGE_FILES
from envbuild_core.image.manifest import MANIFEST


def change(rng, data):
    at = rng.randrange(len(data))
    return rng.choice(
        [
            data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :],
            data[:at] + bytes([(data[at] + rng.randrange(1, 256)) % 256]) + data[at + 1 :],
            data[:at] + rng.choice([b" ", b"\n", b"=", b"0", b'"', b"\0"]) + data[at:],
            data[:at] + data[at + 1 :],
            data[:at],
            data + rng.choice([b" ", b"\0", data]),
            None,
        ]
    )


def signed_content(verdict):
    statements = [(each.signer, each.provenance.statement, each.sbom.statement) for each in verdict.signers]
    return verdict.image, verdict.config, verdict.inventory, statements


@pytest.mark.slow
def test_a_thousand_single_changes(host):
    image = host.signed()
    original = signed_content(verify(image))
    bundles = sorted(image.glob("attestations/*/*.json"))
    paths = sorted(path for path in image.rglob("*") if path.is_file()) + bundles * 4
    rng, refused = random.Random(1), 0
    for _ in range(1000):
        path = rng.choice(paths)
        before = after = path.read_bytes()
        while after == before or (after is None and path.name == MANIFEST):  # without it, a folder is no image at all
            after = change(rng, before or b"\0")
        path.unlink() if after is None else path.write_bytes(after)
        verdict = verify(image, deep="in-toto" in path.parts)
        assert "internal-error" not in [reason.code for reason in verdict.reasons], verdict.reasons
        if verdict.admitted:
            assert path.name not in IMAGE_FILES
            assert "in-toto" not in path.parts
            assert signed_content(verdict) == original
        refused += not verdict.admitted
        path.write_bytes(before)
    assert refused > 800
    shutil.rmtree(host.home.cache)
    assert signed_content(verify(image)) == original
