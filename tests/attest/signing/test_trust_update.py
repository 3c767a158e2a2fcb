"""Updating the trust root from a TUF repository on loopback."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from securesystemslib.signer import CryptoSigner
from support.commands import envbuild, envbuild_json
from support.servers.registry import Reply, serving
from support.servers.sigstore import IDENTITY, ISSUER, REPOSITORY, identity_token
from tuf.api.metadata import Metadata, MetaFile, Root, Snapshot, TargetFile, Targets, Timestamp

from envbuild._images.verify import verify
from envbuild_attest.evidence.trust import trust_root
from envbuild_attest.signing.trust_update import repository, update_trust_root
from envbuild_core.errors import EnvbuildError, InputError


class FakeTufRepository:
    """A TUF repository in memory, in which one key holds every role. `answer` serves it."""

    def __init__(self):
        self.signer, self.version, self.files = CryptoSigner.generate_ecdsa(), 0, {}
        root = Root(expires=datetime.now(UTC) + timedelta(days=1), consistent_snapshot=False)
        for role in ("root", "targets", "snapshot", "timestamp"):
            root.add_key(self.signer.public_key, role)
        self.root = self._signed(root)

    def publish(self, targets):
        self.version += 1
        common = {"version": self.version, "expires": datetime.now(UTC) + timedelta(days=1)}
        listed = {name: TargetFile.from_data(name, data) for name, data in targets.items()}
        self.files = {
            "/targets.json": self._signed(Targets(targets=listed, **common)),
            "/snapshot.json": self._signed(Snapshot(meta={"targets.json": MetaFile(self.version)}, **common)),
            "/timestamp.json": self._signed(Timestamp(snapshot_meta=MetaFile(self.version), **common)),
            **{f"/targets/{name}": data for name, data in targets.items()},
        }

    def answer(self, request):
        return Reply(200, self.files[request.path]) if request.path in self.files else Reply(404)

    def _signed(self, content):
        metadata = Metadata(content)
        metadata.sign(self.signer)
        return metadata.to_bytes()


def test_trust_update_pins_a_root_and_ci_then_signs_with_no_flag(sign_small, sigstore, home, tmp_path, monkeypatch):
    config = json.loads(sigstore.trust_config.read_text())
    tuf = FakeTufRepository()
    signing = json.dumps(config["signingConfig"]).encode()
    tuf.publish({"trusted_root.json": sigstore.trust_root.read_bytes(), "signing_config.v0.2.json": signing})
    (tmp_path / "root.json").write_bytes(tuf.root)
    home.policy.write_text(f'[[signers]]\nissuer = "{ISSUER}"\nrepository = "{REPOSITORY}"\n')
    with serving(tuf.answer) as server:
        pinned = envbuild_json("trust", "update", "--url", server.url, "--root", tmp_path / "root.json")
        assert pinned["changed"]
        assert repository(home).url == server.url
        monkeypatch.setenv("SIGSTORE_ID_TOKEN", identity_token())
        assert sign_small().signer.identity == IDENTITY
        assert not update_trust_root(home, repository(home))
    assert envbuild("trust", "show").stdout == pinned["path"] + "\n"
    assert verify("small").admitted


def test_trust_update_keeps_the_old_root_unless_the_new_one_verifies(sigstore, home, tmp_path):
    tuf, good = FakeTufRepository(), sigstore.trust_root.read_bytes()
    (tmp_path / "root.json").write_bytes(tuf.root)

    def refused(problem):
        with pytest.raises(EnvbuildError, match=problem):
            update_trust_root(home, source)
        assert trust_root(home).read_bytes() == good

    with serving(tuf.answer) as server:
        with pytest.raises(InputError, match="--root"):
            repository(home, server.url)
        source = repository(home, server.url, tmp_path / "root.json")
        tuf.publish({"trusted_root.json": good + b" "})
        older = tuf.files
        tuf.publish({"trusted_root.json": good})
        assert update_trust_root(home, source)

        tuf.files["/targets/trusted_root.json"] = good.replace(b"sigstore.mock", b"sigstore.evil")
        refused("does not verify")
        tuf.files = older
        refused("does not verify")
        tuf.publish({"trusted_root.json": b"{}"})
        refused("cannot be used")
        tuf.signer = CryptoSigner.generate_ecdsa()
        tuf.publish({"trusted_root.json": good + b"\n"})
        refused("does not verify")
        tuf.files = {}
        refused("cannot reach")
