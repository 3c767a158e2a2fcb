"""Go, cargo, Maven and micromamba download from private servers, with nothing but what their aliases give a guest."""

import hashlib
import io
import json
import os
import subprocess
import tarfile
import zipfile

import pytest
from support.egress import proxied, use_unconfigured_user
from support.samples.images import write_tree
from support.servers.certificates import Company
from support.servers.mirrors import Mirror

from envbuild_core.net.endpoints import basic

PASSWORD = "the-real-password"
RUSTUP_HOME = os.environ.get("RUSTUP_HOME") or os.path.expanduser("~/.rustup")


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch):
    return use_unconfigured_user(tmp_path / "user", monkeypatch)


@pytest.fixture
def secure(tmp_path, monkeypatch):
    """A private server, with a certificate from the company's own authority."""
    company = Company(tmp_path)
    monkeypatch.setenv("CURL_CA_BUNDLE", str(company.file))
    with Mirror().running(company.context("packages.test")) as mirror:
        mirror.server.address, mirror.authorization = f"packages.test:{mirror.server.port}", basic("me", PASSWORD)
        yield mirror


@pytest.fixture
def local():
    """A private server that the user reaches at 127.0.0.1, which Go and Java would look for inside the guest."""
    with Mirror().running() as mirror:
        mirror.authorization = basic("me", PASSWORD)
        yield mirror


@pytest.fixture
def run(tmp_path, home, monkeypatch, peer):
    """`run(alias, files, command)` runs a client in a project of `files`, and returns what it prints."""

    def run(alias, files, command, **variables):
        root, (program, *arguments) = tmp_path / "guest", command.split()
        with proxied(alias, root, home, monkeypatch) as env:
            assert PASSWORD not in f"{env} {[path.read_text() for path in root.rglob('*') if path.is_file()]}"
            project = write_tree(root / "project", files)
            result = subprocess.run(
                [peer(program), *arguments], cwd=project, env=env | variables, capture_output=True, text=True
            )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


def archive(files, mode):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode=mode) as tar:
        for name, text in files.items():
            (member := tarfile.TarInfo(name)).size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


@pytest.mark.parametrize("place", ["secure", "local"])
def test_go(place, request, run, user):
    server = request.getfixturevalue(place)
    with zipfile.ZipFile(data := io.BytesIO(), "w") as module:
        module.writestr("corp.test/Leaf@v1.2.0/go.mod", "module corp.test/Leaf\n")
    files = {"list": b"v1.2.0\n", "v1.2.0.info": b'{"Version": "v1.2.0"}', "v1.2.0.mod": b"module corp.test/Leaf\n"}
    server.files = {
        f"/go/corp.test/!leaf/@v/{name}": text for name, text in (files | {"v1.2.0.zip": data.getvalue()}).items()
    }
    url = server.url if place == "secure" else server.url.replace("//", f"//me:{PASSWORD}@")
    netrc = f"machine packages.test login me password {PASSWORD}\n"
    write_tree(user, {".config/go/env": f"GOPROXY={url}/go\nGONOSUMDB=corp.test\n", ".netrc": netrc})
    printed = run(
        "@go", {"go.mod": "module project\n"}, "go mod download -json corp.test/Leaf@latest", GOFLAGS="-modcacherw"
    )
    assert json.loads(printed)["Version"] == "v1.2.0"


