"""The same sources give the same digest: in another store, from an export, through the flake, and from a cache."""

import os
import shutil
import subprocess

import pytest
from support.commands import ENVBUILD, ROOT, envbuild, envbuild_json
from support.peers import offline_environment
from support.samples.packages import wheel
from support.servers.mirrors import PythonIndex
from support.signing import predicate

from envbuild import build
from envbuild_builder.build.records import all_records
from envbuild_builder.fetch.downloads import cached_path, downloads_folder
from envbuild_builder.lock.file import read_lock
from envbuild_builder.specfile.loading import load_spec
from envbuild_core.digests import digest_file
from envbuild_core.files import remove_tree
from envbuild_core.home import Home
from envbuild_core.image.store import Store

pytestmark = pytest.mark.usefixtures("in_workshop")
FILES = {"app/a.py": "same", "app/b.py": "same", "app/sub/c": "other"}
TABLES = '[python]\npackages = ["leaf"]\n[files]\n"/opt/app" = "app"\n'


def nix(store, *arguments):
    options = [
        "--store",
        store,
        "--option",
        "build-users-group",
        "",
        "--extra-experimental-features",
        "nix-command flakes",
    ]
    environment = {**os.environ, "XDG_CACHE_HOME": str(store / "cache")}
    return subprocess.check_output([arguments[0], *options, *arguments[1:]], env=environment, text=True).strip()


@pytest.fixture
def index(monkeypatch):
    with PythonIndex().running() as index:
        index.wheel("pip", "25.0")
        index.wheel("leaf", "1.0", files={"unique.py": f"# {os.urandom(8).hex()}"})
        monkeypatch.setenv("ENVBUILD_MIRROR_PYTHON", index.url)
        yield index


@pytest.fixture
def project(variant, index, in_workshop):
    """A locked project, one of whose wheels is not in the download cache."""
    envbuild("lock", cwd=(folder := variant(TABLES, FILES)))
    leaf = next(each for each in read_lock(folder / "envbuild.lock").artifacts() if each.name == "leaf")
    cached_path(leaf.sha256, in_workshop).unlink()
    return folder


def test_an_export_rebuilds_offline_in_another_store_folder_umask_time_zone_and_locale(project, index, tmp_path):
    """The first build must fall back to a second mirror, and the second build's store hard-links equal files."""
    with PythonIndex().running() as moved_on:
        moved_on.wheel("leaf", "2.0")
        digest = envbuild("build", cwd=project, env={"ENVBUILD_MIRROR_PYTHON": f"{moved_on.url} {index.url}"}).stdout
    envbuild("export", digest.strip(), tmp_path / "an export", "--sources")
    shutil.rmtree(project)
    index.status = 500
    sources = tmp_path / "an export/sources"
    for path in sorted(FILES, reverse=True):
        (sources / path).unlink()
        (sources / path).write_text(FILES[path])
    with offline_environment(tmp_path) as offline:
        elsewhere = {"ENVBUILD_HOME": str(tmp_path / "home"), "TZ": "Asia/Kathmandu", "LC_ALL": "C"}
        elsewhere["NIX_CONFIG"] = os.environ["NIX_CONFIG"] + "\nauto-optimise-store = true\ncores = 1"
        command = [ENVBUILD, "build", "--expect", digest.strip()]
        rebuilt = subprocess.check_output(command, cwd=sources, env=offline | elsewhere, umask=0o077, text=True)
    assert rebuilt == digest
    remove_tree(tmp_path / "home")


def test_expect_fails_on_another_digest(variant):
    said = envbuild("build", "--expect", "sha256:" + "0" * 64, cwd=variant(), status=1).stderr
    assert "and not to the expected" in said


def test_check_names_the_files_that_differ(variant):
    project = variant(setup='["cat /proc/sys/kernel/random/uuid >/opt/unstable", "echo same >/opt/stable"]')
    said = envbuild("build", "--check", cwd=project, status=1).stderr
    assert "a second build differs in 1 file\n  /opt/unstable (content)\n" in said


def test_a_download_with_the_wrong_hash_is_one_error_and_leaves_the_store_as_it_was(project, index, in_workshop):
    index.add(*wheel("leaf", "1.0"))
    said = envbuild("build", cwd=project, status=1).stderr
    assert "error: cannot download leaf 1.0" in said
    assert "wrong hash" in said
    assert Store(in_workshop).find(load_spec(project / "envbuild.toml").name) is None


def test_the_flake_gives_the_same_root(project, in_workshop, tmp_path):
    built = build(project)
    flake = tmp_path / "flake"
    for part in ("builder", "runtime", "core"):
        shutil.copytree(ROOT / part, flake / part, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "flake.nix", flake)
    expression = f'(builtins.getFlake "path:{flake}").lib.mkImage {{ spec = {project}/envbuild.toml; }}'
    store = in_workshop.cache / "nix"
    output = nix(store, "nix-build", "--no-out-link", "--expr", expression)
    folder = Store(in_workshop).folder(built.digest)
    assert digest_file(store / output[1:] / "rootfs.erofs") == digest_file(folder / "rootfs.erofs")


def test_a_binary_cache_spares_the_build_and_sign_takes_it_only_when_told_to(variant, in_workshop, tmp_path):
    project, store = variant(), in_workshop.cache / "nix"
    digest = build(project).digest
    (derivation,) = [record.nix_paths[0] for record in all_records(in_workshop) if record.digest == digest]
    output = nix(store, "nix-store", "--query", "--outputs", derivation)
    nix(store, "nix", "copy", "--to", f"file://{tmp_path}/cache?compression=none", output)

    other = Home.at(tmp_path / "home")
    shutil.copytree(downloads_folder(in_workshop), downloads_folder(other), copy_function=os.link)
    settings = {"NIX_CONFIG": f"substituters = file://{tmp_path}/cache\nrequire-sigs = false"}
    options = {"cwd": project, "home": other.data, "env": settings}
    (image,) = envbuild_json("build", **options)["images"]
    assert (image["digest"], image["from_cache"]) == (digest, True)
    for flags, from_cache in ((["--trust-cache"], True), ([], False)):
        assert envbuild("sign", *flags, "--out", tmp_path / "out", **options).stdout.strip() == digest
        (signer,) = (tmp_path / "out/attestations").iterdir()
        assert predicate(signer)["buildDefinition"]["internalParameters"]["fromBinaryCache"] is from_cache
    remove_tree(other.data)
