"""Virtual environments that are made from conda-forge's real Pythons."""

import pytest
from support.commands import envbuild, envbuild_json
from support.samples.images import write_tree
from support.sbom import components

from envbuild import Sandbox

# crcmod has no wheel, and falls back to pure Python in silence if its C extension cannot be compiled.
ALONE = 'name = "python-lab"\n[python]\nversion = "3.8"\npackages = ["crcmod==1.7", "pytest", "markupsafe"]\n'
SHARED = {
    "envbuild.toml": 'name = "python-lab"\n[conda]\nfrom = "environment.yml"\n',
    "environment.yml": "dependencies: [python=3.14, pytest, markupsafe, {pip: [jinja2]}]",
    "work/test_it.py": "import jinja2, markupsafe\ndef test_it():\n"
    "    assert jinja2.__file__.startswith('/opt/venv/') and markupsafe.__file__.startswith('/opt/conda/')\n",
}


@pytest.mark.parametrize(
    ("files", "version", "script"),
    [
        ({"envbuild.toml": ALONE}, "3.8", "python -c 'import crcmod._crcfunext, markupsafe._speedups'; pytest -VV"),
        (SHARED, "3.14", "pytest -q; python -m pytest -q"),
    ],
    ids=["alone", "shared"],
)
def test_the_venv_works_is_reproducible_and_has_valid_bytecode(in_workshop, tmp_path, files, version, script):
    project = write_tree(tmp_path / "project", {"work/empty": "", **files})
    for command in (["lock"], ["build", "--check"], ["sign"], ["verify", "--deep"]):
        envbuild(*command, cwd=project)
    listed = components(envbuild_json("sbom", cwd=project))
    assert [each["name"] for each in listed if each["name"].endswith((".pyc", ".py", ".so"))] == []

    with Sandbox(project / "envbuild.toml", workspace=project / "work") as sandbox:
        result = sandbox.run(["sh", "-ec", f"python -V; pip check; {script}"])
        assert result.exit_code == 0, result.stdout + result.stderr
        assert result.stdout.startswith(f"Python {version}.")
        # Python writes the bytecode of any module that lacks a valid one. pytest also writes its own kind.
        written = sandbox.run(["find", "/opt", "-name", "*.pyc", "!", "-name", "*-pytest-*", "-newermt", "2001-01-01"])
        assert (written.exit_code, written.stdout) == (0, "")
        assert not sandbox.drift().to_json()["packages"]["changed"]
        sandbox.run(["sh", "-c", f"echo >> /opt/venv/lib/python{version}/site-packages/pip/__init__.py"])
        assert [each["name"] for each in sandbox.drift().to_json()["packages"]["changed"]] == ["pip"]