@pytest.mark.parametrize("dependency", ['"1"', '{ version = "1", registry = "corp" }'], ids=["replaced", "named"])
def test_cargo(dependency, secure, run, user):
    manifest = '[package]\nname = "leaf"\nversion = "1.2.0"\n'
    crate = archive({"leaf-1.2.0/Cargo.toml": manifest, "leaf-1.2.0/src/lib.rs": ""}, "w:gz")
    entry = {"name": "leaf", "vers": "1.2.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
    secure.authorization, secure.files = (
        PASSWORD,
        {
            "/cargo/index/config.json": json.dumps(
                {"dl": f"{secure.url}/cargo/v1/crates", "auth-required": True}
            ).encode(),
            "/cargo/index/le/af/leaf": json.dumps(entry).encode(),
            "/cargo/v1/crates/leaf/1.2.0/download": crate,
        },
    )
    config = f'[registries.corp]\nindex = "sparse+{secure.url}/cargo/index/"\n[source.crates-io]\nreplace-with = "corp"'
    write_tree(user / ".cargo", {"config.toml": config, "credentials.toml": f'registries.corp.token = "{PASSWORD}"'})
    project = {
        "Cargo.toml": manifest.replace("leaf", "project") + f"[dependencies]\nleaf = {dependency}",
        "src/lib.rs": "",
    }
    assert "leaf v1.2.0" in run("@crates", project, "cargo tree", RUSTUP_HOME=RUSTUP_HOME, CARGO_HOME="cargo-home")


@pytest.mark.parametrize("kind", ["mirror", "profile"])
def test_maven(kind, local, run, user, tmp_path):
    name = "<groupId>test.corp</groupId><artifactId>parent</artifactId><version>1.2</version>"
    parent = f"<project><modelVersion>4.0.0</modelVersion>{name}<packaging>pom</packaging></project>"
    local.files = {"/maven/test/corp/parent/1.2/parent-1.2.pom": parent.encode()}
    place = f"<id>corp</id><url>{local.url}/maven/</url>"
    settings = {
        "mirror": f"<mirrors><mirror>{place}<mirrorOf>*</mirrorOf></mirror></mirrors>",
        "profile": "<profiles><profile><id>work</id><activation><activeByDefault>true</activeByDefault></activation>"
        f"<repositories><repository>{place}</repository></repositories></profile></profiles>",
    }[kind]
    login = f"<servers><server><id>corp</id><username>me</username><password>{PASSWORD}</password></server></servers>"
    write_tree(user, {".m2/settings.xml": f"<settings>{settings}{login}</settings>"})
    pom = f"<project><modelVersion>4.0.0</modelVersion><parent>{name}</parent><artifactId>child</artifactId></project>"
    guest_home = f"-Duser.home={tmp_path}/guest/home/sandbox"
    assert "Building child 1.2" in run("@maven", {"pom.xml": pom}, "mvn -B validate", MAVEN_OPTS=guest_home)


@pytest.mark.parametrize(
    ("condarc", "path"),
    [
        ("channel_alias: URL", "conda-forge"),
        ("channels: [URL/listed/conda-forge]", "listed/conda-forge"),
        ("custom_channels: {conda-forge: URL/mirror}", "mirror/conda-forge"),
        ("mirrored_channels: {conda-forge: [URL/forge-cache]}", "forge-cache"),
    ],
)
def test_micromamba(condarc, path, secure, run, user, tmp_path):
    record = {"name": "leaf", "version": "1.2", "build": "0", "build_number": 0, "depends": [], "subdir": "noarch"}
    package = archive({"info/index.json": json.dumps(record), "info/files": "leaf.txt\n", "leaf.txt": "1.2"}, "w:bz2")
    record |= {"size": len(package), "sha256": hashlib.sha256(package).hexdigest()}
    secure.files = {
        f"/{path}/linux-64/repodata.json": b"{}",
        f"/{path}/noarch/repodata.json": json.dumps({"packages": {"leaf-1.2-0.tar.bz2": record}}).encode(),
        f"/{path}/noarch/leaf-1.2-0.tar.bz2": package,
    }
    write_tree(user, {".condarc": condarc.replace("URL", secure.url.replace("//", f"//me:{PASSWORD}@"))})
    run("@conda", {"README": ""}, "micromamba create --yes --prefix ./made leaf")
    assert (tmp_path / "guest/project/made/leaf.txt").read_text() == "1.2"
