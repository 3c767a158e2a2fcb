"""Locking with `project = true`. tests/lab/test_python_project.py installs such projects in real guests."""

import pytest

from envbuild import EnvbuildError, InputError
from envbuild_builder.ecosystems.python.local.packages import local_packages, may_name_folders
from envbuild_builder.ecosystems.python.readers.source import read_wanted
from envbuild_builder.lock.file import input_digests
from envbuild_core.guest_layout import PROJECT_INSTALLER, VENV

SPEC = '[python]\nfrom = "{}"\nproject = true\n'
UV_LOCK = """
version = 1
manifest = { members = ["mine", "core", "aside", "tasks"] }
package = [
  { name = "mine", source = { editable = "." }, dependencies = [{ name = "core" }, { name = "vendored" }] },
  { name = "core", source = { editable = "libs/core" } },
  { name = "aside", source = { editable = "libs/aside" } },
  { name = "tasks", source = { virtual = "tasks" } },
  { name = "vendored", source = { directory = "../vendored" } },
]
"""


def package(name, more="", requires='"backend"', backend="backend"):
    return f'[build-system]\nrequires = [{requires}]\nbuild-backend = "{backend}"\n[project]\nname = "{name}"\n{more}\n'


UV_WORKSPACE = {
    "uv.lock": UV_LOCK,
    "pyproject.toml": package("mine"),
    "libs/core/pyproject.toml": package("core"),
    "libs/aside/pyproject.toml": package("aside"),
    "../vendored/setup.py": "setup(name=compute())",
}


def listed(project):
    spec = project.spec
    options = spec.options["python"]
    return local_packages(spec.path, options, read_wanted(spec.path, spec.release, options))


def versions(project, hashes):
    return {each.name: each.version for each in project.section.artifacts if each.sha256 in hashes}


def test_a_build_environment_is_solved_apart_and_keeps_its_pins(project, index):
    for version in ("1.0", "2.0", "3.0"):
        index.wheel("shared", version)
        index.wheel("array", version)
    index.wheel("backend", "1.0", ["shared>=2", "array"])
    project.write(
        SPEC.format("pyproject.toml"), {"pyproject.toml": package("mine", 'dependencies = ["shared<2", "array<3"]')}
    )
    project.resolve()
    assert {each.name: each.version for each in project.section.artifacts if each.install} == {
        "pip": "25.0",
        "shared": "1.0",
        "array": "2.0",
    }
    expected = {"backend": "1.0", "shared": "3.0", "array": "2.0"}
    assert versions(project, project.section.projects[0].build_requires) == expected
    assert all(each.installed for each in project.section.artifacts)

    index.wheel("backend", "1.1", ["shared>=2", "array"])
    project.resolve()
    assert versions(project, project.section.projects[0].build_requires) == expected
    project.resolve(upgrade=["backend"])
    assert versions(project, project.section.projects[0].build_requires) == expected | {"backend": "1.1"}


def test_no_index_supplies_a_namesake_of_the_project(project, index, caplog):
    index.wheel("mine", "9.0")
    index.wheel("plugin", "1.0", ["Mine>=1"])
    files = {"pyproject.toml": package("mine", 'dependencies = ["leaf"]', requires=""), "all.txt": "plugin\nmine"}
    assert project.write(SPEC.format("all.txt"), files).resolve() == {"plugin": "1.0"}
    assert 'depends on leaf, which the spec does not ask for; add "." to `packages`' in caplog.text


def test_the_manager_is_pinned_within_the_projects_range_unless_the_venv_has_it(project, index):
    for version in ("0.8", "0.9"):
        index.wheel("uv", version)
    files = {"uv.lock": "version = 1", "pyproject.toml": '[tool.uv]\nrequired-version = "<0.9"'}
    project.write(SPEC.format("uv.lock"), files).resolve()
    assert versions(project, project.section.manager.requires) == {"uv": "0.8"}
    assert not project.artifact("uv").install
    project.write(SPEC.format("uv.lock") + 'packages = ["uv"]').resolve()
    assert project.section.manager is None


def test_a_build_requirement_that_cannot_be_had_names_its_package(project, index):
    project.write(SPEC.format("pyproject.toml"), {"pyproject.toml": package("mine")})
    with pytest.raises(EnvbuildError, match="backend was not found") as raised:
        project.resolve()
    assert f"building {project.folder}/pyproject.toml" in raised.value.hint


