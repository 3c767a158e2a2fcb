"""Pushing to a real registry and pulling from it."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.commands import envbuild, envbuild_json
from support.faults import FAULTS, run_with_fault
from support.peers import cosign, offline_environment
from support.samples.images import flip
from support.servers.registry import Reply, serving, sign_in
from support.signing import make_key, reason_codes, sign_folder, store_image, write_policy

from envbuild._images.registry import pull, push
from envbuild._images.sign import resign
from envbuild._images.verify import verify
from envbuild_attest.evidence.trust import TRUSTED_ROOT, shipped
from envbuild_core.digests import digest_bytes, digest_file
from envbuild_core.errors import DigestMismatchError, InputError, MalformedError, NetworkError
from envbuild_core.home import Home
from envbuild_core.image.attestations import read_attestations
from envbuild_core.image.store import Store
from envbuild_core.net.registry.reference import RegistryReference

INDEX = "application/vnd.oci.image.index.v1+json"


@pytest.fixture
def through(registry, repository, docker_config):
    """Gives the repository's address by way of a server in front of the registry."""

    def address(front):
        sign_in(docker_config, front.address)
        return repository.replace(registry.address, front.address)

    return address


def assert_nothing_kept(home):
    store = Store(home)
    assert (store.digests(), store.tags(), list(home.temporary.glob("*"))) == ([], [], [])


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


@pytest.mark.parametrize("name", ["rootfs.erofs", "config.json", "attestations/*/sbom.sigstore.json"])
def test_a_corrupted_blob_leaves_nothing_behind(name, image, repository, registry, home):
    push(image, repository)
    flip(registry.blob(digest_file(next(image.glob(name)))))
    with pytest.raises(DigestMismatchError, match=name.rpartition("/")[2]):
        pull(repository)
    assert_nothing_kept(home)


