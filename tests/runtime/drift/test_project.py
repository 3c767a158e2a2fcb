"""What a sandbox installed from its workspace as it started is not drift, and nothing else is set aside with it."""

import pytest

from envbuild_attest.scan.difference import Change
from envbuild_runtime.drift.project import InstalledProject, without_projects

PROJECT = InstalledProject.parse("Installed mine 1.0 from /workspace")
DETAILS = {"ecosystem": "pypi", "name": "mine", "version": "1.0", "modified": False, "location": "/opt/venv/lib/mine"}


@pytest.mark.parametrize("location", ["/opt/venv/lib/mine", "/workspace/build/mine"])
def test_the_installed_project_is_set_aside(location):
    assert without_projects([Change("mine", None, DETAILS | {"location": location})], [PROJECT]) == ()


@pytest.mark.parametrize(
    "other", [{"name": "other"}, {"version": "2"}, {"modified": True}, {"location": "/tmp/mine"}, {"ecosystem": "npm"}]
)
def test_any_other_package_is_drift(other):
    changes = (Change("mine", None, DETAILS | other), Change("mine", DETAILS, None))
    assert without_projects(changes, [PROJECT]) == changes
