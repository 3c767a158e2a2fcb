"""A package that a project takes from one index never comes from a namesake on another."""

import json
import subprocess
import sys

import pytest
from support.samples.packages import wheel
from support.servers.mirrors import PythonIndex
from uv import find_uv_bin

from envbuild import InputError
from envbuild_builder.fetch.downloads import downloads_folder
from envbuild_builder.fetch.fetcher import fetch_all
from envbuild_core.files import remove_tree

pytestmark = pytest.mark.slow

STANDARD = '[project]\nname = "mine"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = ["inhouse", "leaf"]\n'
UV_TIED = STANDARD + '[tool.uv]\nsources.InHouse = { index = "team" }\n'
UV_TIED += 'index = [{ name = "team", url = "TEAM", explicit = true }]'
POETRY = '[tool.poetry]\nname = "mine"\ndependencies = { inhouse = %s, leaf = "*" }\nsource = [%s]'
PDM = STANDARD + '[[tool.pdm.source]]\nname = "team"\nurl = "TEAM"\n'
TIED = {
    "uv": ("pyproject.toml", UV_TIED),
    "poetry": (
        "pyproject.toml",
        POETRY % ('{ source = "team" }', '{ name = "team", url = "TEAM", priority = "explicit" }'),
    ),
    "pdm": ("pyproject.toml", PDM + 'include_packages = ["in*"]\nexclude_packages = ["*"]'),
}
SEARCHED = {
    "uv first": ("pyproject.toml", STANDARD + '[[tool.uv.index]]\nurl = "TEAM"'),
    "poetry primary": ("pyproject.toml", POETRY % ('"*"', '{ name = "team", url = "TEAM" }')),
    "pdm default": ("pyproject.toml", PDM.replace('"team"', '"pypi"')),
    "pip": ("requirements.txt", "--index-url TEAM\ninhouse\nleaf"),
}


@pytest.fixture
def team(index):
    """A private index with `inhouse`, whose namesake on the user's main index is newer. Both have `leaf`."""
    index.wheel("inhouse", "9.0")
    index.wheel("leaf", "1.0")
    with PythonIndex().running() as team:
        team.wheel("inhouse", "1.0")
        team.wheel("leaf", "5.0")
        yield team


def uv_lock(project, index, team):
    project.write('[python]\nfrom = "uv.lock"', {"pyproject.toml": UV_TIED.replace("TEAM", team.url)})
    options = ["--no-cache", f"--default-index={index.url}", f"--python={sys.executable}"]
    subprocess.run([find_uv_bin(), "lock", "-q", *options], cwd=project.folder, check=True)


@pytest.mark.parametrize("kind", [*TIED, *SEARCHED])
def test_an_index_is_named_until_the_user_configures_it_and_then_it_is_used(project, team, monkeypatch, kind):
    name, text = (TIED | SEARCHED)[kind]
    project.write(f'[python]\nfrom = "{name}"', {name: text.replace("TEAM", team.url.replace("//", "//me:hunter2@"))})
    with pytest.raises(InputError, match=f"{name} .* the index {team.url}, which you have not configured") as caught:
        project.resolve()
    assert "hunter2" not in str(caught.value)
    assert "PIP_EXTRA_INDEX_URL" in caught.value.hint

    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", team.url + "/")
    assert project.resolve() == {"inhouse": "1.0", "leaf": "1.0" if kind in TIED else "5.0"}
    assert "127.0.0.1" not in json.dumps(project.section.to_json())


def test_a_configured_index_that_lacks_the_package_is_not_passed_over(project, team, monkeypatch):
    del team.links["inhouse"]
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", team.url)
    project.write('[python]\nfrom = "pyproject.toml"', {"pyproject.toml": UV_TIED.replace("TEAM", team.url)})
    with pytest.raises(InputError, match=f"takes inhouse from the index {team.url}, which has no such package"):
        project.resolve()


def test_a_locks_second_index_is_named_or_used_and_the_build_finds_the_same_file(
    project, index, team, monkeypatch, home
):
    index.wheel("inhouse", "1.0", files={"namesake.py": ""})
    uv_lock(project, index, team)
    with pytest.raises(InputError, match=f"uv.lock takes inhouse from the index {team.url}, which you have not"):
        project.resolve()
    monkeypatch.setenv("ENVBUILD_MIRROR_PYTHON", f"{index.url} {team.url}")
    assert project.resolve() == {"inhouse": "1.0", "leaf": "1.0"}
    remove_tree(downloads_folder(home))
    (path,) = fetch_all([project.artifact("inhouse")], home).values()
    assert path.read_bytes() == team.files["/files/inhouse-1.0-py3-none-any.whl"]


def test_a_mirror_that_has_the_very_file_of_a_lock_will_do(project, index, team):
    uv_lock(project, index, team)
    index.add("inhouse-1.0-py3-none-any.whl", team.files["/files/inhouse-1.0-py3-none-any.whl"])
    team.status = 500
    assert project.resolve() == {"inhouse": "1.0", "leaf": "1.0"}


def test_the_highest_build_of_a_wheel_is_locked(project, index):
    for build in ("1", "10", "2"):
        index.add(f"leaf-1.0-{build}-py3-none-any.whl", wheel("leaf", "1.0", files={"build": build})[1])
    project.write('[python]\npackages = ["leaf"]').resolve()
    assert project.artifact("leaf").filename == "leaf-1.0-10-py3-none-any.whl"


def test_a_choice_of_ranges_leaves_out_the_versions_between_them(project, index):
    for version in ("1.0", "2.0", "3.0"):
        index.wheel("leaf", version)
    files = {"pyproject.toml": '[tool.poetry.dependencies]\nleaf = "^1.0 || ^3.0"'}
    assert project.write('[python]\nfrom = "pyproject.toml"\npackages = ["leaf<3"]', files).resolve() == {"leaf": "1.0"}
