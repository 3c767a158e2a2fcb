"""Reading the projects of pnpm, Yarn and Bun, and npm's workspaces, against a registry on loopback.

The locks here are written by hand. tests/lab/test_javascript_managers.py has the real managers write and install them.
"""

import json
import logging
import shutil
from dataclasses import replace

import pytest

from envbuild import EnvbuildError
from envbuild_builder.ecosystems.entries import Artifact, LockSection
from envbuild_builder.ecosystems.npm.managers.workspaces import find_members
from envbuild_builder.ecosystems.protocol import LockRequest
from envbuild_builder.ecosystems.table import ECOSYSTEMS
from envbuild_builder.lock.file import input_digests
from envbuild_builder.specfile.loading import load_spec
from envbuild_core.digests import canonical_json, digest_bytes

NPM = ECOSYSTEMS["npm"]
ELSEWHERE = "https://packages.example"
LOCKS = {
    "pnpm": """\
lockfileVersion: '9.0'

importers:
  .:
    dependencies:
      top: {specifier: ^1, version: 1.0.0}
  packages/lib:
    dependencies:
      old: {specifier: 'npm:leaf@1', version: leaf@1.0.0}

packages:
  top@1.0.0:
    resolution: {integrity: <top>, tarball: <elsewhere>/top.tgz}
  leaf@1.0.0:
    resolution: {integrity: <leaf>}
  for-mac@1.0.0:
    resolution: {integrity: <for-mac>}
    os: [darwin]
  helper@1.0.0:
    resolution: {integrity: <helper>}

snapshots:
  top@1.0.0:
    optionalDependencies: {for-mac: 1.0.0}
  leaf@1.0.0: {}
  for-mac@1.0.0:
    dependencies: {helper: 1.0.0}
  helper@1.0.0: {}
""",
    "yarn-classic": """\
# yarn lockfile v1

top@^1:
  version "1.0.0"
  resolved "<elsewhere>/top.tgz"
  integrity <top>
  optionalDependencies:
    for-mac "1"

"old@npm:leaf@1":
  version "1.0.0"
  resolved "<elsewhere>/leaf.tgz"
  integrity <leaf>

for-mac@1:
  version "1.0.0"
  resolved "<elsewhere>/for-mac.tgz"
  dependencies:
    helper "1"

helper@1:
  version "1.0.0"
  resolved "<elsewhere>/helper.tgz"
  integrity <helper>
""",
    "yarn-berry": """\
__metadata:
  version: 8

"shop@workspace:.":
  resolution: "shop@workspace:."
  dependencies: {top: "npm:^1"}
"lib@workspace:packages/lib":
  resolution: "lib@workspace:packages/lib"
  dependencies: {old: "npm:leaf@1"}
"top@npm:^1":
  resolution: "top@npm:1.0.0::__archiveUrl=https%3A%2F%2Fpackages.example%2Ftop.tgz"
  dependencies: {for-mac: "npm:1"}
  checksum: 10c0/01
"old@npm:leaf@1":
  resolution: "leaf@npm:1.0.0"
  checksum: 10c0/02
"for-mac@npm:1":
  resolution: "for-mac@npm:1.0.0"
  dependencies: {helper: "npm:1"}
  conditions: os=darwin
"helper@npm:1":
  resolution: "helper@npm:1.0.0"
  checksum: 10c0/03
""",
    "bun": """\
{
  "lockfileVersion": 1, // with "a comment"
  "workspaces": {
    "": {"name": "shop", "dependencies": {"top": "^1",},},
    "packages/lib": {"name": "lib", "dependencies": {"old": "npm:leaf@1"}},
  },
  "packages": {
    "lib": ["lib@workspace:packages/lib"],
    "top": ["top@1.0.0", "<elsewhere>/top.tgz", {"optionalDependencies": {"for-mac": "1"}}, "<top>"],
    "lib/old": ["leaf@1.0.0", "", {}, "<leaf>"],
    "for-mac": ["for-mac@1.0.0", "", {"dependencies": {"helper": "1"}, "os": "darwin"}, "<for-mac>"],
    "helper": ["helper@1.0.0", "", {}, "<helper>"],
  }
}
""",
}
FILES = {"pnpm": "pnpm-lock.yaml", "yarn-classic": "yarn.lock", "yarn-berry": "yarn.lock", "bun": "bun.lock"}
TOOLS = {
    "pnpm": ["pnpm 10.2.0"],
    "yarn-classic": ["yarn 1.22.0"],
    "yarn-berry": ["@yarnpkg/cli-dist 4.9.1"],
    "bun": ["@oven/bun-linux-x64-baseline 1.2.5", "bun 1.2.5"],
}
MANIFEST = {"name": "shop", "workspaces": ["packages/*"], "dependencies": {"top": "^1"}}
MEMBER = {"name": "lib", "version": "1.0.0", "dependencies": {"old": "npm:leaf@1"}}
every_manager = pytest.mark.parametrize("kind", LOCKS)


