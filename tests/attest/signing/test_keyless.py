"""Keyless signing against a mock Sigstore on loopback."""

import json
import logging
import sys
from contextlib import contextmanager
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest
from support.commands import envbuild, envbuild_json
from support.peers import cosign
from support.servers.certificates import Company
from support.servers.proxy import company_proxy
from support.servers.registry import Registry, Reply, serving
from support.servers.sigstore import IDENTITY, ISSUER, REF, REPOSITORY, identity_token, running_sigstore
from support.signing import predicate, reason_codes

from envbuild._images.sign import resign
from envbuild._images.verify import verify
from envbuild_attest.signing.transport import HostIssuer
from envbuild_core.errors import InputError, NetworkError
from envbuild_core.image.store import Store

BROWSER = "import sys, urllib.request as u; u.build_opener(u.ProxyHandler({})).open(sys.argv[1]).read()"


@pytest.fixture
def sign_keyless(sign_small, sigstore):
    return lambda **claims: sign_small(identity_token=identity_token(**claims), trust_config=sigstore.trust_config)


def edited_config(sigstore, path, **services):
    """Write a copy of the mock's trust configuration in which each of `services` has another address."""
    config = json.loads(sigstore.trust_config.read_text())
    for name, url in services.items():
        config["signingConfig"][name] = [config["signingConfig"]["caUrls"][0] | {"url": url}]
    path.write_text(json.dumps(config))
    return path


def github_job(token_service):
    """Return the variables of a GitHub Actions job that gets its identity token from `token_service`."""
    return {
        "GITHUB_ACTIONS": "true",
        "ACTIONS_ID_TOKEN_REQUEST_URL": f"{token_service.url}/token?api-version=2",
        "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "the-job's-secret",
        "GITHUB_SERVER_URL": "https://ci.example.com",
        "GITHUB_WORKFLOW_REF": f"{REPOSITORY}/images.yml@{REF}",
        "GITHUB_REPOSITORY": REPOSITORY,
        "GITHUB_RUN_ID": "7",
        "GITHUB_RUN_ATTEMPT": "1",
    }


def test_a_ci_job_signs_keyless_and_the_image_verifies_boots_and_passes_cosign(built, sigstore, home, tmp_path, peer):
    sigstore.policy(home.policy)
    with serving(lambda request: Reply(200, json.dumps({"value": identity_token()}).encode())) as tokens:
        result = envbuild("sign", "--trust-config", sigstore.trust_config, cwd=built, env=github_job(tokens))
    (request,) = tokens.requests
    assert "audience=sigstore" in request.path
    assert "warning" not in result.stderr
    assert not home.keys.exists()

    (signer,) = envbuild_json("verify", "base")["signers"]
    assert signer | {"id": ""} == {
        "id": "",
        "issuer": ISSUER,
        "identity": IDENTITY,
        "repository": REPOSITORY,
        "ref": REF,
    }
    assert envbuild("run", "base", "--", "id", "-u").stdout == "1000\n"

    image = Store(home).folder(result.stdout.strip())
    folder = image / "attestations" / signer["id"]
    run = predicate(folder)["runDetails"]
    assert run["builder"]["id"] == IDENTITY
    assert run["metadata"]["invocationId"] == f"https://ci.example.com/{REPOSITORY}/actions/runs/7/attempts/1"
    who = ("--certificate-identity", IDENTITY, "--certificate-oidc-issuer", ISSUER)
    for name, kind in (("provenance", "slsaprovenance1"), ("sbom", "cyclonedx")):
        how = ("--trusted-root", sigstore.trust_root, "--use-signed-timestamps", "--type", kind)
        what = ("--bundle", folder / f"{name}.sigstore.json", image / "manifest.json")
        cosign(peer, "verify-blob-attestation", *who, *how, *what, cwd=tmp_path)


