"""Fuzz the verification of Sigstore bundles. A changed bundle must be refused, or still hold what was signed.

`./dev fuzz` runs it. To run it alone: python tests/fuzz/bundles.py -max_total_time=180 [TRUST_ROOT KEYLESS_BUNDLE]
"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

sys.path[0] = str(Path(__file__).parents[1])

with atheris.instrument_imports(include=["envbuild_attest", "envbuild_core"]):
    from envbuild_attest.evidence.statements import PAYLOAD_TYPE, read_statement
    from envbuild_attest.evidence.verify import verify_bundle
    from envbuild_attest.signing.private_keys import PrivateKey
    from envbuild_core.errors import EnvbuildError

STATEMENT = b"""{"_type": "https://in-toto.io/Statement/v1", "subject": [{"digest": {"sha256": "00"}}],
    "predicateType": "https://cyclonedx.org/bom", "predicate": {}}"""
KEY = PrivateKey.generate()
ROOT, *KEYLESS = [Path(word) for word in sys.argv[1:] if not word.startswith("-")] or [Path()]
SEEDS = [KEY.bundle(STATEMENT, PAYLOAD_TYPE), *(path.read_bytes() for path in KEYLESS)]
SIGNED = [verify_bundle(seed, keys=[KEY.public], trust_root=ROOT) for seed in SEEDS]


def check(data):
    with suppress(EnvbuildError):
        read_statement(data)
    with suppress(EnvbuildError):
        assert verify_bundle(data, keys=[KEY.public], trust_root=ROOT) in SIGNED


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate([*SEEDS, STATEMENT]):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([sys.argv[0], *(word for word in sys.argv[1:] if word.startswith("-")), corpus], check)
        atheris.Fuzz()
