"""The host's policy: which signers it trusts, and which images and sandboxes it refuses.

Start with `model.py`, which has the types and `load_policy`. `purls.py` matches the package URLs that a policy
denies. This package only reads the rules; `envbuild_attest.admission` applies them. docs/policy.md describes the file.

The policy is loaded before every boot, so loading it must stay cheap. With the usual P-256 keys it imports no
cryptography library.
"""

from envbuild_attest.policy.model import Policy, load_policy

__all__ = ["Policy", "load_policy"]
