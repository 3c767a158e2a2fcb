"""A lock that envbuild 0.1.0 made still fits its spec. Today's rules for Python projects apply at the next `lock`."""

import json

import pytest
from support.commands import ROOT
from support.samples.images import write_tree

import envbuild
from envbuild_builder.lock.file import input_digests, input_files, read_fitting_lock
from envbuild_builder.specfile.loading import load_spec
from envbuild_core import progress

PROJECT = '[project]\nname = "mine"\ndependencies = ["leaf"]\n[dependency-groups]\ndev = ["tool"]\ntest = ["tester"]\n'
UV_LOCK = """version = 1
[[package]]
name = "mine"
source = { virtual = "." }
dev-dependencies = { dev = [{ name = "tool" }], test = [] }
[[package]]
name = "tool"
version = "1"
source = { git = "https://a.test/tool#c0ffee" }
"""
DEFAULT_GROUPS = '[tool.uv]\ndefault-groups = ["test"]'
TIED = '[tool.uv]\nsources.leaf = { index = "a" }\nindex = [{ name = "a", url = "https://a.test/simple" }]'
POETRY_GROUP = '[tool.poetry.group.lint.dependencies]\nlinter = "^1"'

# For each case: the file in `from`, the rest of [python], the project's files, and whether today's rules differ.
CASES = {
    "plain lock": ("uv.lock", "", {"uv.lock": UV_LOCK, "pyproject.toml": PROJECT}, False),
    "chosen groups": ("uv.lock", 'groups = ["dev"]', {"uv.lock": UV_LOCK, "pyproject.toml": DEFAULT_GROUPS}, False),
    "default groups": ("uv.lock", "", {"uv.lock": UV_LOCK, "pyproject.toml": DEFAULT_GROUPS}, True),
    "broken project": ("uv.lock", "", {"uv.lock": UV_LOCK, "pyproject.toml": "["}, True),
    "plain project": ("pyproject.toml", "", {"pyproject.toml": PROJECT}, False),
    "tied index": ("pyproject.toml", "", {"pyproject.toml": PROJECT + TIED}, True),
    "poetry group": ("pyproject.toml", "", {"pyproject.toml": PROJECT + POETRY_GROUP}, True),
    "pip index": ("r.txt", "", {"r.txt": "-i https://a.test/simple\nleaf"}, True),
}
# The digest that envbuild 0.1.0 stores for the inputs of each case's [python].
RELEASED = {
    "plain lock": "sha256:63ab89fd2e2ba4ca2860a2c2d7ee3029657b2a2be9e713a577f59eb35b356e0a",
    "chosen groups": "sha256:63ab89fd2e2ba4ca2860a2c2d7ee3029657b2a2be9e713a577f59eb35b356e0a",
    "default groups": "sha256:63ab89fd2e2ba4ca2860a2c2d7ee3029657b2a2be9e713a577f59eb35b356e0a",
    "broken project": "sha256:63ab89fd2e2ba4ca2860a2c2d7ee3029657b2a2be9e713a577f59eb35b356e0a",
    "plain project": "sha256:388a7bb873617ab055d318b8ae05c48ff1fc2eb3380762188832218c479acfa6",
    "tied index": "sha256:388a7bb873617ab055d318b8ae05c48ff1fc2eb3380762188832218c479acfa6",
    "poetry group": "sha256:388a7bb873617ab055d318b8ae05c48ff1fc2eb3380762188832218c479acfa6",
    "pip index": "sha256:a2bc3206b5fbf6d0fffe48993cc5ca6779071434567634d3fa9af494585b0d38",
}
TOOL = {"name": "tool", "version": "1", "install": True, "kind": "sdist", "registry": "git", "path": "tool/tool.tar"}


def released(folder, case):
    """Write a case's project with the lock that the release made for it, and return the spec."""
    source, more, files, _ = CASES[case]
    write_tree(folder, {"envbuild.toml": 'name = "a"'})
    debian = {"inputs": input_digests(load_spec(folder / "envbuild.toml"))["debian"]}
    write_tree(folder, {"envbuild.toml": f'name = "a"\n[python]\nfrom = "{source}"\n{more}', **files})
    artifacts = [TOOL | {"size": 1, "sha256": "0" * 64}] if source == "uv.lock" else []
    python = {"inputs": RELEASED[case], "version": "3.13", "artifacts": artifacts}
    lock = json.loads((ROOT / "tests/formats/1/project/envbuild.lock").read_text())
    lock = {key: lock[key] for key in ("format", "platform")} | {"debian": lock["debian"] | debian, "python": python}
    (folder / "envbuild.lock").write_text(json.dumps(lock))
    return load_spec(folder / "envbuild.toml")


@pytest.mark.parametrize("case", CASES)
def test_a_released_lock_still_fits_and_the_check_says_if_locking_would_change_it(tmp_path, caplog, monkeypatch, case):
    monkeypatch.setattr(progress.LOGGER, "propagate", True)
    spec = released(tmp_path, case)
    assert not envbuild.lock(spec.path, check=True).changed
    assert ("run `envbuild lock" in caplog.text) == CASES[case][3]
    assert tmp_path / CASES[case][0] in input_files(spec)


@pytest.mark.parametrize("case", sorted(CASES.keys() - {"broken project"}))
def test_the_next_lock_resolves_again_only_where_the_rules_differ(tmp_path, case):
    assert (input_digests(released(tmp_path, case))["python"] != RELEASED[case]) == CASES[case][3]


def test_a_package_from_git_keeps_its_address_though_todays_rules_leave_it_out(tmp_path):
    (tool,) = read_fitting_lock(released(tmp_path, "default groups")).sections["python"].artifacts
    assert tool.origin == "git+https://a.test/tool@c0ffee"


def test_a_released_lock_still_goes_stale(tmp_path):
    spec = released(tmp_path, "default groups")
    write_tree(tmp_path, {"uv.lock": UV_LOCK.replace("c0ffee", "decade")})
    with pytest.raises(envbuild.StaleLockError, match=r"what \[python\] asks for changed"):
        envbuild.lock(spec.path, check=True)
