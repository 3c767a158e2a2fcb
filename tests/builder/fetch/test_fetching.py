"""Downloads from mirrors that fail, drop a version, want a password, or use a company's proxy and certificates."""

import json

import pytest
from support.servers.certificates import Company
from support.servers.mirrors import PythonIndex
from support.servers.proxy import company_proxy
from support.servers.registry import Reply

from envbuild import EnvbuildError
from envbuild_builder.ecosystems.debian.entries import DebianArtifact, DebianSection
from envbuild_builder.fetch import transfer
from envbuild_builder.fetch.downloads import downloads_folder
from envbuild_builder.fetch.fetcher import fetch_all
from envbuild_builder.lock.file import Lock
from envbuild_core.digests import digest_bytes, hex_of
from envbuild_core.files import remove_tree
from envbuild_core.net.endpoints import basic

pytestmark = pytest.mark.slow

LEAF = '[python]\npackages = ["leaf"]'


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(transfer, "_PAUSES", (0, 0.01, 0.01))


@pytest.fixture
def leaf(project, index, home):
    """A locked wheel that is not in the cache."""
    index.wheel("leaf", "1.0")
    project.write(LEAF).resolve()
    remove_tree(downloads_folder(home))
    return project.artifact("leaf")


def fetched(artifact, home):
    return hex_of(digest_bytes(fetch_all([artifact], home)[artifact.sha256].read_bytes()))


@pytest.mark.parametrize("trouble", [404, 429, 503, "moved on", "other bytes"])
def test_the_next_mirror_serves_what_the_first_cannot(leaf, index, home, monkeypatch, trouble):
    with PythonIndex().running() as first:
        first.wheel("leaf", "2.0")
        first.status = trouble if isinstance(trouble, int) else None
        if trouble == "other bytes":
            first.wheel("leaf", "1.0", files={"more.py": ""})
        monkeypatch.setenv("ENVBUILD_MIRROR_PYTHON", f"{first.url} {index.url}")
        assert fetched(leaf, home) == leaf.sha256
        assert first.server.requests


def test_a_transfer_that_breaks_off_is_tried_again(leaf, index, home):
    path = f"/files/{leaf.filename}"
    whole = index.files[path]

    def mend():
        index.files[path] = whole
        yield b""

    index.files[path] = Reply(200, whole, cut_at=10, later=mend())
    assert fetched(leaf, home) == leaf.sha256


def test_the_wrong_bytes_are_one_clear_error_and_are_not_kept(leaf, index, home):
    index.files[f"/files/{leaf.filename}"] = bytes(leaf.size)
    with pytest.raises(EnvbuildError, match=rf"cannot download leaf 1.0\n.*wrong hash.*not {leaf.sha256}"):
        fetch_all([leaf], home)
    assert list(downloads_folder(home).iterdir()) == []


def test_what_is_cached_needs_no_network_unless_it_is_damaged(leaf, index, home):
    path = fetch_all([leaf], home)[leaf.sha256]
    index.server.requests.clear()
    assert fetched(leaf, home) == leaf.sha256
    assert index.server.requests == []
    path.unlink()
    path.write_bytes(b"damaged")
    assert fetched(leaf, home) == leaf.sha256


def test_a_company_mirror_with_a_password_gives_the_same_lock_and_the_password_is_nowhere(
    leaf, project, index, home, monkeypatch, tmp_path
):
    public, company = Lock({"python": project.section}).to_bytes(), Company(tmp_path)
    with PythonIndex().running(company.context("mirror.test")) as mirror, company_proxy() as proxy:
        mirror.files, mirror.links, mirror.authorization = index.files, index.links, basic("me", "hunter2")
        address = f"mirror.test:{mirror.server.port}/simple"
        monkeypatch.setenv("https_proxy", proxy.url)
        monkeypatch.setenv("PIP_INDEX_URL", f"https://me:hunter2@{address}")
        project.section = None
        with pytest.raises(EnvbuildError, match="set SSL_CERT_FILE") as untrusted:
            project.resolve()
        monkeypatch.setenv("SSL_CERT_FILE", str(company.file))
        project.resolve()
        monkeypatch.setenv("PIP_INDEX_URL", f"https://me:hunter22@{address}")
        with pytest.raises(EnvbuildError, match="wants a valid password") as refused:
            project.resolve()
    assert Lock({"python": project.section}).to_bytes() == public
    assert "hunter2" not in f"{untrusted.value} {refused.value} {proxy.requests}"
    assert not any(b"hunter2" in path.read_bytes() for path in home.data.rglob("*") if path.is_file())


def test_a_private_index_that_is_down_does_not_let_a_public_package_take_its_place(project, index, monkeypatch):
    index.wheel("leaf", "9.0")
    with PythonIndex().running() as private:
        private.wheel("leaf", "1.0")
        monkeypatch.setenv("UV_INDEX", private.url)
        assert project.write(LEAF).resolve() == {"leaf": "1.0"}
        private.status = 503
        with pytest.raises(EnvbuildError, match="503"):
            project.resolve()


def test_debians_snapshot_archive_comes_last_and_is_asked_for_the_locks_date(index, home, monkeypatch):
    index.files["/archive/debian/20260131T120000Z/pool/main/h/hello_1+b1.deb"] = b"package"
    sha256 = hex_of(digest_bytes(b"package"))
    file = {"registry": "debian", "path": "pool/main/h/hello_1+b1.deb", "size": 7, "sha256": sha256}
    artifact = DebianArtifact(name="hello", version="1+b1", source="hello", source_version="1", **file)
    section = DebianSection(artifacts=(artifact,), release="trixie", date="20260131T120000Z", seed="")
    (dated,) = Lock({"debian": section}).artifacts()
    monkeypatch.setenv("ENVBUILD_MIRROR_DEBIAN", f"{index.server.url}/debian")
    monkeypatch.setenv("ENVBUILD_MIRROR_DEBIAN_SNAPSHOT", f"{index.server.url}/archive")
    assert fetched(dated, home) == sha256
    assert [request.path.split("/")[1] for request in index.server.requests] == ["debian", "archive"]


def test_a_lock_has_a_line_for_each_download_and_cannot_name_a_path_outside_a_mirror(leaf, project):
    text = Lock({"python": project.section}).to_bytes().decode()
    assert [json.loads(line.rstrip(","))["name"] for line in text.splitlines() if 'sha256":' in line] == ["leaf", "pip"]
    with pytest.raises(EnvbuildError, match="invalid path"):
        Lock.parse(text.replace('"leaf/', '"../').encode(), "the lock")
