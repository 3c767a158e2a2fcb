"""Reading pylock.toml files, including those that break the standard in harmless ways."""

import pytest

from envbuild import InputError
from envbuild_builder.ecosystems.python.options import PythonOptions
from envbuild_builder.ecosystems.python.readers.pylock import read_pylock
from envbuild_builder.ecosystems.python.wanted import Wanted
from envbuild_builder.spec.releases import DEFAULT_RELEASE

LEAF = 'name = "leaf"\nversion = "1.0"\n'
HASHES = 'hashes = { sha256 = "AB", md5 = "cd" }'


def read(tmp_path, package, version="1.0"):
    path, wanted = tmp_path / "pylock.toml", Wanted(DEFAULT_RELEASE)
    path.write_text(f'lock-version = "{version}"\n[[packages]]\n{package}')
    read_pylock(path, PythonOptions((), path, ("dev",), (), ()), wanted)
    return [need.identity for need in wanted.needs]


@pytest.mark.parametrize(
    ("package", "expected"),
    [
        (LEAF + f'wheels = [{{ path = "leaf-1.0-py3-none-any.whl", {HASHES} }}]', ["leaf==1.0 sha256:ab"]),
        (LEAF + f'sdist = {{ path = "leaf-1.0.tar.bz2", {HASHES} }}', ["leaf==1.0 sha256:ab"]),
        (LEAF + f"wheels = [{{ {HASHES} }}]", ["leaf==1.0 sha256:ab"]),
        ('name = "Le_af"\nversion = "1.0"', ["le-af==1.0"]),
        (
            'name = "leaf"\nvcs = { type = "git", url = "https://a.test/b", commit-id = "c", subdirectory = "d" }',
            ["leaf @ git+https://a.test/b@c#subdirectory=d"],
        ),
        (LEAF + 'archive = { url = "https://a.test/b.zip", hashes = {} }', ["leaf==1.0 @ https://a.test/b.zip"]),
        ("marker = \"os_name == 'nt'\"\nversion = 1", []),
        ('name = "mine"\ndirectory = { path = "." }', []),
    ],
)
def test_a_package_gives_its_pin_whether_or_not_it_conforms(tmp_path, package, expected):
    assert read(tmp_path, package) == expected


def test_a_later_minor_version_is_read_in_silence(tmp_path, caplog):
    assert (read(tmp_path, LEAF, version="1.1"), caplog.text) == (["leaf==1.0"], "")


@pytest.mark.parametrize(
    ("package", "problem"),
    [
        (LEAF + 'vcs = { type = "git", url = "https://a.test/b" }', "`vcs.commit-id` of the package leaf: Missing"),
        ('name = "leaf"\nversion = "one"', "`version` of the package leaf: Invalid version"),
        ('name = "leaf"', "`version` is missing for the package leaf"),
    ],
)
def test_an_unusable_package_names_the_file_the_entry_and_the_next_step(tmp_path, package, problem):
    with pytest.raises(InputError, match=f"pylock.toml is not a valid lock: {problem}") as caught:
        read(tmp_path, package)
    assert "make it again" in caught.value.hint