@pytest.fixture(autouse=True)
def _packages(registry, caplog):
    caplog.set_level(logging.INFO, "envbuild")
    for name in ("top", "leaf", "helper"):
        registry.add(name, "1.0.0")
    registry.add("for-mac", "1.0.0", os=["darwin"])
    for text in ("npm 11.0.0", "npm 9.0.0", "pnpm 9.0.0", "pnpm 10.1.0", "pnpm 10.2.0", "yarn 1.22.0"):
        registry.add(*text.split())
    for version in ("4.9.1", "4.18.0"):
        registry.add("@yarnpkg/cli-dist", version)
    registry.add("pnpm", "11.0.0", engines={"node": ">=22.13"})
    registry.add("bun", "1.2.5", optionalDependencies={"@oven/bun-linux-x64-baseline": "1.2.5"})
    registry.add("@oven/bun-linux-x64-baseline", "1.2.5")


@pytest.fixture
def write(project, registry):
    """`write(kind)` makes a project. `change` is a replacement in its lock, and other keywords go in package.json."""

    def write(kind, change=("", ""), files=None, spec="", **manifest):
        assert change[0] in LOCKS[kind]
        lock = LOCKS[kind].replace(*change).replace("<elsewhere>", ELSEWHERE)
        for name in ("top", "leaf", "helper", "for-mac"):
            lock = lock.replace(f"<{name}>", registry.versions[name]["1.0.0"]["dist"]["integrity"])
        usual = {
            FILES[kind]: lock,
            "package.json": json.dumps(MANIFEST | manifest),
            "packages/lib/package.json": json.dumps(MEMBER),
            "pnpm-workspace.yaml": "packages: [packages/*]\n",
        }
        return project.write(f'[npm]\nfrom = "{FILES[kind]}"\n{spec}', usual | (files or {}))

    return write


def tools(section):
    return [f"{each.name} {each.version}" for each in section.artifacts if each.targets and each.name != "npm"]


def given_to_the_manager(project, folder):
    NPM.options(project.spec).project(project.spec).managed.files.write(folder)
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


@every_manager
def test_the_guests_packages_and_the_manager_are_locked(write, kind):
    project = write(kind)
    project.resolve("npm")
    offered = {each.name: each.installed for each in project.section.artifacts if each.offered}
    assert offered == {"top": True, "leaf": True, "helper": False}
    assert tools(project.section) == TOOLS[kind]
    assert (project.section.project.manager, project.section.project.folder) == (kind, "/workspace")


@every_manager
def test_a_second_project_downloads_no_package_again(write, kind, registry):
    project = write(kind)
    first = project.resolve("npm")
    for name in ("top", "leaf", "helper"):
        del registry.files[f"/{name}/-/{name}-1.0.0.tgz"], registry.versions[name]
    project.section = None
    assert project.resolve("npm") == first


