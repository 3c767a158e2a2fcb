"""One Sigstore bundle: who signed it, and that it says what its file name promises about this very image."""

import json
import os
from dataclasses import asdict
from functools import cache, cached_property
from importlib.util import find_spec

from envbuild_attest.admission.cache import Cache
from envbuild_attest.evidence.statements import PAYLOAD_TYPE, Statement, read_statement
from envbuild_attest.evidence.verify import Envelope, Signer, verify_bundle
from envbuild_attest.policy.model import Policy
from envbuild_core.digests import digest_bytes, digest_file
from envbuild_core.errors import DigestMismatchError, MalformedError


class VerifiedBundle:
    """Making one checks the signature, payload type, predicate type and subject, or raises an `EvidenceError`.

    Whether the policy trusts the signer is not decided here.
    """

    def __init__(self, raw: bytes, predicate_type: str, policy: Policy, cache: Cache) -> None:
        self.digest = digest_bytes(raw)
        self._raw = raw
        self._policy = policy
        keys = sorted(key.id for key in policy.keys)
        inputs = ["verified bundle", self.digest, digest_file(policy.trust_root), *_libraries(), *keys]
        facts = json.loads(cache.get(inputs, self._facts))
        if facts["predicate_type"] != predicate_type:
            raise MalformedError(f"its predicate type is {facts['predicate_type']}, not {predicate_type}")
        if cache.image not in facts["subjects"]:
            signed = ", ".join(facts["subjects"][:3]) or "nothing"
            raise DigestMismatchError(f"it was signed for {signed}, and this manifest is {cache.image}")
        self.signer = Signer(**facts["signer"])

    @cached_property
    def statement(self) -> Statement:
        if self._envelope.payload_type != PAYLOAD_TYPE:
            raise MalformedError(f"its payload type is {self._envelope.payload_type}, not {PAYLOAD_TYPE}")
        return read_statement(self._envelope.payload)

    @cached_property
    def _envelope(self) -> Envelope:
        return verify_bundle(self._raw, keys=self._policy.keys, trust_root=self._policy.trust_root)

    def _facts(self) -> bytes:
        """A failure raises, and so is never cached: it may have a passing cause, such as a wrong clock."""
        facts = {
            "signer": asdict(self._envelope.signer),
            "predicate_type": self.statement.predicate_type,
            "subjects": self.statement.subjects,
        }
        return json.dumps(facts).encode()


@cache
def _libraries() -> tuple[str, ...]:
    """Identifies the installed copies of the libraries that verify, without the cost of importing them."""
    stamps = []
    for name in ("sigstore", "cryptography"):
        if (package := find_spec(name)) and package.origin:
            status = os.stat(package.origin)
            stamps.append(f"{package.origin} {status.st_size} {status.st_mtime_ns} {status.st_ino}")
    return tuple(stamps)
