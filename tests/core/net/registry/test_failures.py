"""Pushing and pulling when the registry is damaged, busy or dishonest, or when envbuild is interrupted."""

import json
import os
import shutil

import pytest
from support.commands import envbuild
from support.faults import FAULTS, run_with_fault
from support.samples.images import flip
from support.servers.registry import Reply, serving
from support.signing import sign_folder

from envbuild._images.registry import pull, push
from envbuild._images.verify import verify
from envbuild_core.digests import digest_file
from envbuild_core.errors import DigestMismatchError, MalformedError, NetworkError
from envbuild_core.home import Home
from envbuild_core.image.attestations import read_attestations
from envbuild_core.image.store import Store


def assert_nothing_kept(home):
    store = Store(home)
    assert (store.digests(), store.tags(), list(home.temporary.glob("*"))) == ([], [], [])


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
    """Copy a file of a home, but hard-link a root file system, which is large and is never changed in place."""
    return os.link(source, target) if source.endswith(".erofs") else shutil.copy(source, target)