def test_a_wrong_identity_issuer_repository_ref_or_trust_root_is_refused(sign_keyless, sigstore, home, tmp_path, peer):
    sigstore.policy(home.policy)
    assert sign_keyless().warnings == ()
    assert verify("small", deep=True).admitted
    for claim, value in {"identity": IDENTITY, "issuer": ISSUER, "repository": REPOSITORY, "ref": REF}.items():
        for wrong in (value + "x", value[:-1]):
            policy = sigstore.policy(tmp_path / "policy.toml", **{claim: wrong})
            assert reason_codes(verify("small", policy=policy)) == {"untrusted-signer"}, wrong

    with running_sigstore(tmp_path, peer) as other:
        assert reason_codes(verify("small", policy=other.policy(policy))) == {"untrusted-signer"}
    mixed = json.loads(sigstore.trust_root.read_text())
    mixed["tlogs"] = json.loads(other.trust_root.read_text())["tlogs"]
    other.trust_root.write_text(json.dumps(mixed))
    assert reason_codes(verify("small", policy=policy)) == {"bad-signature"}
    policy.write_text(f'[[signers]]\nissuer = "{ISSUER}"\nidentity = "{IDENTITY}"\n')
    assert reason_codes(verify("small", policy=policy)) == {"untrusted-signer"}


def test_one_identity_replaces_its_own_attestation_and_no_other(sign_keyless, sign_small, home):
    first = sign_keyless()
    assert sign_keyless().signer == first.signer
    others = [sign_keyless(identity=IDENTITY + "2"), sign_keyless(iss=ISSUER + "2"), sign_small()]
    held = sorted(attestation.folder for attestation in Store(home).attestations(first.digest))
    assert held == sorted({each.signer.id for each in [first, *others]})
    assert len(held) == 4


def test_resign_moves_an_image_from_a_key_to_an_identity(sign_small, sigstore, tmp_path):
    sign_small()
    (tmp_path / "token").write_text(identity_token() + "\n")
    resign("small", identity_token=str(tmp_path / "token"), trust_config=sigstore.trust_config)
    assert verify("small", policy=sigstore.policy(tmp_path / "policy.toml"), deep=True).admitted


def test_the_user_is_told_before_anything_is_sent(sign_small, sigstore, tmp_path, caplog):
    told = []

    def refuse(request):
        told.append("transparency log" in caplog.text)
        return Reply(400, b'{"message": "this issuer is unknown"}')

    with serving(refuse) as fulcio, caplog.at_level(logging.INFO, "envbuild"):
        config = edited_config(sigstore, tmp_path / "config.json", caUrls=fulcio.url)
        with pytest.raises(NetworkError, match="this issuer is unknown"):
            sign_small(identity_token=identity_token(), trust_config=config)
    assert told == [True]
    assert reason_codes(verify("small")) == {"unsigned"}


def test_a_missing_timestamp_is_a_warning_and_a_missing_log_an_error(sign_small, sigstore, tmp_path, caplog):
    with serving(lambda request: Reply(404, b"{}")) as broken:
        config = edited_config(sigstore, tmp_path / "config.json", rekorTlogUrls=broken.url)
        with pytest.raises(NetworkError, match="keyless signing failed"):
            sign_small(identity_token=identity_token(), trust_config=config)
        sign_small(identity_token=identity_token(), trust_config=edited_config(sigstore, config, tsaUrls=broken.url))
    assert any(record.name == "envbuild" and "timestamp" in record.message for record in caplog.records)


def test_a_useless_token_or_configuration_is_explained(sign_small, sigstore, monkeypatch):
    for token in ("", "not.a.token", identity_token(exp=1), identity_token(aud="other")):
        with pytest.raises(InputError, match="identity token cannot be used") as caught:
            sign_small(identity_token=token, trust_config=sigstore.trust_config)
        assert not token or token not in str(caught.value)
    with pytest.raises(InputError, match="not a usable Sigstore trust configuration"):
        sign_small(identity_token=identity_token(), trust_config=sigstore.trust_root)
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    with pytest.raises(InputError, match="id-token: write"):
        sign_small(keyless=True, trust_config=sigstore.trust_config)
    with serving(lambda request: Reply(403)) as tokens:
        for name, value in github_job(tokens).items():
            monkeypatch.setenv(name, value)
        with pytest.raises(NetworkError, match="GitHub Actions gave no identity token"):
            sign_small(trust_config=sigstore.trust_config)


@pytest.mark.parametrize(("variable", "program"), [("BUILDKITE", "buildkite-agent"), ("CIRCLECI", "circleci")])
def test_other_ci_systems_are_asked_through_their_agents(
    variable, program, sign_small, sigstore, tmp_path, monkeypatch
):
    (tmp_path / program).write_text(f"#!/bin/sh\necho {identity_token()}\n")
    (tmp_path / program).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv(variable, "true")
    assert sign_small(trust_config=sigstore.trust_config).signer.identity == IDENTITY