@every_manager
def test_the_manager_gets_no_source_script_address_or_credential(write, kind, tmp_path):
    files = {
        ".npmrc": f"registry={ELSEWHERE}\n//packages.example/:_authToken=SECRET\n_auth=SECRET\nnode-linker=hoisted\n",
        ".yarnrc.yml": "npmAuthToken: SECRET\nnodeLinker: node-modules\nplugins: [SECRET.js]\n",
        "bunfig.toml": '[install]\nregistry = { token = "SECRET" }\nlinker = "hoisted"\n',
        "pnpm-workspace.yaml": f"packages: [packages/*]\nregistries: {{default: '{ELSEWHERE}'}}\n",
        "cli.js": "SECRET",
    }
    project = write(kind, files=files, scripts={"postinstall": "SECRET"}, bin="cli.js")
    given = given_to_the_manager(project, tmp_path / "given")
    assert not [name for name, text in given.items() if "SECRET" in text or "packages.example" in text]
    assert {FILES[kind], "package.json", "packages/lib/package.json"} <= given.keys()
    assert kind == "yarn-classic" or any("inker" in text for text in given.values())


@every_manager
def test_only_what_decides_the_installation_makes_the_lock_stale(write, kind):
    before = input_digests(write(kind).spec)
    mirror = ("packages.example", "other.example") if kind == "yarn-berry" else ("<elsewhere>", "http://other.example")
    assert input_digests(write(kind, mirror).spec) == before
    assert input_digests(write(kind, scripts={"test": "x"}, description="new").spec) == before
    assert input_digests(write(kind, ("helper", "helper2")).spec) != before
    assert input_digests(write(kind, resolutions={"leaf": "1"}).spec) != before


@every_manager
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_other_editors_save_them(write, kind, encoding):
    project = write(kind)
    before = input_digests(project.spec)
    for name in (FILES[kind], "package.json", "pnpm-workspace.yaml"):
        path = project.folder / name
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert input_digests(project.spec) == before


@every_manager
def test_a_dependency_that_the_lock_lacks_is_named(write, kind):
    with pytest.raises(EnvbuildError, match=rf"{FILES[kind]} lacks new@\^3, which .*package.json asks for") as error:
        write(kind, devDependencies={"new": "^3"}).resolve("npm")
    assert error.value.hint.endswith(" install`")


