"""Locking conda packages with the real solver, against a channel on loopback."""

import json
import os
from pathlib import Path

import pytest
from support.samples.images import write_tree
from support.servers.conda import CondaChannel

from envbuild_builder.ecosystems.conda.ecosystem import CondaEcosystem
from envbuild_builder.ecosystems.conda.mirrors import conda_mirrors
from envbuild_builder.ecosystems.npm.ecosystem import NpmEcosystem
from envbuild_builder.ecosystems.protocol import LockRequest
from envbuild_builder.fetch.fetcher import fetch_all
from envbuild_builder.lock.file import input_digests, input_files
from envbuild_builder.specfile.loading import load_spec
from envbuild_builder.specfile.starter import write_starter
from envbuild_core import limits
from envbuild_core.errors import InputError, NetworkError
from envbuild_core.net.endpoints import basic

FROM_FILE = '[conda]\nfrom = "environment.yml"'


@pytest.fixture(autouse=True)
def no_conda_configuration(monkeypatch, no_user_mirrors):
    for name in ("CONDARC", "MAMBARC", "CONDA_CHANNEL_ALIAS", "ENVBUILD_MIRROR_CONDA"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def channel(monkeypatch, no_conda_configuration):
    with CondaChannel().running() as channel:
        channel.add("lib", "1.0", ending=".tar.bz2")
        channel.add("tool", "1.0", depends=["lib"])
        monkeypatch.setenv("ENVBUILD_MIRROR_CONDA", channel.url)
        yield channel


def test_packages_are_locked_by_hash_with_no_address_and_keep_their_pins(project, channel):
    project.write('[conda]\npackages = ["conda-forge::tool"]')
    assert project.resolve("conda") == {"lib": "1.0", "tool": "1.0"}
    tool = project.artifact("tool")
    assert fetch_all([tool], project.home)[tool.sha256].read_bytes() == channel.files[f"/conda-forge/{tool.path}"]
    assert "127.0.0.1" not in json.dumps(project.section.to_json())

    for name in ("lib", "tool"):
        channel.add(name, "2.0_1", depends=["lib"] if name == "tool" else [])
    assert project.resolve("conda", upgrade=["Lib"]) == {"lib": "2.0_1", "tool": "1.0"}


@pytest.mark.parametrize(("release", "version"), [("trixie", "2.0"), ("bookworm", "1.0")])
def test_versions_are_chosen_for_the_guest(project, channel, release, version):
    channel.add("tool", "2.0", depends=["__glibc >=2.40", "__linux", "__unix"])
    channel.add("tool", "3.0", depends=["__cuda"])
    project.write(f'[debian]\nrelease = "{release}"\n[conda]\npackages = ["tool"]')
    assert project.resolve("conda")["tool"] == version


def test_another_ecosystem_can_ask_for_packages_with_no_conda_table(project, channel):
    class Asking(NpmEcosystem):
        def conda_packages(self, spec):
            return ("tool=1",)

    conda, spec = CondaEcosystem([Asking()]), project.write("").spec
    assert CondaEcosystem().inputs(spec) is None
    assert conda.inputs(spec).value["packages"] == ("tool=1",)
    request = LockRequest(spec, project.home, None, frozenset(), {})
    assert conda.resolve(request).pins() == [("lib", "1.0"), ("tool", "1.0")]


def test_an_environment_file_is_followed_and_what_it_loses_is_named(project, channel, caplog):
    text = """
        channels: [conda-forge, defaults]
        dependencies:
          - sel(linux): tool=1.0
          - sel(win): absent
        variables: {MODE: test}
        platforms: [linux-64]
    """
    project.write(FROM_FILE, {"environment.yml": text.encode("utf-16")})
    assert project.resolve("conda") == {"lib": "1.0", "tool": "1.0"}
    for named in ("`defaults`", "`MODE`", "`platforms`"):
        assert named in caplog.text
    assert input_files(project.spec) == [project.folder / "environment.yml"]

    before = input_digests(project.spec)
    assert input_digests(project.write(FROM_FILE, {"environment.yml": "dependencies: [tool=1.0]"}).spec) == before
    assert input_digests(project.write(FROM_FILE, {"environment.yml": "dependencies: [tool]"}).spec) != before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("channels: [bioconda]\ndependencies: [tool]", "the channel `bioconda`, and only conda-forge"),
        ("dependencies: ['bioconda::tool']", "`bioconda::tool` names another channel"),
        ("dependencies: ['tool[channel=bioconda]']", "names another channel"),
        ("dependencies: ['https://example.com/t/secret/tool-1-0.conda']", "/t/…/tool"),
        ("dependencies: tool", "must be a list"),
        ("dependencies: [tool, [lib]]", "entry 2 of `dependencies`"),
        ("dependencies: [{pip: tool}]", "`pip` must be a list"),
        ("name: x\ndependencies: [tool", "line 2 is not valid YAML"),
        ("[" * 2000, "nested too deeply"),
        ("", "has no `dependencies`"),
        ("dependencies: [a, b, c, d]", "over the limit of 3 entries"),
        ("dependencies: ['tool >>= 1']", "`tool >>= 1` is not a conda package"),
        ("dependencies: [absent]", "(?s)no set of packages that fits.*absent"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_environment_file_is_named_with_a_next_step(project, channel, monkeypatch, text, message):
    monkeypatch.setattr(limits, "MAX_CONDA_ENTRIES", 3)
    with pytest.raises(InputError, match=message) as caught:
        project.write(FROM_FILE, {"environment.yml": text}).resolve("conda")
    assert "environment.yml" in caught.value.message
    assert caught.value.hint


def test_a_package_with_no_hash_is_refused(project, channel):
    del channel.add("lib", "2.0")["sha256"]
    with pytest.raises(NetworkError, match=r"SHA-256 for lib 2\.0"):
        project.write('[conda]\npackages = ["lib"]').resolve("conda")


def test_the_next_mirror_is_tried_and_no_credential_is_shown(project, monkeypatch):
    with CondaChannel("/t/token123/conda-forge").running() as private:
        private.add("tool", "1.0")
        private.authorization = basic("me", "right")
        wrong, right = (private.url.replace("//", f"//me:{password}@") for password in ("mistaken", "right"))
        monkeypatch.setenv("ENVBUILD_MIRROR_CONDA", f"{wrong} {right}")
        assert project.write('[conda]\npackages = ["tool"]').resolve("conda") == {"tool": "1.0"}
        monkeypatch.setenv("ENVBUILD_MIRROR_CONDA", wrong)
        for attempt in (lambda: project.resolve("conda"), lambda: fetch_all(project.section.artifacts, project.home)):
            with pytest.raises(NetworkError, match=r"(?s)401.*valid password") as caught:
                attempt()
            assert "token123" not in str(caught.value)
            assert "mistaken" not in str(caught.value)


@pytest.mark.parametrize(
    ("condarc", "urls"),
    [
        ("channel_alias: https://a.example/", ["https://a.example/conda-forge"]),
        ("channels: [defaults, 'https://a.example/x/conda-forge']", ["https://a.example/x/conda-forge"]),
        ("custom_channels: {conda-forge: 'https://$PLACE/b'}", ["https://a.example/b/conda-forge"]),
        (
            "channel_alias: https://c.example\nmirrored_channels: {conda-forge: ['https://a.example', 'file:///b']}",
            ["https://a.example", "file:///b"],
        ),
    ],
)
def test_mirrors_come_from_the_settings_and_then_from_the_users_condarc(home, monkeypatch, tmp_path, condarc, urls):
    monkeypatch.setenv("PLACE", "a.example")
    monkeypatch.chdir(write_tree(tmp_path / "project", {".condarc": "channel_alias: https://project.example"}))
    (default,) = conda_mirrors(home)
    assert default.url.endswith("/conda-forge")
    assert "example" not in default.url
    write_tree(Path(os.environ["HOME"]), {".condarc": condarc})
    assert [mirror.url for mirror in conda_mirrors(home)] == urls
    write_tree(home.settings.parent, {home.settings.name: '[mirrors]\nconda = ["https://settings.example/forge"]'})
    assert [mirror.url for mirror in conda_mirrors(home)] == ["https://settings.example/forge"]


@pytest.mark.parametrize(
    ("files", "packages", "source"),
    [
        ({"go.mod": "module m\r\n\r\ngo 1.9\r\ntoolchain go1.22.3\r\n"}, ("go>=1.22.3",), None),
        ({"Cargo.toml": '[package]\nversion = "0.1.0"\nrust-version = "1.70"'}, ("c-compiler", "rust>=1.70"), None),
        ({"Cargo.toml": "", "rust-toolchain.toml": 'channel = "1.80.1"'}, ("c-compiler", "rust=1.80.1"), None),
        ({"pom.xml": "<maven.compiler.source>1.8</maven.compiler.source>"}, ("maven", "openjdk=8"), None),
        ({"pom.xml": "<release>14</release>"}, ("maven", "openjdk=17"), None),
        ({"pom.xml": "<name>é</name>".encode("latin-1")}, ("maven", "openjdk"), None),
        ({"environment.yml": "dependencies: []", "environment-dev.yaml": "dependencies: []"}, (), "environment-dev"),
        ({"environment.yml": "stage: production", "go.mod": ""}, ("go",), None),
    ],
)
def test_init_proposes_the_environment_file_and_the_toolchains(tmp_path, files, packages, source):
    options = load_spec(write_starter(write_tree(tmp_path, files)).path).options["conda"]
    assert (options.packages, options.source and options.source.stem) == (packages, source)


def test_init_says_how_to_test_a_go_project_and_adds_no_python(tmp_path):
    starter = write_starter(write_tree(tmp_path, {"go.mod": "module m\n"}))
    assert starter.test_commands == ("go test ./...",)
    (warning,) = starter.left_out
    assert "--allow-host @go" in warning
    assert "[python]" not in starter.path.read_text()