def test_a_person_signs_in_with_a_browser(sign_small, sigstore, tmp_path):
    def provider(request):
        url = urlsplit(request.path)
        if url.path == "/authorize":
            query = {name: value for name, (value,) in parse_qs(url.query).items()}
            back = f"{query['redirect_uri']}?{urlencode({'code': 'granted', 'state': query['state']})}"
            return Reply(302, headers={"Location": back})
        if url.path == "/token":
            return Reply(
                200, json.dumps({"access_token": b"code=granted" in request.body and identity_token()}).encode()
            )
        endpoints = {"authorization_endpoint": f"{issuer.url}/authorize", "token_endpoint": f"{issuer.url}/token"}
        return Reply(200, json.dumps(endpoints).encode())

    sign_small()
    browser = tmp_path / "browser"
    browser.write_text(f"#!/bin/sh\nexec '{sys.executable}' -c '{BROWSER}' \"$1\"\n")
    browser.chmod(0o755)
    with serving(provider) as issuer:
        config = edited_config(sigstore, tmp_path / "config.json", oidcUrls=issuer.url)
        command = ("resign", "small", "--keyless", "--trust-config", config)
        nothing_else = {"PATH": str(tmp_path / "nothing"), "BROWSER": ""}
        assert "--identity-token" in envbuild(*command, env=nothing_else, status=2).stderr
        assert envbuild_json(*command, env=nothing_else | {"BROWSER": str(browser)})["signer"]["identity"] == IDENTITY


@contextmanager
def behind_a_proxy(answer, tmp_path, monkeypatch):
    """Serve HTTPS under a name that only the user's proxy can reach, with a certificate from a company's authority."""
    company = Company(tmp_path)
    with serving(answer, company.context("sigstore.example.test")) as server, company_proxy() as proxy:
        for name in ("no_proxy", "NO_PROXY", "HTTPS_PROXY", "HTTP_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("https_proxy", proxy.url)
        monkeypatch.setenv("http_proxy", proxy.url)
        yield f"https://sigstore.example.test:{server.port}", server, proxy, company


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"])
def test_every_service_is_reached_through_the_users_proxy_and_authority(
    variable, sign_small, sigstore, home, tmp_path, monkeypatch
):
    mock = urlsplit(json.loads(sigstore.trust_config.read_text())["signingConfig"]["caUrls"][0]["url"]).netloc

    def services(request):
        if request.path.startswith("/token"):
            return Reply(200, json.dumps({"value": identity_token()}).encode())
        reply = Registry(mock, tmp_path).forward(request)
        return Reply(reply.status, reply.body)

    (tmp_path / "netrc").write_text("default login someone password else\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with behind_a_proxy(services, tmp_path, monkeypatch) as (url, server, proxy, company):
        urls = {"caUrls": url, "rekorTlogUrls": url, "tsaUrls": f"{url}/api/v1/timestamp"}
        config = edited_config(sigstore, tmp_path / "config.json", **urls)
        for name, value in (github_job(server) | {"ACTIONS_ID_TOKEN_REQUEST_URL": f"{url}/token"}).items():
            monkeypatch.setenv(name, value)
        with pytest.raises(NetworkError, match=r"sigstore\.example\.test: its certificate is not trusted"):
            sign_small(trust_config=config)
        assert server.requests == []
        monkeypatch.setenv(variable, str(company.file))
        sign_small(trust_config=config)
        paths = {urlsplit(request.path).path.rstrip("/") for request in server.requests}
        assert paths == {"/token", "/api/v2/signingCert", "/api/v1/log/entries", "/api/v1/timestamp"}
        assert server.requests[0].headers["Authorization"] == "bearer the-job's-secret"

        proxy.requests.clear()
        sign_small(identity_token=identity_token(), trust_config=sigstore.trust_config)
        assert proxy.requests == [], "a service on loopback is reached directly"
    assert verify("small", policy=sigstore.policy(home.policy)).admitted


def test_the_sign_in_provider_is_reached_through_the_users_proxy_and_authority(tmp_path, monkeypatch):
    endpoints = {"authorization_endpoint": "/authorize", "token_endpoint": "/token"}
    reply = Reply(200, json.dumps(endpoints).encode())
    with behind_a_proxy(lambda request: reply, tmp_path, monkeypatch) as (url, _, proxy, company):
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(company.file))
        assert HostIssuer(url).oidc_config.token_endpoint == "/token"
    assert len(proxy.requests) == 1
