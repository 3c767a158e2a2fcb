"""Finding the public Python index, whose address envbuild takes from libraries."""

import os
import subprocess
import sys

import pytest
from packageurl.contrib.url2purl import get_purl
from uv import find_uv_bin

from envbuild_core.net.indexes import own_index_urls, python_index_urls, python_indexes

MIRROR = "https://mirror.example.com/simple"


@pytest.fixture(autouse=True)
def unconfigured(monkeypatch):
    """Hide this machine's own configuration of pip and uv."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_", "ENVBUILD_MIRROR_PYTHON"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_NO_CONFIG", "1")


def test_the_default_index_is_the_one_that_uv_would_use(home):
    options = ["--emit-index-url", "--offline", "--no-cache", "--no-header", "--quiet", "--python", sys.executable]
    command = [find_uv_bin(), "pip", "compile", "-", *options]
    emitted = subprocess.run(command, input="", capture_output=True, text=True, check=True).stdout
    ((index,),) = python_indexes(home)
    assert emitted.split() == ["--index-url", index.url]
    assert own_index_urls(home) == []


def test_the_public_index_brings_the_host_of_its_files(home):
    """The host comes from a private module of pip, so this also fails if a new pip moves that module."""
    index, files = python_index_urls(home)
    assert not index.startswith(files)
    assert str(get_purl(f"{files}/packages/00/00/00/demo-1.0.tar.gz")) == "pkg:pypi/demo@1.0"


def test_a_mirror_brings_no_other_host_and_does_not_need_pip(home, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", MIRROR)
    monkeypatch.setitem(sys.modules, "pip._internal.models.index", None)
    assert python_index_urls(home) == own_index_urls(home) == [MIRROR]
