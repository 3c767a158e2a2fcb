import os
from dataclasses import replace

import pytest
from support.samples.images import write_tree
from support.servers.mirrors import NpmRegistry, PythonIndex

from envbuild_builder import ecosystems
from envbuild_builder.lock.file import input_digests
from envbuild_builder.spec.loading import load_spec


@pytest.fixture(autouse=True)
def _no_mirrors_of_the_user(monkeypatch, tmp_path):
    for name in os.environ.copy():
        if name.upper().startswith(("PIP_", "UV_", "NPM_CONFIG_", "HF_")):
            monkeypatch.delenv(name)
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"):
        monkeypatch.setenv(name, str(tmp_path / "user"))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)


@pytest.fixture
def index(monkeypatch):
    """The user's Python index. It has pip, as every image with a venv does."""
    with PythonIndex().running() as index:
        index.wheel("pip", "25.0")
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        yield index


@pytest.fixture
def registry(monkeypatch):
    with NpmRegistry().running() as registry:
        monkeypatch.setenv("npm_config_registry", registry.url)
        yield registry


class Project:
    """A folder with a spec, one ecosystem of which is resolved on top of its last result."""

    def __init__(self, folder, home):
        self.folder, self.home, self.section = folder, home, None

    def write(self, spec, files=None):
        write_tree(self.folder, {"envbuild.toml": f'name = "project"\n{spec}', **(files or {})})
        return self

    @property
    def spec(self):
        return load_spec(self.folder / "envbuild.toml")

    def resolve(self, ecosystem="python", upgrade=()):
        """The version of each package that would be installed, but for pip."""
        request = ecosystems.Request(self.spec, self.home, self.section, frozenset(upgrade), {})
        section = ecosystems.load(ecosystem).resolve(request)
        self.section = replace(section, inputs=input_digests(self.spec)[ecosystem])
        installed = [each for each in section.artifacts if each.details.get("install") and each.name != "pip"]
        return {each.name: each.version for each in installed}

    def artifact(self, name):
        (found,) = [each for each in self.section.artifacts if each.name == name]
        return found


@pytest.fixture
def project(tmp_path, home):
    return Project(tmp_path / "a project, déjà vu", home)
