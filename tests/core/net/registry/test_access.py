"""Signing in to a registry: credentials, tokens and TLS."""

import base64
import json
import os
import subprocess
import time
from urllib.parse import parse_qs, urlsplit

import jwt
import pytest
from support.servers.registry import PASSWORD, USER, Reply, running_registry, serving, sign_in

from envbuild._images.registry import pull, push
from envbuild._images.verify import verify
from envbuild_core.errors import InputError, NetworkError
from envbuild_core.net.registry import connection
from envbuild_core.net.registry.credentials import Credential, find_credential

pytestmark = pytest.mark.slow


@pytest.fixture
def certificate(tmp_path, peer):
    """The paths of a self-signed certificate for 127.0.0.1 and its key, as the registry's `tls` setting takes them."""
    files = {"certificate": str(tmp_path / "server.crt"), "key": str(tmp_path / "server.key")}
    command = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test -addext"
    arguments = ["subjectAltName=IP:127.0.0.1", "-keyout", files["key"], "-out", files["certificate"]]
    subprocess.run([peer("openssl"), *command.split(), *arguments], check=True, capture_output=True)
    return files


def install_helper(folder, monkeypatch, script):
    (folder / "docker-credential-test").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "docker-credential-test").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=":")


def test_no_password_or_a_wrong_one_says_how_to_sign_in(image, registry, docker_config):
    target = f"oci://{registry.address}/private"
    with pytest.raises(NetworkError, match=rf"has not signed in.*docker login {registry.address}"):
        push(image, target)
    sign_in(docker_config, registry.address, "hunter2")
    with pytest.raises(NetworkError, match="your credentials") as caught:
        pull(target)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("setting", ["credsStore", "credHelpers"])
def test_a_credential_helper_signs_in(setting, image, registry, docker_config, monkeypatch):
    answer = json.dumps({"Username": USER, "Secret": PASSWORD})
    install_helper(docker_config, monkeypatch, f"[ \"$1 $(cat)\" = 'get {registry.address}' ] && echo '{answer}'")
    value = "test" if setting == "credsStore" else {registry.address: "test"}
    (docker_config / "config.json").write_text(json.dumps({setting: value, "auths": {registry.address: {}}}))
    assert push(image, f"oci://{registry.address}/helped").uploaded_bytes


def test_credentials_are_found_in_the_forms_that_clients_write(docker_config, tmp_path, monkeypatch, caplog):
    auths = {
        "https://index.docker.io/v1/": {"auth": base64.b64encode(b"hub:a:b").decode()},
        "https://old.example.com/v2/": {"username": "u", "password": "p"},
    }
    (docker_config / "config.json").write_text(json.dumps({"auths": auths, "credsStore": "absent"}))
    assert find_credential("docker.io") == Credential("hub", "a:b")
    assert find_credential("old.example.com") == Credential("u", "p")
    assert find_credential("example.com") is None
    assert "docker-credential-absent is not on PATH" in caplog.text

    (tmp_path / "podman.json").write_text('{"auths": {"example.com": {"identitytoken": "t"}}}')
    monkeypatch.setenv("REGISTRY_AUTH_FILE", str(tmp_path / "podman.json"))
    assert find_credential("example.com") == Credential(refresh_token="t")
    for broken in ("{", "[]", '{"auths": {"example.com": {"auth": "A"}}}', '{"credsStore": "../x"}'):
        (tmp_path / "podman.json").write_text(broken)
        with pytest.raises(InputError, match=r"podman\.json"):
            find_credential("example.com")


