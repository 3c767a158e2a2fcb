import shutil

import pytest
from support.commands import ROOT


@pytest.fixture
def sample(tmp_path, monkeypatch):
    """A copy of the format samples. Its home is the current one, and holds the signed image `sample`."""
    folder = shutil.copytree(ROOT / "tests/formats/1", tmp_path / "sample")
    (folder / "changes").rename(folder / "home/changes")
    monkeypatch.setenv("ENVBUILD_HOME", str(folder / "home"))
    monkeypatch.chdir(folder)
    return folder
