"""A private Sigstore on loopback: Fulcio, Rekor and a timestamp authority from the Sigstore project's own mock."""

import json
import os
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import jwt

from support.commands import ROOT

MODULES = ROOT / ".peers/sigstore-mock/node_modules"
ISSUER = "https://issuer.example.com"
REPOSITORY = "example/envs"
REF = "refs/heads/main"
IDENTITY = f"https://ci.example.com/{REPOSITORY}/images.yml@{REF}"


@dataclass(frozen=True)
class Sigstore:
    """The files that point a signer (`trust_config`) and a verifier (`trust_root`) at a private Sigstore."""

    trust_config: Path
    trust_root: Path

    def policy(self, path, *, text="", **claims):
        """Write a policy that trusts the identity of `identity_token()`, and return its path.

        `claims` replace that identity's claims, and an empty one is left out. `text` goes at the top of the file.
        """
        claims = {"issuer": ISSUER, "repository": REPOSITORY, "ref": REF, "identity": IDENTITY, **claims}
        entry = "".join(f'{name} = "{value}"\n' for name, value in claims.items() if value)
        path.write_text(f'{text}\ntrust_root = "{self.trust_root}"\n[[signers]]\n{entry}')
        return path


def identity_token(**claims):
    """Return an OpenID Connect token like a CI system's. The mock accepts any token, and certifies its `identity`."""
    now = int(time.time())
    standard = {"iss": ISSUER, "aud": "sigstore", "sub": "a-job", "iat": now - 5, "exp": now + 3600}
    return jwt.encode({**standard, "identity": IDENTITY, "repository": REPOSITORY, "ref": REF, **claims}, "k" * 32)


@contextmanager
def running_sigstore(folder, peer):
    """Run the mock services, write their trust files into `folder`, and yield a `Sigstore`."""
    node = peer("node")
    if not (MODULES.parent / "installed").exists():
        peer("@sigstore/mock")  # No such program exists, so this skips or fails the test as for any missing tool.
    with subprocess.Popen(
        [node, Path(__file__).with_name("sigstore_mock") / "server.cjs"],
        env={**os.environ, "NODE_PATH": str(MODULES)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as server:
        config = json.loads(server.stdout.readline())
        sigstore = Sigstore(folder / "trust_config.json", folder / "trusted_root.json")
        sigstore.trust_config.write_text(json.dumps(config))
        sigstore.trust_root.write_text(json.dumps(config["trustedRoot"]))
        yield sigstore
