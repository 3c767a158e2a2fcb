"""The Python resolver, against an index on loopback."""

import json
import subprocess
import sys

import pytest
from support.samples.packages import sdist, source_files, wheel
from support.workspaces import git, repository
from uv import find_uv_bin

from envbuild import EnvbuildError

pytestmark = pytest.mark.slow

PYPROJECT = """
[project]
name = "mine"
version = "1"
requires-python = ">=3.11"
dependencies = ["top"]
optional-dependencies = { plots = ["other"] }
[dependency-groups]
dev = ["tester"]
"""


@pytest.fixture(autouse=True)
def _packages(index):
    for version in ("1.0", "2.0"):
        index.wheel("leaf", version)
        index.wheel("other", version)
    index.wheel("top", "1.0", ["leaf", 'other; extra == "more"', 'absent; sys_platform == "win32"'])
    index.wheel("tester", "1.0")
    index.wheel("absent", "1.0")


def test_dependencies_extras_and_markers_are_followed(project):
    assert project.write('[python]\npackages = ["Top"]').resolve() == {"top": "1.0", "leaf": "2.0"}
    assert project.write('[python]\npackages = ["top[more]"]').resolve()["other"] == "2.0"
    assert "127.0.0.1" not in json.dumps(project.section.to_json())


def test_a_requirements_file_has_includes_constraints_markers_and_hashes(project, index):
    hashed = f"tester==1.0 \\\n    --hash=sha256:{index.wheel('tester', '1.0')}\n"
    files = {
        "requirements.txt": '-r more/base.txt\n-c limits.txt\nabsent ; python_version < "3.12"\n' + hashed,
        "more/base.txt": "top[more]  # why\n",
        "limits.txt": "leaf<2\nunused==9\n",
    }
    pins = project.write('[python]\nfrom = "requirements.txt"', files).resolve()
    assert pins == {"top": "1.0", "leaf": "1.0", "other": "2.0", "tester": "1.0"}


def test_a_hash_that_no_file_has_is_refused(project):
    project.write('[python]\nfrom = "r.txt"', {"r.txt": f"leaf==1.0 --hash=sha256:{'0' * 64}\n"})
    with pytest.raises(EnvbuildError, match="no file of leaf on the index may have the hash"):
        project.resolve()


def test_a_pyproject_gives_its_dependencies_groups_and_extras_but_not_itself(project):
    project.write('[python]\nfrom = "pyproject.toml"', {"pyproject.toml": PYPROJECT})
    assert set(project.resolve()) == {"top", "leaf", "tester"}
    project.write('[python]\nfrom = "pyproject.toml"\ngroups = []\nextras = ["plots"]')
    assert set(project.resolve()) == {"top", "leaf", "other"}
    with pytest.raises(EnvbuildError, match="did you mean `plots`"):
        project.write('[python]\nfrom = "pyproject.toml"\nextras = ["plot"]').resolve()


@pytest.mark.parametrize("name", ["uv.lock", "pylock.toml"])
def test_the_pins_of_uvs_locks_are_kept(project, index, name):
    project.write(f'[python]\nfrom = "{name}"', {"pyproject.toml": PYPROJECT})
    options = ["--no-config", "--no-cache", f"--default-index={index.url}", f"--python={sys.executable}"]
    subprocess.run([find_uv_bin(), "export", "-qo", "pylock.toml", *options], cwd=project.folder, check=True)
    index.wheel("leaf", "3.0")
    assert project.resolve() == {"top": "1.0", "leaf": "2.0", "tester": "1.0"}


@pytest.mark.parametrize(
    ("version", "expected"),
    [("3.13", "cp313-cp313-manylinux_2_39_x86_64"), ("3.11", "cp311-cp311-manylinux2014_x86_64")],
)
def test_wheels_are_chosen_for_the_guest(project, index, version, expected):
    for python in ("cp311-cp311", "cp313-cp313"):
        for platform in ("win_amd64", "manylinux2014_aarch64", "manylinux2014_x86_64", "manylinux_2_39_x86_64"):
            index.wheel("native", "1.0", tag=f"{python}-{platform}")
    index.wheel("native", "2.0", tag="cp313-cp313-macosx_14_0_arm64")
    index.wheel("leaf", "3.0", python=">=3.12")
    pins = project.write(f'[python]\nversion = "{version}"\npackages = ["native", "leaf"]').resolve()
    assert project.artifact("native").filename == f"native-1.0-{expected}.whl"
    assert pins["leaf"] == {"3.13": "3.0", "3.11": "2.0"}[version]


