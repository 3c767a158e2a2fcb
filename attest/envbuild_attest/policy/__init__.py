"""The host's policy: which signers it trusts, and which images and sandboxes it refuses.

Start with `model.py`, which has the types. `loading.py` reads them from the file that docs/policy.md describes.
`purls.py` matches the package URLs that a policy denies or exempts, and `vex/` reads the VEX files that it names. This
package only holds the rules, and `envbuild_attest.admission` applies them.

The policy is loaded before every boot, so loading it must stay cheap. With the usual P-256 keys it imports no
cryptography library.
"""

from envbuild_attest.policy.loading import load_policy
from envbuild_attest.policy.model import Policy

__all__ = ["Policy", "load_policy"]
