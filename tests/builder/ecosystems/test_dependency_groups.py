"""Dependency groups in a project's pyproject.toml: what they resolve to, and the errors for bad ones."""

from itertools import pairwise

import pytest

from envbuild_builder.ecosystems.python.readers.project import add_project
from envbuild_builder.ecosystems.python.wanted import Wanted
from envbuild_builder.spec.releases import RELEASES
from envbuild_core import limits
from envbuild_core.errors import InputError


@pytest.fixture
def needs(tmp_path):
    """`needs(table)` gives the requirements of the group `dev`, in a project with that [dependency-groups] table."""

    def read(table):
        (tmp_path / "pyproject.toml").write_text(f'[project]\nname = "mine"\n[dependency-groups]\n{table}')
        wanted = Wanted(RELEASES["trixie"])
        add_project(tmp_path, (), wanted, ["dev"])
        return sorted(need.requirement for need in wanted.needs)

    return read


def chain(length):
    """Return a table of `length` groups, starting with `dev`, in which each includes the next."""
    names = ["dev", *(f"g{number}" for number in range(1, length))]
    includes = [f'{name} = [{{ include-group = "{following}" }}]\n' for name, following in pairwise(names)]
    return "".join(includes) + f'{names[-1]} = ["leaf"]'


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ('Dev = ["A>=1", { include-group = "Unit_Tests" }]\n"unit.tests" = ["b"]', ["a>=1", "b"]),
        ("dev = [\"a; sys_platform == 'win32'\", \"b; sys_platform == 'linux'\"]", ["b"]),
        ('dev = ["a"]\nunused = "not a list"\nloop = [{ include-group = "loop" }]', ["a"]),
        ('dev = ["a"]\nDEV = ["b"]', ["b"]),
        ('dev = ["a\\n", { include-group = "more", note = "why" }]\nmore = ["b"]', ["a", "b"]),
        ('other = ["a"]', []),
        (chain(limits.MAX_INCLUDE_DEPTH), ["leaf"]),
    ],
    ids=["includes", "markers", "unused", "duplicate", "untidy", "no dev", "deepest"],
)
def test_groups_are_resolved(needs, table, expected):
    assert needs(table) == expected


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('dev = [{ include-group = "a" }]\na = [{ include-group = "dev" }]', "includes itself"),
        (chain(limits.MAX_INCLUDE_DEPTH + 1), "groups deep"),
        ('dev = [{ include-group = "absent" }]', "there is no group `absent`"),
        ('dev = "pytest"', "no group `dev` that is a list"),
        ('dev = ["pytest=8"]', "is not a Python requirement"),
        ('dev = [{ include = "a" }]', "is not a Python requirement"),
        ('dev = ["https://me:hunter2@example.com/a.whl"]', "is not a Python requirement"),
    ],
    ids=["loop", "too deep", "absent", "not a list", "bad requirement", "bad table", "password"],
)
def test_a_bad_group_is_an_error_that_names_the_file_and_the_next_step(needs, tmp_path, table, message):
    with pytest.raises(InputError, match=message) as caught:
        needs(table)
    assert str(tmp_path / "pyproject.toml") in caught.value.message
    assert "hunter2" not in caught.value.message
    assert caught.value.hint
