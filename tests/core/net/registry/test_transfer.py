"""Pushing to a real registry and pulling from it."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.commands import envbuild, envbuild_json
from support.peers import cosign, offline_environment
from support.samples.images import flip
from support.servers.registry import Reply, serving
from support.signing import make_key, reason_codes, sign_folder, store_image, write_policy

from envbuild._images.registry import pull, push
from envbuild._images.sign import resign
from envbuild._images.verify import verify
from envbuild_attest.evidence.trust import TRUSTED_ROOT, shipped
from envbuild_core.digests import digest_bytes, digest_file
from envbuild_core.errors import DigestMismatchError, InputError
from envbuild_core.home import Home
from envbuild_core.image.attestations import read_attestations
from envbuild_core.image.store import Store

INDEX = "application/vnd.oci.image.index.v1+json"


def test_a_host_with_no_nix_pulls_the_reference_image_and_boots_it(
    repository, workshop, base_image, home, tmp_path, peer
):
    pushed = envbuild_json("push", base_image, f"{repository}:v1", home=workshop.home)
    with offline_environment(tmp_path) as offline:
        command = [peer("crane"), "digest", f"{repository.removeprefix('oci://')}:v1"]
        reported = subprocess.run(command, env=offline, check=True, capture_output=True, text=True).stdout.strip()
    assert reported == pushed["image"] == Store(Home.at(workshop.home)).resolve(base_image).digest

    (tmp_path / "bin").mkdir()
    for program in ("qemu-system-x86_64", "bwrap"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    no_nix = {"PATH": str(tmp_path / "bin")}
    home.policy.write_text(f'[[signers]]\nkey = "{workshop.home}/keys/local.pub"\n')
    assert envbuild("pull", f"{repository}:v1", env=no_nix).stdout.strip() == reported
    assert envbuild("run", "base", "--", "git", "--version", env=no_nix).stdout.startswith("git version")


def test_an_image_arrives_with_every_attestation_file_and_cosign_finds_them(
    image, repository, key, home, tmp_path, peer
):
    pushed = push(image, f"{repository}:v1")
    assert pushed.reference == f"{repository}@{digest_file(image / 'manifest.json')}"
    pulled = pull(f"{repository}:v1")
    assert (pulled.digest, pulled.name) == (pushed.digest, "small")
    assert Store(home).attestations(pulled.digest) == read_attestations(image)
    assert verify("small", deep=True).admitted

    offline = ("--private-infrastructure", "--trusted-root", shipped(TRUSTED_ROOT), "--allow-http-registry")
    for kind in ("slsaprovenance1", "cyclonedx"):
        target = pushed.reference.removeprefix("oci://")
        cosign(peer, "verify-attestation", *offline, "--key", key.public, "--type", kind, target, cwd=tmp_path)


def test_what_is_already_there_is_not_sent_again(new_image, registry, through):
    first, second = new_image(), new_image()
    with serving(registry.forward) as front:
        assert push(first, through(front)).uploaded_bytes > 1_000_000
        pull(through(front))
        front.requests.clear()
        assert push(first, through(front)).uploaded_bytes == 0
        pull(through(front))
        assert [r.path for r in front.requests if r.method in ("POST", "GET") and "/blobs/" in r.path] == []

        push(second, through(front))
        front.requests.clear()
        pull(through(front))
    fetched = {request.path.rpartition("/")[2] for request in front.requests}
    assert digest_file(second / "rootfs.erofs") in fetched
    assert digest_file(second / "vmlinux") not in fetched


def test_a_moved_tag_is_checked_afresh_and_a_digest_needs_no_registry(new_image, registry, through, tmp_path):
    good, bad = new_image(), new_image()
    shutil.rmtree(bad / "attestations")
    sign_folder(bad, make_key(tmp_path))
    with serving(registry.forward) as front:
        pinned = push(good, through(front)).reference
        front.requests.clear()
        assert verify(through(front)).admitted
        asked = [r for r in front.requests if r.path.endswith("/latest") and "Authorization" in r.headers]
        assert len(asked) == 1
        push(bad, through(front))
        assert reason_codes(verify(through(front))) == {"untrusted-signer"}
        front.requests.clear()
        assert verify(pinned).admitted
        assert front.requests == []


def test_two_signers_push_apart_and_a_pull_brings_both(image, repository, key, home, tmp_path):
    second = make_key(tmp_path)
    write_policy(home.policy, key, second, text="threshold = 2\n")
    push(image, repository)
    pull(repository)
    assert reason_codes(verify("small")) == {"too-few-signers"}
    shutil.rmtree(image / "attestations")
    sign_folder(image, second)
    push(image, repository)
    pull(repository)
    assert verify("small").admitted


def test_signing_one_image_again_and_again_piles_nothing_up(image, repository, key, home, tmp_path):
    push(image, repository)
    digest = pull(repository).digest
    own = resign("small", key=make_key(tmp_path).private).signer.id
    for _ in range(3):
        sign_folder(image, key)
        push(image, repository)
        pull(repository)
    held = {attestation.folder: attestation for attestation in Store(home).attestations(digest)}
    assert held.keys() == {key.id, own}
    assert [held[key.id]] == read_attestations(image)


def test_a_registry_cannot_displace_an_attestation_made_here(image, repository, key, home):
    digest = store_image(image, home)
    push("small", repository)
    pull(repository)
    flip(image / "attestations" / key.id / "sbom.sigstore.json")
    push(image, repository)
    pull(repository)
    assert len(Store(home).attestations(digest)) == 2
    assert verify("small").admitted


def test_a_pull_does_not_take_the_name_of_an_image_from_elsewhere(new_image, repository, home, caplog):
    store = Store(home)
    local = store_image(new_image(), home)
    pushed = push(new_image(), repository)
    assert pull(repository).name is None
    assert "--as" in caplog.text
    assert store.resolve("small").digest == local
    assert envbuild_json("pull", repository, "--as", "theirs") == {"image": pushed.digest, "name": "theirs"}

    for _ in range(2):
        newer = push(new_image("other"), repository)
        assert pull(repository).name == "other"
        assert store.resolve("other").digest == newer.digest
    push(new_image("other"), repository + "-fork")
    assert pull(repository + "-fork").name is None


def test_a_registry_with_the_referrers_api_gets_no_extra_tag(image, registry, through, key, home):
    """The test registry lacks the referrers API, so a server in front of it provides that, with one entry a page."""
    entries = []

    def with_api(request):
        if "/referrers/" in request.path:
            path, _, page = request.path.partition("?page=")
            page = int(page or 0)
            more = {"Link": f'<{path}?page={page + 1}>; rel="next"'} if entries[page + 1 :] else {}
            return Reply(200, json.dumps({"manifests": entries[page:][:1]}).encode(), {"Content-Type": INDEX, **more})
        reply = registry.forward(request)
        if reply.status == 201 and b'"subject"' in request.body and "/manifests/" in request.path:
            manifest = json.loads(request.body)
            listed = {name: manifest[name] for name in ("mediaType", "artifactType", "annotations")}
            entries.insert(0, listed | {"digest": digest_bytes(request.body), "size": len(request.body)})
            reply.headers["OCI-Subject"] = manifest["subject"]["digest"]
        return reply

    with serving(with_api) as front:
        push(image, through(front))
        sign_folder(image, key)
        push(image, through(front))
        digest = pull(through(front)).digest
    assert len(entries) == 6
    assert [r.path for r in front.requests if r.method == "PUT" and "sha256-" in r.path] == []
    assert Store(home).attestations(digest) == read_attestations(image)


def test_pull_mends_a_damaged_copy_and_push_refuses_one(image, repository, home):
    push(image, repository)
    flip(Store(home).folder(pull(repository).digest) / "rootfs.erofs")
    with pytest.raises(DigestMismatchError):
        push("small", repository + "-copy")
    pull(repository)
    assert verify("small").admitted


def test_a_wrong_tag_or_digest_is_explained(image, repository):
    with pytest.raises(InputError, match=r":v2 does not exist"):
        pull(f"{repository}:v2")
    with pytest.raises(InputError, match="name a tag instead"):
        push(image, f"{repository}@{digest_bytes(b'')}")


def test_many_pulls_at_once_agree(image, repository, home):
    push(image, repository)
    with ThreadPoolExecutor(6) as pool:
        (pulled,) = set(pool.map(lambda _: pull(repository), range(6)))
    assert Store(home).attestations(pulled.digest) == read_attestations(image)
