"""`project = true` in real guests, with real backends. test_python_managers.py covers the four managers."""

import json

import pytest
from support.commands import envbuild, envbuild_json
from support.samples.images import write_tree
from support.sbom import components
from support.workspaces import git, repository

from envbuild import PrepareError, Sandbox

pytestmark = pytest.mark.usefixtures("in_workshop")
EXTENSION = """
#include <Python.h>
static PyObject *answer(PyObject *self, PyObject *none) { return PyLong_FromLong(42); }
static PyMethodDef methods[] = {{"answer", answer, METH_NOARGS}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast", 0, -1, methods};
PyMODINIT_FUNC PyInit_fast(void) { return PyModule_Create(&module); }
"""
COMPILED = {
    "envbuild.toml": 'name = "compiled-lab"\n[python]\nfrom = "requirements.txt"\nproject = true\n',
    "requirements.txt": "-e .[more]\n",
    "pyproject.toml": """
        [build-system]
        requires = ["setuptools>=77", "setuptools-scm>=8"]
        [project]
        name = "mine"
        dynamic = ["version"]
        optional-dependencies = { more = ["packaging==21.3"] }
        scripts = { mine = "mine:main" }
        [tool.setuptools_scm]
        version_file = "src/mine/_version.py"
    """,
    "setup.py": "from setuptools import Extension, setup\nsetup(ext_modules=[Extension('mine.fast', ['fast.c'])])\n",
    "fast.c": EXTENSION,
    "src/mine/__init__.py": "from mine.fast import answer\ndef main(): print(answer())\n",
    ".gitignore": "*.so\n",
}
FROM_CONDA = {
    "envbuild.toml": 'name = "from-conda-lab"\n[conda]\npackages = ["python=3.8", "six"]\n[python]\nproject = true\n',
    "pyproject.toml": """
        [build-system]
        requires = ["hatchling"]
        build-backend = "hatchling.build"
        [project]
        name = "mine"
        version = "1"
        dependencies = ["six"]
        scripts = { mine = "mine:main" }
    """,
    "mine.py": "import six, sys\ndef main(): print(sys.version_info[:2], six.__file__)\n",
}


@pytest.fixture(scope="module")
def compiled(workshop, tmp_path_factory):
    project = repository(tmp_path_factory.mktemp("compiled") / "project", COMPILED)
    git(project, "tag", "v1.2.3")
    for command in ("lock", "sign"):
        envbuild(command, cwd=project, home=workshop.home)
    return project


def test_a_compiled_project_is_installed_editable_with_its_version_from_git(compiled, caplog):
    caplog.set_level("INFO", "envbuild")
    with Sandbox(compiled / "envbuild.toml", workspace=compiled) as box:
        assert box.run("mine").stdout == "42\n"
        frozen = box.run("pip list --format=freeze").stdout.split()
        assert [each for each in frozen if not each.startswith(("pip=", "pyparsing="))] == [
            "mine==1.2.3",
            "packaging==21.3",
        ]
        assert box.run('echo "${PYTHONPATH-unset}"').stdout == "unset\n"
        assert not box.drift()
        assert box.run("echo 'def main(): print(7)' >src/mine/__init__.py; mine; git checkout -q src").stdout == "7\n"
    assert "The project's build changed src/mine/_version.py, which counts" in caplog.text
    assert box.saved_changes.summary == "1 added"
    box.saved_changes.discard()


def test_the_build_requirements_are_in_the_sbom_and_the_source_is_not_in_the_image(compiled):
    listed = [(each["name"], each.get("version")) for each in components(envbuild_json("sbom", cwd=compiled))]
    assert {"setuptools", "setuptools-scm", "gcc", "git"} <= {name.replace("_", "-") for name, _ in listed}
    assert len({version for name, version in listed if name == "packaging"}) >= 2
    envbuild("verify", "--deep", cwd=compiled)
    before = envbuild_json("build", cwd=compiled)
    write_tree(compiled, {"fast.c": EXTENSION + "\n", "setup.py": COMPILED["setup.py"] + "# edited\n"})
    envbuild("lock", "--check", cwd=compiled)
    assert envbuild_json("build", cwd=compiled) == before
    git(compiled, "checkout", ".")


def test_a_sandbox_without_the_project_starts_and_says_so(compiled, tmp_path):
    assert "the sandbox has no workspace" in envbuild("run", "--", "true", cwd=compiled).stderr
    write_tree(tmp_path, {"pyproject.toml": '[project]\nname = "other"'})
    said = envbuild("run", "--workspace", tmp_path, "--", "true", cwd=compiled).stderr
    assert "the workspace does not hold the source: mine" in said


def test_a_build_that_fails_shows_the_compilers_error(compiled, tmp_path):
    broken = repository(tmp_path / "broken", COMPILED | {"fast.c": "#error the cause\n"})
    with pytest.raises(PrepareError, match="installing the project failed") as raised:
        Sandbox(compiled / "envbuild.toml", workspace=broken)
    assert "#error the cause" in raised.value.output
    assert "could not build mine in /workspace" in raised.value.output


def test_the_dependencies_may_come_from_conda_alone_on_the_oldest_python(tmp_path):
    project = write_tree(tmp_path / "project", FROM_CONDA)
    for command in ("lock", "sign"):
        envbuild(command, cwd=project)
    locked = json.loads((project / "envbuild.lock").read_text())["python"]["artifacts"]
    assert [each["name"] for each in locked if each["install"]] == ["pip"]
    printed = envbuild(
        "run", "--workspace", ".", "--", "sh", "-c", "cd /; mine; /opt/conda/bin/python -c 'import mine'", cwd=project
    )
    assert printed.stdout == "(3, 8) /opt/conda/lib/python3.8/site-packages/six.py\n"