@pytest.mark.parametrize("ranges", [True, False])
def test_a_transfer_cut_short_goes_on_or_leaves_nothing_behind(ranges, image, registry, through, home):
    root, cuts = digest_file(image / "rootfs.erofs"), 100

    def cutting(request):
        nonlocal cuts
        if not ranges:
            del request.headers["Range"]
        reply = registry.forward(request)
        if request.method == "GET" and request.path.endswith(root) and (cuts := cuts - 1) >= 0:
            reply.cut_at = min(300_000, len(reply.body) // 2)
        return reply

    with serving(cutting) as front:
        push(image, through(front))
        assert "cut short" in envbuild("pull", through(front), status=1).stderr
        assert_nothing_kept(home)
        cuts = 2
        front.requests.clear()
        pull(through(front))
    assert verify("small").admitted
    assert any("Range" in request.headers for request in front.requests) == ranges


def test_a_registry_that_sends_other_bytes_than_were_asked_for_is_caught(new_image, registry, through, home):
    image, other = new_image(), new_image()
    manifest, root = digest_file(image / "manifest.json"), digest_file(image / "rootfs.erofs")
    forged = {}

    def forging(request):
        body = forged.get(request.path.rpartition("/")[2])
        return registry.forward(request) if body is None else Reply(200, body)

    with serving(forging) as front:
        pinned = push(image, through(front)).reference
        for name, body, error in (
            (manifest, (other / "manifest.json").read_bytes(), DigestMismatchError),
            (manifest, b" " * 2_000_000, MalformedError),
            (root, (image / "rootfs.erofs").read_bytes() + b"more", DigestMismatchError),
            (manifest.replace(":", "-"), b"[]", MalformedError),
        ):
            forged = {name: body}
            with pytest.raises(error):
                pull(pinned)
            assert_nothing_kept(home)
        forged = {"latest": b'{"schemaVersion": 2, "config": {}, "layers": []}'}
        with pytest.raises(MalformedError, match="does not describe an envbuild image"):
            pull(through(front))


def test_a_referrer_with_a_path_for_a_name_is_passed_over(image, registry, through, home, caplog):
    def renaming(request):
        reply = registry.forward(request)
        if request.method == "GET" and "/manifests/sha256-" in request.path and reply.status == 200:
            index = json.loads(reply.body)
            real = index["manifests"][-1]
            index["manifests"] += [real | {"annotations": {"dev.envbuild.signer": "../../up"}}, 7, {"annotations": 1}]
            return Reply(200, json.dumps(index).encode())
        return reply

    with serving(registry.forward) as front:
        push(image, through(front))
    with serving(renaming) as front:
        pull(through(front))
    assert "passed over an attestation" in caplog.text
    assert list(home.data.rglob("up")) == []
    assert verify("small").admitted


def test_a_busy_registry_is_tried_again(image, registry, through):
    seen = set()

    def busy_at_first(request):
        kind = (request.method, request.path.split("/")[4], "Authorization" in request.headers)
        if kind in seen:
            return registry.forward(request)
        seen.add(kind)
        return Reply(429 if len(seen) % 2 else 503, headers={"Retry-After": "0"})

    with serving(busy_at_first) as front:
        push(image, through(front))
        pull(through(front))
    assert verify("small").admitted
    assert ("PUT", "blobs", True) in seen


def test_a_push_that_fails_leaves_the_tag_where_it_was(new_image, registry, repository, through):
    old = push(new_image(), repository)

    def no_attestations(request):
        return Reply(400) if b'"subject"' in request.body else registry.forward(request)

    with serving(no_attestations) as front, pytest.raises(NetworkError, match="answered 400"):
        push(new_image(), through(front))
    assert pull(repository).digest == old.digest


def test_a_registry_with_the_referrers_api_gets_no_extra_tag(image, registry, through, key, home):
    """The registry at hand predates the API, so the server in front of it keeps the list, one entry a page."""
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


def test_a_push_that_loses_the_race_for_the_fallback_tag_writes_it_again(image, registry, through):
    lost = []

    def losing(request):
        if request.method == "PUT" and "/manifests/sha256-" in request.path and not lost:
            lost.append(request)
            return Reply(201)
        return registry.forward(request)

    with serving(losing) as front:
        push(image, through(front))
        assert verify(through(front)).admitted
    assert lost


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


@pytest.mark.parametrize("change", ["image", "attestation"])
def test_a_fault_at_any_point_of_pull_leaves_the_old_image_or_the_new(
    change, new_image, repository, key, home, tmp_path, monkeypatch
):
    image = new_image()
    push(image, repository)
    old = pull(repository).digest
    assert verify("small").admitted
    image = new_image() if change == "image" else sign_folder(image, key).parent.parent
    new = push(image, repository).digest
    point = 0
    while True:
        monkeypatch.setenv("ENVBUILD_HOME", str(shutil.copytree(home.data, tmp_path / str(point), copy_function=link)))
        if not run_with_fault(lambda: pull(repository), FAULTS[point % 2 and 1 + point // 2 % 2], point):
            break
        verdict = verify("small")
        assert (verdict.admitted, verdict.image in (old, new)) == (True, True), point
        assert pull(repository).digest == new
        assert Store(Home.current()).attestations(new) == read_attestations(image), point
        point += 1
    assert point >= 20


def link(source, target):
    return os.link(source, target) if source.endswith(".erofs") else shutil.copy(source, target)


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("oci://Registry.Example.com/a/b", ("registry.example.com", "a/b", "latest", None)),
        ("oci://localhost:5000/a__b-c.d:V_1.0", ("localhost:5000", "a__b-c.d", "V_1.0", None)),
        (f"oci://[::1]:5000/a@sha256:{'0' * 64}", ("[::1]:5000", "a", None, f"sha256:{'0' * 64}")),
        (f"oci://[::1]/a:t@sha256:{'0' * 64}", ("[::1]", "a", "t", f"sha256:{'0' * 64}")),
        ("oci://index.docker.io/a:t", ("docker.io", "library/a", "t", None)),
    ],
)
def test_a_reference_is_read_as_docker_reads_it(text, parts):
    assert RegistryReference.parse(text) == RegistryReference(*parts)


@pytest.mark.parametrize(
    "text",
    [
        "r/a",
        "oci://r",
        "oci://r/A",
        "oci://r/a/../b",
        "oci://r/a:t?x",
        "oci://r:0/a",
        "oci://r/a@sha256:0",
        "oci://[:]/a",
    ],
)
def test_a_wrong_reference_is_explained(text):
    with pytest.raises(InputError, match="not a registry reference"):
        RegistryReference.parse(text)


@pytest.mark.parametrize("text", ["oci://me:hunter2@r/a", "oci://me:hunter2/x@r/a"])
def test_a_password_in_a_reference_is_refused_and_not_repeated(text):
    with pytest.raises(InputError, match="docker login") as caught:
        RegistryReference.parse(text)
    assert "hunter2" not in str(caught.value)