def test_only_a_spec_with_project_gets_the_step_and_the_variables(project):
    rest = '[env]\nUV_NO_SYNC = "0"\n[sandbox]\nprepare = ["true"]'
    spec = project.write(SPEC.format("uv.lock") + rest).spec
    assert spec.sandbox.prepare == (PROJECT_INSTALLER, "true")
    assert spec.env == {"UV_NO_SYNC": "0", "UV_PROJECT_ENVIRONMENT": VENV, "VIRTUAL_ENV": VENV}
    spec = project.write(f'[python]\nfrom = "uv.lock"\n{rest}').spec
    assert (spec.sandbox.prepare, spec.env) == (("true",), {"UV_NO_SYNC": "0"})


def test_every_member_and_path_dependency_of_a_uv_workspace_is_installed(project):
    found = [(each.name, each.folder) for each in listed(project.write(SPEC.format("uv.lock"), UV_WORKSPACE))]
    assert found == [("", "../vendored"), ("aside", "libs/aside"), ("core", "libs/core"), ("mine", ".")]


def test_the_lock_goes_stale_only_when_a_build_needs_something_else(project):
    def digest(files):
        return input_digests(project.write(SPEC.format("uv.lock"), files).spec)["python"]

    first = digest(UV_WORKSPACE)
    edits = {"mine.py": "new", "libs/core/pyproject.toml": package("core", 'version = "2"\nscripts.new = "core:main"')}
    assert digest(edits) == first
    assert digest({"libs/core/pyproject.toml": package("core", requires='"backend>=2"')}) != first


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('source = { editable = "." }\nsource = { registry = "x" }', False),
        ('source = { editable = "./a" }', True),
        ('source = { directory = "../a" }', True),
        ('[package.source]\ntype = "directory"', True),
        ('name = "a"\npath = "./a"', True),
        ('url = "file:///${PROJECT_ROOT}/a"', True),
        ('{"default": {"a": {"editable": true, "file": "a"}}}', True),
        ('[packages.directory]\npath = "a"', True),
    ],
)
def test_a_lock_that_names_a_folder_is_recognised_without_parsing(tmp_path, text, expected):
    (tmp_path / "lock").write_text(text)
    assert may_name_folders(tmp_path / "lock") == expected


@pytest.mark.parametrize(
    ("files", "backend", "names"),
    [
        (
            {"setup.py": "setup(use_scm_version=True)"},
            "setuptools.build_meta:__legacy__",
            "setuptools setuptools-scm wheel",
        ),
        ({"pyproject.toml": '[tool.poetry]\nname = "mine"'}, "poetry.core.masonry.api", "poetry-core"),
        (
            {"pyproject.toml": package("mine", "", '"poetry>=0.12"', "poetry.masonry.api")},
            "poetry.core.masonry.api",
            "poetry-core",
        ),
        (
            {
                "pyproject.toml": package(
                    "mine", '[tool.hatch.build.hooks.custom]\ndependencies = ["hooked"]', "", "hatchling.build"
                )
            },
            "hatchling.build",
            "editables hooked",
        ),
        (
            {"pyproject.toml": package("mine", '[tool.pdm.build]\neditable-backend = "editables"', "", "pdm.backend")},
            "pdm.backend",
            "editables",
        ),
        ({"pyproject.toml": package("mine", "", "\"mac; os_name == 'nt'\"", "mesonpy")}, "mesonpy", "ninja patchelf"),
    ],
)
def test_what_a_backend_asks_for_when_it_runs_is_foreseen(project, files, backend, names):
    (found,) = listed(project.write("[python]\nproject = true", files))
    assert (found.system.backend, sorted({need.name for need in found.build_needs})) == (backend, names.split())


@pytest.mark.parametrize("setting", ["poetry]\npackage-mode", "uv]\npackage", "pdm]\ndistribution"])
def test_a_project_that_says_it_is_no_package_is_not_installed(project, setting):
    files = {"pyproject.toml": package("mine", f"[tool.{setting} = false")}
    assert listed(project.write("[python]\nproject = true", files)) == []


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"uv.lock": UV_LOCK.replace("libs/aside", "gone")},
            "aside is the local folder gone, which has no pyproject.toml",
        ),
        ({"uv.lock": UV_LOCK.replace("libs/aside", "a\\u0000b")}, "the folder of aside has a control character"),
        ({"libs/core/pyproject.toml": package("core", requires="1")}, "core/pyproject.toml: `build-system.requires`"),
        ({"pyproject.toml": package("mine", requires='"a b"')}, "the build requirements: 'a b' is not a Python"),
        (
            {"pyproject.toml": package("mine", "[tool.uv.sources]\nbackend = { workspace = true }")},
            "the build requirement backend does not come from an index",
        ),
    ],
)
def test_a_package_that_cannot_be_built_is_named(project, files, message):
    with pytest.raises(InputError, match=message):
        listed(project.write(SPEC.format("uv.lock"), UV_WORKSPACE | files))
