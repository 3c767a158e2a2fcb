"""The npm resolver, with the real npm and a registry on loopback."""

import json
import subprocess

import pytest

from envbuild import EnvbuildError

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _packages(registry):
    registry.add("leaf", "1.0.0")
    registry.add("leaf", "2.0.0")
    optional = {"for-linux": "1", "for-mac": "1", "for-musl": "1"}
    registry.add("@team/top", "1.0.0", dependencies={"leaf": "^1"}, optionalDependencies=optional)
    registry.add("for-linux", "1.0.0", os=["linux"], cpu=["x64"])
    registry.add("for-mac", "1.0.0", os=["darwin"])
    registry.add("for-musl", "1.0.0", os=["linux"], libc=["musl"])


def places(project):
    return {target: f"{a.name}@{a.version}" for a in project.section.artifacts for target in a.targets}


LAID_OUT = {
    "/node_modules/@team/top": "@team/top@1.0.0",
    "/node_modules/@team/top/node_modules/leaf": "leaf@1.0.0",
    "/node_modules/for-linux": "for-linux@1.0.0",
    "/node_modules/leaf": "leaf@2.0.0",
    "/node_modules/old": "leaf@1.0.0",
}


def test_scoped_aliased_nested_and_optional_packages(project):
    project.write('[npm]\npackages = ["@team/top", "leaf@2", "old@npm:leaf@1"]').resolve("npm")
    assert places(project) == LAID_OUT
    assert project.section.debian_packages == ("nodejs",)
    assert "127.0.0.1" not in json.dumps(project.section.to_json())


def test_a_package_lock_keeps_its_pins_and_the_specs_packages_go_beside_them(project, registry):
    manifest = {"dependencies": {"@team/top": "1", "leaf": "2"}, "devDependencies": {"old": "npm:leaf@1"}}
    project.write('[npm]\nfrom = "package-lock.json"\npackages = ["tool"]', {"package.json": json.dumps(manifest)})
    subprocess.run(["npm", "install", "--package-lock-only", "--no-audit"], cwd=project.folder, check=True)
    registry.add("leaf", "2.5.0")
    registry.add("tool", "1.0.0", dependencies={"leaf": "^2.5"})
    project.resolve("npm")
    tool = {"/node_modules/tool": "tool@1.0.0", "/node_modules/tool/node_modules/leaf": "leaf@2.5.0"}
    assert places(project) == {f"/workspace{place}": package for place, package in LAID_OUT.items()} | tool


def test_pins_are_kept_until_they_are_named(project, registry):
    project.write('[npm]\npackages = ["leaf@2"]').resolve("npm")
    registry.add("leaf", "2.5.0")
    assert project.write('[npm]\npackages = ["leaf@2", "for-linux"]').resolve("npm")["leaf"] == "2.0.0"
    assert project.resolve("npm", upgrade=["leaf"])["leaf"] == "2.5.0"


def test_a_projects_pins_are_kept_when_its_manifest_grows(project, registry):
    spec = '[npm]\nfrom = "package.json"'
    project.write(spec, {"package.json": '{"dependencies": {"leaf": "2"}}'}).resolve("npm")
    registry.add("leaf", "2.5.0")
    project.write(spec, {"package.json": '{"dependencies": {"leaf": "2", "for-linux": "1"}}'}).resolve("npm")
    assert places(project)["/workspace/node_modules/leaf"] == "leaf@2.0.0"


def test_a_workspace_with_no_lock_is_solved_and_keeps_its_pins(project, registry):
    member = {"name": "lib", "version": "1.0.0", "bin": "cli.js", "dependencies": {"leaf": "1"}}
    manifest = {"workspaces": ["packages/*"], "dependencies": {"leaf": "2", "lib": "*"}}
    files = {"package.json": json.dumps(manifest), "packages/lib/package.json": json.dumps(member)}
    project.write('[npm]\nfrom = "package.json"', files).resolve("npm")
    registry.add("leaf", "1.5.0")
    project.resolve("npm")
    assert places(project) == {
        "/workspace/node_modules/leaf": "leaf@2.0.0",
        "/workspace/packages/lib/node_modules/leaf": "leaf@1.0.0",
    }
    assert project.section.links["/workspace/node_modules/.bin/lib"] == "../lib/cli.js"


def test_no_script_runs_and_the_projects_npmrc_is_not_obeyed(project, registry, tmp_path):
    scripts = dict.fromkeys(("preinstall", "postinstall", "prepare"), f"touch {tmp_path}/marker")
    for name in ("allowed", "denied"):
        registry.add(name, "1.0.0", scripts=scripts)
    manifest = {"dependencies": {"allowed": "1", "denied": "1"}, "scripts": scripts}
    files = {"package.json": json.dumps(manifest), ".npmrc": f"registry={registry.url}/elsewhere\n"}
    project.write('[npm]\nfrom = "package.json"\nallow_scripts = ["allowed"]', files).resolve("npm")
    assert [each.name for each in project.section.artifacts if each.scripts] == ["allowed"]
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    ("package", "cause"),
    [("laef", "check the package's name"), ("leaf@9", "leaf@9"), ("a@github:b/c", "is not a package in a registry")],
)
def test_what_cannot_be_resolved_names_its_cause(project, package, cause):
    with pytest.raises(EnvbuildError, match=cause):
        project.write(f'[npm]\npackages = ["{package}"]').resolve("npm")
