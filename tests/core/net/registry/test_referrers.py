"""Signatures in registries that list referrers badly, and in a copy that another tool made."""

import json
import subprocess

import pytest
from support.peers import offline_environment
from support.servers.registry import Reply, running_registry, serving, sign_in
from support.signing import sign_folder

from envbuild._images.registry import pull, push
from envbuild._images.verify import verify
from envbuild_core.digests import digest_bytes
from envbuild_core.errors import InputError, NetworkError
from envbuild_core.image.attestations import read_attestations
from envbuild_core.image.store import Store

INDEX = "application/vnd.oci.image.index.v1+json"


class Claiming:
    """A front that answers `OCI-Subject`. Its API lists each referrer as `describe` does, or is absent without that."""

    def __init__(self, registry, describe):
        self.registry, self.describe, self.entries = registry, describe, []

    def __call__(self, request):
        if "/referrers/" in request.path and self.describe:
            listed = list(filter(None, map(self.describe, self.entries)))
            return Reply(200, json.dumps({"manifests": listed}).encode(), {"Content-Type": INDEX})
        reply = self.registry.forward(request)
        if reply.status == 201 and b'"subject"' in request.body and "/manifests/" in request.path:
            manifest = json.loads(request.body)
            listed = {name: manifest[name] for name in ("mediaType", "artifactType", "annotations")}
            self.entries.append(listed | {"digest": digest_bytes(request.body), "size": len(request.body)})
            reply.headers["OCI-Subject"] = manifest["subject"]["digest"]
        return reply


def without_annotations(entry):
    return {name: entry[name] for name in ("mediaType", "digest", "size")}


@pytest.mark.parametrize("describe", [None, lambda entry: None, without_annotations], ids=["no API", "empty", "bare"])
def test_signatures_survive_a_registry_that_only_claims_to_list_them(describe, image, registry, through, key, home):
    with serving(Claiming(registry, describe)) as front:
        push(image, through(front))
        sign_folder(image, key)
        push(image, through(front))
        digest = pull(through(front)).digest
    assert Store(home).attestations(digest) == read_attestations(image)


def test_a_pull_finds_signatures_that_are_listed_only_without_annotations(image, registry, through):
    """That is how an earlier release, or another tool, leaves them in such a registry."""
    claiming = Claiming(registry, lambda entry: entry)
    with serving(claiming) as front:
        push(image, through(front))
        claiming.describe = without_annotations
        assert verify(through(front)).admitted
    assert [r.path for r in front.requests if r.method == "PUT" and "sha256-" in r.path] == []


def test_push_fails_and_moves_no_tag_when_the_registry_drops_the_signatures(image, registry, through):
    def dropping(request):
        return Reply(201) if b'"subject"' in request.body else registry.forward(request)

    def with_an_api_that_lists_them(request):
        if request.method == "GET" and any(entry["digest"] in request.path for entry in claiming.entries):
            return Reply(404)
        return claiming(request)

    claiming = Claiming(registry, lambda entry: entry)
    for answer, problem in ((dropping, "a pull would not get|400"), (with_an_api_that_lists_them, "a pull would not")):
        with serving(answer) as front:
            with pytest.raises(NetworkError, match=problem):
                push(image, through(front))
            with pytest.raises(InputError, match="does not exist"):
                pull(through(front))


def test_push_says_when_an_older_signature_is_dated_later(image, registry, through, key):
    claiming = Claiming(registry, lambda entry: entry)
    with serving(claiming) as front:
        push(image, through(front))
        claiming.entries[-1]["annotations"]["org.opencontainers.image.created"] = "9999"
        sign_folder(image, key)
        with pytest.raises(NetworkError, match="check the clocks"):
            push(image, through(front))


def test_push_replaces_signatures_that_a_clean_up_deleted(image, registry, through):
    deleted = set()

    def cleaned(request):
        return Reply(404) if request.path.rpartition("/")[2] in deleted else registry.forward(request)

    with serving(cleaned) as front:
        push(image, through(front))
        deleted.update(digest_bytes(request.body) for request in front.requests if b'"subject"' in request.body)
        assert not verify(through(front)).admitted
        push(image, through(front))
        assert verify(through(front)).admitted


def test_an_image_that_oras_copied_to_a_second_registry_is_admitted(
    image, repository, docker_config, home, tmp_path, peer
):
    pushed = push(image, f"{repository}:v1")
    with running_registry(tmp_path, peer) as second, offline_environment(tmp_path) as offline:
        sign_in(docker_config, second.address)
        source, target = f"{repository.removeprefix('oci://')}:v1", f"{second.address}/mirror/small:v1"
        command = [peer("oras"), "cp", "--recursive", "--from-plain-http", "--to-plain-http", source, target]
        subprocess.run(command, env=offline, check=True, capture_output=True)
        verdict = verify(f"oci://{target}", deep=True)
    assert (verdict.admitted, verdict.image) == (True, pushed.digest)
    assert Store(home).attestations(pushed.digest) == read_attestations(image)