def test_pins_that_still_fit_are_kept_until_they_are_named(project, index):
    project.write('[python]\npackages = ["top", "other"]').resolve()
    index.wheel("leaf", "3.0")
    index.wheel("other", "3.0")
    project.write('[python]\npackages = ["top", "other", "tester"]')
    assert project.resolve() == {"top": "1.0", "leaf": "2.0", "other": "2.0", "tester": "1.0"}
    assert project.resolve(upgrade=["Leaf"]) == {"top": "1.0", "leaf": "3.0", "other": "2.0", "tester": "1.0"}


def test_a_yanked_release_is_taken_only_when_it_is_pinned(project, index):
    index.add(*wheel("leaf", "3.0"), 'data-yanked="broken"')
    assert project.write('[python]\npackages = ["leaf"]').resolve() == {"leaf": "2.0"}
    assert project.write('[python]\npackages = ["leaf==3.0"]').resolve() == {"leaf": "3.0"}


def test_a_file_that_changed_under_its_name_is_not_locked_in_silence(project, index):
    project.write('[python]\npackages = ["leaf"]').resolve()
    index.wheel("leaf", "2.0", files={"more.py": "changed"})
    with pytest.raises(EnvbuildError, match="has changed since it was locked"):
        project.resolve()


@pytest.mark.parametrize(
    ("packages", "cause"),
    [
        ('"pandsa"', "check the spelling of pandsa"),
        ('"leaf==1.0", "leaf==2.0"', r"leaf==1\.0 and leaf==2\.0"),
        ('"leaf=1.0"', r"write leaf==1\.0"),
        ('"leaf @ svn+https://example.com/leaf"', "leaf comes from svn.*cannot pin"),
    ],
)
def test_what_cannot_be_resolved_names_its_cause(project, packages, cause):
    with pytest.raises(EnvbuildError, match=cause):
        project.write(f"[python]\npackages = [{packages}]").resolve()


def test_locking_runs_no_code_of_a_package_or_a_project(project, index, tmp_path):
    setup = f"open({str(tmp_path / 'marker')!r}, 'w')\nfrom setuptools import setup\n"
    setup += "setup(name='%s', version='1.0', install_requires=['%s'])\n"
    index.add(*sdist("legacy", "1.0", {"setup.py": setup % ("legacy", "leaf")}))
    index.wheel("setuptools", "80.0")
    index.wheel("wheel", "0.45")
    files = {"setup.py": setup % ("mine", "legacy"), "uv.toml": "not even TOML", "pip.conf": "[global]\nno-index = 1"}
    assert project.write('[python]\nfrom = "setup.py"', files).resolve() == {"legacy": "1.0", "leaf": "2.0"}
    tools = sorted(project.artifact(name).sha256 for name in ("setuptools", "wheel"))
    assert project.artifact("legacy").build_requires == tuple(tools)
    assert not (tmp_path / "marker").exists()


def test_a_git_branch_is_pinned_to_its_commit(project, tmp_path):
    origin = repository(tmp_path / "origin", source_files("branchy", "1.0", ["leaf"]))
    first = git(origin, "rev-parse", "HEAD").strip()
    project.write(f'[python]\npackages = ["branchy @ git+file://{origin}@main"]')
    assert project.resolve() == {"branchy": "1.0", "leaf": "2.0"}
    git(origin, "commit", "--allow-empty", "--message=Second")
    project.resolve()
    assert project.artifact("branchy").commit == first
    assert str(origin) not in json.dumps(project.section.to_json())
    project.resolve(upgrade=["branchy"])
    assert project.artifact("branchy").commit == git(origin, "rev-parse", "HEAD").strip()
