"""Locking Python packages for conda's Python, with the real solvers, against a channel and an index on loopback."""

import json
import tomllib

import pytest
from support.servers.conda import CondaChannel

from envbuild_builder.ecosystems.debian.ecosystem import DebianEcosystem
from envbuild_builder.ecosystems.debian.entries import DebianSection
from envbuild_builder.ecosystems.table import ECOSYSTEMS
from envbuild_builder.lock.file import StaleLockError, input_files, read_fitting_lock
from envbuild_builder.lock.update import update_lock
from envbuild_builder.specfile.starter import write_starter
from envbuild_core.errors import InputError, MalformedError

pytestmark = pytest.mark.slow

FROM_FILE = '[conda]\nfrom = "environment.yml"\n'
WITH_PIP = {"environment.yml": "dependencies: [python=3.12, {pip: [top]}]"}
# The digests that the release which left out pip sections wrote for WITH_PIP, and for `packages = ["leaf"]` beside it.
RELEASED = {
    "conda": "sha256:9c90919b0ae30fecb431d38c23d1e76ada31837663ec38fb2d5702ec197f2a4b",
    "python": "sha256:a2bc3206b5fbf6d0fffe48993cc5ca6779071434567634d3fa9af494585b0d38",
}


@pytest.fixture(autouse=True)
def channel(monkeypatch, index):
    """Publish Python in several versions, and a package whose distribution has another name. Debian is not solved."""
    empty = DebianSection(artifacts=(), date="", release="trixie", seed="")
    monkeypatch.setattr(DebianEcosystem, "resolve", lambda *_: empty)
    for version in ("1.0", "2.0"):
        index.wheel("leaf", version)
    index.wheel("top", "1.0", ["leaf"])
    index.wheel("other", "1.0")
    with CondaChannel().running() as channel:
        for version in ("3.7.12", "3.9.4", "3.12.1", "3.13.7", "3.14.0"):
            channel.add("python", version)
        channel.add("pip", "24.0", {"site-packages/pip-24.0.dist-info/METADATA": ""}, noarch="python")
        metadata = 'Name: Leaf\nRequires-Dist: unpackaged\nRequires-Dist: other; extra == "more"\n'
        files = {"site-packages/Leaf-1.0.dist-info/METADATA": metadata}
        channel.add("leaf-base", "1.0", files, noarch="python", depends=["python"])
        channel.add("leaf-old", "1.0", files, noarch="python", depends=["python <3.10"], ending=".tar.bz2")
        monkeypatch.setenv("ENVBUILD_MIRROR_CONDA", channel.url)
        yield channel


def lock(project, **options):
    """Lock the project, check that the lock fits, and return its Python section and that section's pins."""
    section = update_lock(project.spec, project.home, **options)[1].sections["python"]
    assert read_fitting_lock(project.spec).sections["python"] == section
    return section, dict(section.pins())


@pytest.mark.parametrize(
    ("tables", "release", "from_conda"),
    [
        ('[python]\nversion = "3.11"', "bookworm", False),
        ('[python]\nversion = "3.13.5"', "trixie", False),
        ('[python]\nversion = "3.11.9"', "trixie", True),
        ('[python]\nversion = "3.8"', "trixie", True),
        ('[debian]\nrelease = "trixie"\n[python]\nversion = "3.11"', "trixie", True),
        ('[debian]\nrelease = "bookworm"\n[python]\nversion = "3.13"', "bookworm", True),
    ],
)
def test_a_version_is_debians_where_the_release_has_it(project, tables, release, from_conda):
    spec = project.write(tables).spec
    assert (spec.release.name, bool(ECOSYSTEMS["conda"].inputs(spec))) == (release, from_conda)


def test_packages_are_chosen_for_the_exact_python_and_again_when_it_moves(project, index, channel):
    index.wheel("pip", "26.0", python=">=3.10")
    index.wheel("leaf", "3.0", python=">=3.9.5")
    project.write('[python]\nversion = "3.9"\npackages = ["leaf", "other; python_full_version < \'3.9.5\'"]')
    section, pins = lock(project)
    assert (section.version, section.conda_python, section.shares_packages) == ("3.9", "3.9.4", False)
    assert pins == {"leaf": "2.0", "other": "1.0", "pip": "25.0"}
    channel.add("python", "3.9.6")
    section, pins = lock(project, upgrade_packages=["python"])
    assert (section.conda_python, pins) == ("3.9.6", {"leaf": "2.0", "pip": "25.0"})


@pytest.mark.parametrize(
    ("conda", "requirement", "pins", "replaced"),
    [
        ("leaf-base", "top", {"top": "1.0"}, False),
        ("leaf-old", "leaf[more]", {"other": "1.0"}, False),
        ("leaf-base", "leaf>1", {"leaf": "2.0"}, True),
    ],
)
def test_what_conda_installs_satisfies_a_requirement_that_allows_it(
    project, caplog, conda, requirement, pins, replaced
):
    section, found = lock(project.write(f'[conda]\npackages = ["{conda}"]\n[python]\npackages = ["{requirement}"]'))
    assert found == {"pip": "25.0", **pins}
    assert section.shares_packages
    assert section.from_conda == ({} if replaced else {"leaf": "1.0"})
    assert ("rule out conda's leaf 1.0" in caplog.text) == replaced