@pytest.mark.parametrize(
    ("kind", "change", "cause"),
    [
        ("pnpm", ("'9.0'", "'10.0'"), "is in format 10.0, and this envbuild reads"),
        ("pnpm", ("'9.0'", "5.3"), "is in format 5.3"),
        ("pnpm", ("importers:", "<<<<<<< HEAD\nimporters:"), "merge conflict"),
        ("pnpm", ("  helper@1.0.0: {}", ""), "no entry for helper@1.0.0, which for-mac@1.0.0 needs"),
        ("pnpm", ("{integrity: <leaf>}", "{type: git, repo: x}"), "leaf@1.0.0 is not a package in a registry"),
        ("pnpm", ("{integrity: <leaf>}", "[]"), "`resolution` of leaf@1.0.0 must be a mapping"),
        ("pnpm", ("<leaf>", "<top>"), "wrong hash"),
        ("pnpm", ("[darwin]", "[" * 200), "over the limit"),
        ("pnpm", ("[darwin]", "&loop [*loop]"), "over the limit"),
        ("yarn-classic", ("v1", "v2"), "is in format v2"),
        ("yarn-classic", ('  version "1.0.0"', "      ?"), "line 4 is not an entry"),
        ("yarn-classic", ("helper@1:", 'helper@1, "helper@github:a/b":'), "helper@github:a/b is not a package in"),
        ("yarn-classic", ("1.0.0", "../1"), "no valid name and version"),
        ("yarn-classic", ("<leaf>", "<top>"), "wrong hash"),
        ("yarn-berry", ("version: 8", "version: 11"), "is in format 11"),
        ("yarn-berry", ("leaf@npm:1.0.0", "leaf@https://a:SECRET@git.example/b.git"), "leaf@https://.* is not a"),
        ("yarn-berry", ('  resolution: "leaf@npm:1.0.0"\n', ""), "old@npm:leaf@1 has no `resolution`"),
        ("bun", ('"lockfileVersion": 1', '"lockfileVersion": 3'), "is in format 3"),
        ("bun", ('"leaf@1.0.0"', '"leaf@github:a/b#c"'), "leaf@github:a/b#c is not a package in a registry"),
        ("bun", ('["lib@workspace:packages/lib"]', "1"), "the entry lib must be a list"),
        ("bun", ('"packages": {', '"packages": '), "is not valid JSON"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_lock_names_its_cause(write, kind, change, cause):
    with pytest.raises(EnvbuildError, match=cause) as error:
        write(kind, change).resolve("npm")
    assert "SECRET" not in str(error.value)
    assert cause == "wrong hash" or (FILES[kind] in error.value.message and error.value.hint)


@pytest.mark.parametrize(
    ("manifest", "tool"),
    [
        ({"packageManager": "pnpm@10.1.0"}, "pnpm 10.1.0"),
        ({"engines": {"pnpm": "^9"}}, "pnpm 9.0.0"),
        ({"engines": {"pnpm": ">=9"}}, "pnpm 10.2.0"),
        ({"devEngines": {"packageManager": {"name": "pnpm", "version": "~10.1"}}}, "pnpm 10.1.0"),
    ],
)
def test_the_project_chooses_its_managers_version(write, manifest, tool):
    project = write("pnpm", **manifest)
    project.resolve("npm")
    assert tools(project.section) == [tool]


@pytest.mark.parametrize(
    ("kind", "named", "cause"),
    [
        ("pnpm", "pnpm@10.1.0+sha512.00", "wrong hash"),
        ("pnpm", "pnpm@11.0.0", 'write node = "22"'),
        ("yarn-classic", "yarn@4.9.1", "correct `packageManager`"),
    ],
)
def test_a_manager_that_cannot_do_the_work_is_refused(write, kind, named, cause):
    with pytest.raises(EnvbuildError, match=cause):
        write(kind, packageManager=named).resolve("npm")


def test_a_named_node_comes_from_conda_forge_and_decides_what_fits(write, caplog):
    project = write("pnpm", spec='node = "v22"', packageManager="pnpm@11.0.0", engines={"node": ">=24"})
    assert NPM.conda_packages(project.spec) == ("nodejs=22",)
    node = Artifact(name="nodejs", version="22.20.0", registry="", path="", size=0, sha256="")
    resolved = {"conda": LockSection(artifacts=(node,))}
    section = NPM.resolve(LockRequest(project.spec, project.home, None, frozenset(), resolved))
    assert (section.debian_packages, tools(section)) == ((), ["pnpm 11.0.0"])
    assert 'the image has 22.20.0; write node = "24"' in caplog.text


def test_yarn_gets_the_source_of_a_patch_even_for_another_platform(write):
    patched = '"for-mac@patch:x":\n  resolution: "for-mac@patch:for-mac@npm%3A1.0.0#builtin<x>"\n"helper@npm:1":'
    project = write("yarn-berry", ('"helper@npm:1":', patched))
    assert "for-mac" not in project.resolve("npm")
    assert project.artifact("for-mac").offered


@pytest.mark.parametrize("patch", ["../secret", "linked.patch"])
def test_no_file_outside_the_project_is_read(write, tmp_path, patch):
    project = write("bun", patchedDependencies={"top@1.0.0": patch})
    (tmp_path / "secret").write_text("")
    (project.folder / "linked.patch").symlink_to(tmp_path / "secret")
    with pytest.raises(EnvbuildError, match="is or leads outside"):
        input_digests(project.spec)


def test_patches_and_copied_folders_reach_the_manager(write, tmp_path):
    files = {"fixes/a.patch": "a", "local/package.json": "{}", "local/index.js": "b", "local/.env": "SECRET"}
    resolutions = {"top": "patch:top@npm%3A1.0.0#~/fixes/a.patch", "leaf": "file:./local"}
    given = given_to_the_manager(write("yarn-berry", files=files, resolutions=resolutions), tmp_path / "given")
    assert (given["fixes/a.patch"], given["local/index.js"], "local/.env" in given) == ("a", "b", False)


def test_the_patterns_of_a_workspace(project):
    folders = ("apps/a", "apps/a/test", "apps/a/node_modules/x", "apps/.hidden", "libs/b", "libs/b/c", "other")
    project.write("", {f"{folder}/package.json": "{}" for folder in folders})
    assert find_members(project.folder, ["{apps,libs}/**", "!**/test"]) == ["apps/a", "libs/b", "libs/b/c"]
    assert find_members(project.folder, ["./libs/*/", "other", "absent/*"]) == ["libs/b", "other"]


def test_an_export_of_the_sources_has_the_settings_without_their_logins(write, tmp_path):
    files = {".yarnrc.yml": "nodeLinker: pnp\nnpmScopes:\n  team:\n    npmAuthToken: SECRET\n"}
    project = write("yarn-berry", files=files)
    exported = shutil.copytree(project.folder, tmp_path / "exported")
    NPM.export_store(project.spec, None, exported / "envbuild.downloads", project.home)
    assert "SECRET" not in (exported / ".yarnrc.yml").read_text()
    assert input_digests(load_spec(exported / "envbuild.toml")) == input_digests(project.spec)


@pytest.mark.slow
def test_a_released_lock_still_fits_and_the_next_lock_moves_its_pins_to_the_workspace(project, registry):
    project.write('[npm]\nfrom = "package.json"', {"package.json": '{"dependencies": {"leaf": "1"}}'})
    released = {"node": "20.19.2", "allow_scripts": [], "manifest": {"dependencies": {"leaf": "1"}}}
    inputs = digest_bytes(canonical_json(released | {"tree": {}, "packages": {}}))
    assert digest_bytes(canonical_json(NPM.earlier_inputs(project.spec).value)) == inputs
    assert input_digests(project.spec)["npm"] != inputs

    project.resolve("npm")
    leaf = replace(project.artifact("leaf"), targets=("/node_modules/leaf",))
    project.section = replace(project.section, artifacts=(leaf,), project=None, inputs=inputs)
    registry.add("leaf", "1.5.0")
    assert project.resolve("npm")["leaf"] == "1.0.0"
    assert project.artifact("leaf").targets == ("/workspace/node_modules/leaf",)


def test_an_npm_workspace_in_a_subfolder_keeps_its_layout_and_its_npm(project):
    tree = {
        "": {"dependencies": {"top": "1"}},
        "node_modules/top": {"version": "1.0.0"},
        "node_modules/lib": {"link": True, "resolved": "packages/lib"},
        "packages/lib": {"dependencies": {"top": "npm:leaf@1"}, "bin": {"tool": "cli.js"}},
        "packages/lib/node_modules/top": {"name": "leaf", "version": "1.0.0"},
    }
    files = {
        "web/package-lock.json": json.dumps({"lockfileVersion": 3, "packages": tree}),
        "web/package.json": '{"packageManager": "npm@9.0.0"}',
    }
    assert project.write('[npm]\nfrom = "web/package-lock.json"', files).resolve("npm")["npm"] == "9.0.0"
    assert project.artifact("top").targets == ("/workspace/web/node_modules/top",)
    assert project.artifact("leaf").targets == ("/workspace/web/packages/lib/node_modules/top",)
    assert project.section.links == {
        "/workspace/web/node_modules/lib": "../packages/lib",
        "/workspace/web/node_modules/.bin/tool": "../lib/cli.js",
    }