def test_a_token_service_lets_anyone_pull_and_a_password_or_identity_token_push(
    image, certificate, docker_config, tmp_path, peer
):
    chain = ["".join((tmp_path / "server.crt").read_text().splitlines()[1:-1])]

    def issue(request):
        query = parse_qs(request.body.decode() or urlsplit(request.path).query)
        known = request.headers["Authorization"] == Credential(USER, PASSWORD).basic
        known = known or query.get("refresh_token") == ["refresh-me"]
        kind, name, actions = query["scope"][0].split(":")
        access = [{"type": kind, "name": name, "actions": actions.split(",") if known else ["pull"]}]
        now = int(time.time())
        claims = {"iss": "test", "aud": query["service"][0], "nbf": now - 60, "exp": now + 3600, "access": access}
        token = jwt.encode(claims, (tmp_path / "server.key").read_text(), "ES256", {"x5c": chain})
        return Reply(200, json.dumps({"token" if request.method == "GET" else "access_token": token}).encode())

    with serving(issue) as tokens:
        trust = {"service": "a, registry", "issuer": "test", "rootcertbundle": certificate["certificate"]}
        with running_registry(tmp_path, peer, auth={"token": {"realm": f"{tokens.url}/token", **trust}}) as registry:
            target = f"oci://{registry.address}/public"
            with pytest.raises(NetworkError, match="docker login"):
                push(image, target)
            sign_in(docker_config, registry.address)
            push(image, target)
            config = docker_config / "config.json"
            config.write_text(json.dumps({"auths": {registry.address: {"identitytoken": "refresh-me"}}}))
            assert push(image, f"{target}/second").uploaded_bytes
            config.unlink()
            assert verify(target).admitted


def test_tls_is_verified_and_never_given_up_for_a_bad_certificate(
    image, certificate, docker_config, tmp_path, peer, monkeypatch
):
    with running_registry(tmp_path, peer, tls=certificate) as registry:
        sign_in(docker_config, registry.address)
        target = f"oci://{registry.address}/secure"
        with pytest.raises(NetworkError, match=r"certificate is not trusted.*SSL_CERT_FILE"):
            push(image, target)
        monkeypatch.setenv("SSL_CERT_FILE", certificate["certificate"])
        push(image, target)
        assert verify(target).admitted


def test_a_secure_registry_cannot_have_the_password_sent_in_the_clear(
    certificate, docker_config, tmp_path, peer, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", certificate["certificate"])
    with serving(lambda request: Reply(401)) as tokens:
        token = {"realm": tokens.url, "service": "s", "issuer": "i", "rootcertbundle": certificate["certificate"]}
        with running_registry(tmp_path, peer, auth={"token": token}, tls=certificate) as registry:
            sign_in(docker_config, registry.address)
            with pytest.raises(NetworkError, match="not HTTPS"):
                pull(f"oci://{registry.address}/secure")
    assert tokens.requests == []


def test_plain_http_beyond_loopback_must_be_asked_for(image, repository, registry, monkeypatch):
    monkeypatch.setattr(connection, "is_loopback", lambda host: False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with pytest.raises(NetworkError, match="ENVBUILD_INSECURE_REGISTRIES"):
        push(image, repository)
    monkeypatch.setenv("ENVBUILD_INSECURE_REGISTRIES", f"other.example.com, {registry.address}")
    assert push(image, repository).uploaded_bytes


def test_the_storage_that_a_registry_redirects_to_gets_no_credential(
    image, registry, docker_config, tmp_path, monkeypatch
):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login other password unrelated\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))

    def redirecting(request):
        reply = registry.forward(request)
        if request.method == "GET" and "/blobs/" in request.path and reply.status == 200:
            return Reply(307, headers={"Location": f"{storage.url}/{request.path.rpartition('/')[2]}"})
        return reply

    with (
        serving(lambda request: Reply(200, registry.blob(request.path[1:]).read_bytes())) as storage,
        serving(redirecting) as front,
    ):
        sign_in(docker_config, front.address)
        target = f"oci://{front.address}/{os.urandom(4).hex()}"
        push(image, target)
        assert verify(target).admitted
    assert {request.headers["Authorization"] for request in storage.requests} == {None}


def test_a_registry_that_is_down_or_redirects_for_ever_is_one_clear_error():
    answers = {
        "redirects without end": lambda request: Reply(302, headers={"Location": request.path}),
        "answered 503: down for repair": lambda request: Reply(503, b'{"errors": [{"message": "down for repair"}]}'),
    }
    for message, answer in answers.items():
        with serving(answer) as server, pytest.raises(NetworkError, match=message):
            pull(f"oci://{server.address}/a")