@pytest.mark.parametrize(("package", "conda_python"), [("leaf-base", "3.13.7"), ("leaf-old", "")])
def test_conda_follows_the_version_if_it_can_and_two_pythons_are_named(project, caplog, package, conda_python):
    section, _ = lock(project.write(f'[conda]\npackages = ["{package}"]\n[python]\nversion = "3.13"'))
    assert (section.version, section.conda_python) == ("3.13", conda_python)
    assert ("two Pythons" in caplog.text) == (not conda_python)


def test_the_pip_section_is_read_as_a_requirements_file(project):
    files = {
        "environment.yml": "dependencies: [leaf-base, {pip: [-r more.txt, -e .]}]",
        "more.txt": "top",
        "pyproject.toml": '[project]\nname = "mine"\nrequires-python = ">=3.14"\ndependencies = ["other"]',
    }
    assert lock(project.write(FROM_FILE, files))[1] == {"other": "1.0", "pip": "25.0", "top": "1.0"}
    assert {path.name for path in input_files(project.spec)} == set(files)
    with pytest.raises(StaleLockError, match=r"\[python\]"):
        read_fitting_lock(project.write(FROM_FILE, {"more.txt": "top; python_version < '3.14'"}).spec)
    with pytest.raises(InputError, match=r"environment\.yml: `pip` entry 2: 'top=1' is not"):
        lock(project.write(FROM_FILE, {"environment.yml": "dependencies: [leaf-base, {pip: [other, top=1]}]"}))


def test_a_lock_is_stale_once_the_file_gains_a_pip_section(project):
    update_lock(project.write(FROM_FILE, {"environment.yml": "dependencies: [python=3.12]"}).spec, project.home)
    with pytest.raises(StaleLockError):
        read_fitting_lock(project.write(FROM_FILE, WITH_PIP).spec)


def test_a_python_that_is_too_old_for_a_venv_loses_the_pip_section_with_a_warning(project, caplog):
    project.write(FROM_FILE, {"environment.yml": "dependencies: [python=3.7, {pip: [top]}]"})
    assert "python" not in update_lock(project.spec, project.home)[1].sections
    assert "its pip section is left out" in caplog.text


@pytest.mark.parametrize("table", ["", '[python]\npackages = ["leaf"]'])
def test_a_released_lock_fits_as_it_is_and_the_next_lock_has_one_python(project, caplog, table):
    lock(project.write(FROM_FILE + table, WITH_PIP))
    released = json.loads(project.spec.lock_path.read_text())
    released["conda"] = {"inputs": RELEASED["conda"], "artifacts": released["conda"]["artifacts"]}
    released["python"] = {"inputs": RELEASED["python"], "version": "3.13", "artifacts": []}
    if not table:
        del released["python"]
    project.spec.lock_path.write_text(json.dumps(released))
    assert read_fitting_lock(project.spec, warn=True).to_json() == released
    assert "was made without some of the project's settings" in caplog.text
    section, pins = lock(project)
    assert (section.conda_python, pins["top"]) == ("3.12.1", "1.0")


def test_a_damaged_conda_package_is_named(project, channel):
    channel.add("broken", "1.0", info={"paths.json": {"paths": 3}}, depends=["python"])
    with pytest.raises(MalformedError, match=r"broken-1\.0-0\.conda cannot be read"):
        lock(project.write('[conda]\npackages = ["broken"]\n[python]\npackages = ["top"]'))


@pytest.mark.parametrize(
    ("python", "required", "version"),
    [
        ("python", ">=3.9", None),
        ("python=3.9", ">=3.9", None),
        ("python 3.9.* *_cpython", ">=3.9", None),
        ("'python>=3.9,<3.13'", ">=3.9", None),
        ("'python >=3.9'", "<3.13", "3.12"),
        ("python", ">=3.14", "3.14"),
        ("leaf-base", ">=3.9", "3.13"),
    ],
)
def test_init_leaves_python_and_the_tests_packages_to_the_environment_file(project, python, required, version):
    files = {
        "environment.yml": f"dependencies: [{python}, pytest]",
        "pyproject.toml": f'[project]\nname = "mine"\nrequires-python = "{required}"\ndependencies = ["leaf"]\n'
        '[dependency-groups]\ndev = ["pytest"]',
    }
    project.write("", files).spec.path.unlink()
    starter = write_starter(project.folder)
    table = tomllib.loads(starter.path.read_text())["python"]
    assert (table.pop("version", None), table) == (version, {"from": "pyproject.toml", "groups": []})
    assert (starter.left_out, starter.test_commands) == ((), ("python -m pytest",))
