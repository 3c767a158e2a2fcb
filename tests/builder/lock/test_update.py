"""`envbuild lock` with the real apt, and the commands that refuse a stale lock."""

import json

import pytest
from support.commands import envbuild, envbuild_json
from support.servers.mirrors import Mirror, PythonIndex

pytestmark = pytest.mark.usefixtures("in_workshop")


def test_a_lock_names_no_host_and_holds_the_kernel_and_the_tools(workshop, base_image):
    text = workshop.spec(base_image).with_suffix(".lock").read_text()
    assert "://" not in text
    roles = {each["name"]: each["roles"] for each in json.loads(text)["debian"]["artifacts"]}
    assert (roles["git"], roles["erofs-utils"], roles["python3"]) == (["extra"], ["tools"], ["base"])
    assert ["kernel"] in roles.values()


def test_a_spec_that_was_edited_after_locking_stops_the_build(variant):
    project = variant('[env]\nA = "needs no new lock"')
    envbuild("lock", "--check", cwd=project)
    variant('[python]\npackages = ["six"]')
    for command in (["build"], ["sign"], ["lock", "--check"]):
        said = envbuild(*command, cwd=project, status=1).stderr
        assert "no longer fits" in said
        assert "run `envbuild lock" in said


def test_locking_again_keeps_pins_and_upgrading_says_what_moved(variant, monkeypatch):
    project = variant('[python]\npackages = ["leaf"]')
    with PythonIndex().running() as index:
        monkeypatch.setenv("ENVBUILD_MIRROR_PYTHON", index.url)
        index.wheel("pip", "25.0")
        index.wheel("leaf", "1.0")
        envbuild("lock", cwd=project)
        first = (project / "envbuild.lock").read_text()
        index.wheel("leaf", "2.0")
        assert not envbuild_json("lock", cwd=project)["locks"][0]["changed"]
        assert "updated python leaf 1.0 -> 2.0" in envbuild("lock", "--upgrade-package", "leaf", cwd=project).stdout
    assert len(set((project / "envbuild.lock").read_text().splitlines()) - set(first.splitlines())) == 1


@pytest.mark.parametrize(
    ("packages", "cause"),
    [
        ('"ripgrepp"', "has no package named ripgrepp\nhint: did you mean `ripgrep`?"),
        ('"git=1.0"', "has no git 1.0"),
        ('"postfix", "exim4-daemon-light"', "cannot be installed together"),
    ],
)
def test_what_apt_cannot_resolve_is_one_error_and_leaves_the_old_lock(variant, packages, cause):
    project = variant()
    before = (project / "envbuild.lock").read_bytes()
    (project / "envbuild.toml").write_text(f'name = "a"\n[debian]\npackages = [{packages}]')
    said = envbuild("lock", cwd=project, status=2).stderr
    assert cause in said
    assert said.count("error:") == 1
    assert (project / "envbuild.lock").read_bytes() == before


def test_an_index_without_debians_signature_is_not_used(variant, tmp_path):
    project = variant()
    with Mirror().running() as mirror:
        for suite in ("trixie", "trixie-updates", "trixie-security"):
            mirror.files[f"/dists/{suite}/Release"] = f"Suite: {suite}\nComponents: main\n".encode()
        mirrors = dict.fromkeys(("ENVBUILD_MIRROR_DEBIAN", "ENVBUILD_MIRROR_DEBIAN_SECURITY"), mirror.url)
        said = envbuild("lock", "--upgrade", cwd=project, home=tmp_path / "home", env=mirrors, status=1).stderr
    assert "is not signed" in said
