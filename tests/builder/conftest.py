"""Fixtures for resolving one ecosystem against mirrors on loopback, and for variants of the reference image."""

import os
import shutil
from dataclasses import replace

import pytest
from support.samples.images import write_tree
from support.servers.mirrors import NpmRegistry, PythonIndex

from envbuild_builder.ecosystems.protocol import LockRequest
from envbuild_builder.ecosystems.table import ECOSYSTEMS
from envbuild_builder.lock.file import input_digests
from envbuild_builder.specfile.loading import load_spec


@pytest.fixture
def variant(workshop, base_image, tmp_path):
    """`variant(tables, files)` makes a project with the reference image's lock, and its spec plus `tables`."""

    def make(tables="", files=None, *, setup="[]", folder="project"):
        name = tmp_path.name.removeprefix("test_")
        spec = f'name = "{name}"\nsetup = {setup}\n[debian]\npackages = ["git", "curl"]\n{tables}'
        project = write_tree(tmp_path / folder, {"envbuild.toml": spec, **(files or {})})
        if not (project / "envbuild.lock").exists():
            shutil.copy(workshop.spec(base_image).with_suffix(".lock"), project)
        return project

    return make


@pytest.fixture
def no_user_mirrors(monkeypatch, tmp_path):
    """Hide the mirrors and credentials of whoever runs the tests."""
    for name in os.environ.copy():
        if name.upper().startswith(("PIP_", "UV_", "NPM_CONFIG_", "HF_")):
            monkeypatch.delenv(name)
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"):
        monkeypatch.setenv(name, str(tmp_path / "user"))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)


@pytest.fixture
def index(monkeypatch, no_user_mirrors):
    """The user's Python index. It has pip, as every image with a venv does."""
    with PythonIndex().running() as index:
        index.wheel("pip", "25.0")
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        yield index


@pytest.fixture
def registry(monkeypatch, no_user_mirrors):
    """The user's npm registry."""
    with NpmRegistry().running() as registry:
        monkeypatch.setenv("npm_config_registry", registry.url)
        yield registry


class Project:
    """A folder with a spec. Each call of `resolve` resolves one ecosystem, with the last result as the old lock."""

    def __init__(self, folder, home):
        self.folder, self.home, self.section = folder, home, None

    def write(self, spec, files=None):
        write_tree(self.folder, {"envbuild.toml": f'name = "project"\n{spec}', **(files or {})})
        return self

    @property
    def spec(self):
        return load_spec(self.folder / "envbuild.toml")

    def resolve(self, ecosystem="python", upgrade=()):
        """Return the version of each package that would be installed, except pip."""
        request = LockRequest(self.spec, self.home, self.section, frozenset(upgrade), {})
        section = ECOSYSTEMS[ecosystem].resolve(request)
        self.section = replace(section, inputs=input_digests(self.spec)[ecosystem])
        installed = [each for each in section.artifacts if each.installed and each.name != "pip"]
        return {each.name: each.version for each in installed}

    def artifact(self, name):
        (found,) = [each for each in self.section.artifacts if each.name == name]
        return found


@pytest.fixture
def project(tmp_path, home, no_user_mirrors):
    return Project(tmp_path / "a project, déjà vu", home)
