import itertools
import logging
import os

import pytest
from support.workspaces import FolderMachine, Session


@pytest.fixture(autouse=True)
def _no_git_settings_of_the_user(monkeypatch, tmp_path):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "xdg"))


@pytest.fixture
def said(caplog, monkeypatch):
    """The captured log. Its `text` holds everything that the user was told."""
    monkeypatch.setattr(logging.getLogger("envbuild"), "propagate", True)
    caplog.set_level(logging.INFO, "envbuild")
    return caplog


@pytest.fixture
def host(tmp_path):
    """The path for the host's folder. It does not exist yet."""
    return tmp_path / "host"


@pytest.fixture
def enter(home, tmp_path):
    """A function that copies a folder into a new `FolderMachine`, and returns the `Session`."""
    numbers = itertools.count()
    return lambda folder, **options: Session(folder, FolderMachine(tmp_path / f"guest{next(numbers)}"), home, **options)
