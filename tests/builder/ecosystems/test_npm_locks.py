"""Locks of npm that come from another platform or another version, and projects that ask for another Node."""

import json
import logging

import pytest
from support.servers.registry import Reply

from envbuild import EnvbuildError
from envbuild_builder.ecosystems.npm.versions import satisfies

pytestmark = pytest.mark.slow

SPEC = '[npm]\nfrom = "package-lock.json"\n'
MAC, LINUX = {"os": ["darwin"], "cpu": ["arm64"]}, {"os": ["linux"], "cpu": ["x64"]}


@pytest.fixture(autouse=True)
def _messages(registry, caplog):
    caplog.set_level(logging.INFO, "envbuild")
    registry.add("npm", "11.0.0")
    registry.add("npm", "10.0.0")


def entry(registry, name, version, **more):
    """Return what npm would lock for a published package."""
    manifest = registry.versions[name][version]
    return {key: manifest[key] for key in manifest.keys() - {"name", "dist"}} | more


def lock(project, packages, root=None, version=3, spec=SPEC):
    """Resolve a lock with `packages` below node_modules, and return what is at each place there, except npm itself."""
    top = {name: "*" for name, each in packages.items() if "/node_modules/" not in name and not each.get("optional")}
    tree = {"": {"dependencies": top, **(root or {})}} | {f"node_modules/{k}": v for k, v in packages.items()}
    project.write(spec, {"package-lock.json": json.dumps({"lockfileVersion": version, "packages": tree})})
    project.resolve("npm")
    found = {target: f"{each.name}@{each.version}" for each in project.section.artifacts for target in each.targets}
    modules = "/workspace/node_modules/"
    return {target.removeprefix(modules): text for target, text in found.items() if text[:4] != "npm@"}


def publish_tool(registry, version, wanted=None, **linux):
    natives = {"darwin-arm64": MAC, "linux-x64": LINUX | linux, "linux-x64-musl": LINUX | {"libc": ["musl"]}}
    for name, fields in natives.items():
        registry.add(f"@tool/{name}", version, **fields)
    registry.add("tool", version, optionalDependencies={f"@tool/{name}": wanted or version for name in natives})


def from_a_mac(registry, version="1.0.0", below=""):
    mac = entry(registry, "@tool/darwin-arm64", version, optional=True)
    return {f"{below}tool": entry(registry, "tool", version), f"{below}@tool/darwin-arm64": mac}


def warnings(caplog):
    return [record.message for record in caplog.records if record.levelno == logging.WARNING]


def test_each_copy_of_a_tool_gets_its_own_linux_package_and_what_that_needs(project, registry, caplog):
    registry.add("library", "1.0.0", **LINUX)
    publish_tool(registry, "1.0.0", optionalDependencies={"library": "1.0.0"})
    publish_tool(registry, "2.0.0")
    registry.add("app", "1.0.0", dependencies={"tool": "2"})
    nested = {"app": entry(registry, "app", "1.0.0"), **from_a_mac(registry, "2.0.0", "app/node_modules/")}
    assert lock(project, nested | from_a_mac(registry)) == {
        "tool": "tool@1.0.0",
        "@tool/linux-x64": "@tool/linux-x64@1.0.0",
        "library": "library@1.0.0",
        "app": "app@1.0.0",
        "app/node_modules/tool": "tool@2.0.0",
        "app/node_modules/tool/node_modules/@tool/linux-x64": "@tool/linux-x64@2.0.0",
    }
    assert "these are added: @tool/linux-x64 1.0.0, @tool/linux-x64 2.0.0, library 1.0.0" in caplog.text
    assert warnings(caplog) == []
    assert not any("musl" in request.path or "darwin" in request.path for request in registry.server.requests)


def test_a_range_takes_the_version_of_the_macs_package_and_not_the_newest(project, registry):
    publish_tool(registry, "1.0.0", "^1")
    publish_tool(registry, "1.5.0", "^1")
    assert lock(project, from_a_mac(registry))["@tool/linux-x64"] == "@tool/linux-x64@1.0.0"


def test_the_projects_own_native_package_is_added_under_its_alias(project, registry):
    registry.add("tool", "1.0.0-linux", **LINUX)
    root = {"optionalDependencies": {"tool-linux": "npm:tool@1.0.0-linux"}}
    assert lock(project, {}, root) == {"tool-linux": "tool@1.0.0-linux"}


@pytest.mark.parametrize("wanted", ["1.0.0", "latest"])
def test_a_whole_lock_costs_no_look_up_and_the_macs_missing_package_is_not_named(project, registry, caplog, wanted):
    publish_tool(registry, "1.0.0", wanted)
    registry.add("watcher", "2.3.0", os=["darwin"])
    linux = {"@tool/linux-x64": entry(registry, "@tool/linux-x64", "1.0.0", optional=True)}
    found = lock(project, from_a_mac(registry) | linux, {"optionalDependencies": {"watcher": "~2.3"}})
    assert found.keys() == {"tool", "@tool/linux-x64"}
    assert {each.path for each in registry.server.requests if ".tgz" not in each.path} == {"/watcher", "/npm"}
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("wanted", "fields", "reason"),
    [
        ("^1", LINUX, "nothing in the file says which version to take"),
        ("2.0.0", LINUX, "your registry does not offer it"),
        ("1.0.0", {}, "it is not one platform's package"),
        ("1.0.0", LINUX | {"dependencies": {"helper": "1"}}, "it needs helper"),
        ("git+https://me:hunter2@git.test/native", LINUX, "it is not in a registry"),
    ],
)
def test_what_cannot_be_added_soundly_is_named(project, registry, caplog, wanted, fields, reason):
    registry.add("native", "1.0.0", **fields)
    registry.add("tool", "1.0.0", optionalDependencies={"native": wanted})
    assert lock(project, {"tool": entry(registry, "tool", "1.0.0")}) == {"tool": "tool@1.0.0"}
    (warning,) = warnings(caplog)
    assert "package-lock.json lacks native@" in warning
    assert f"an optional dependency of tool, and it is left out: {reason}" in warning
    assert "hunter2" not in warning


def test_a_native_package_that_the_lock_has_in_another_version_is_kept_and_named(project, registry, caplog):
    publish_tool(registry, "1.0.0")
    publish_tool(registry, "2.0.0")
    other = {"@tool/linux-x64": entry(registry, "@tool/linux-x64", "2.0.0", optional=True)}
    assert lock(project, from_a_mac(registry) | other)["@tool/linux-x64"] == "@tool/linux-x64@2.0.0"
    assert "the file has another version in its place" in warnings(caplog)[0]


def test_an_added_package_must_have_its_registrys_hash_and_a_failed_look_up_is_not_an_absence(project, registry):
    publish_tool(registry, "1.0.0")
    registry.files["/@tool/linux-x64/-/linux-x64-1.0.0.tgz"] = registry.files["/tool/-/tool-1.0.0.tgz"]
    with pytest.raises(EnvbuildError, match="wrong hash"):
        lock(project, from_a_mac(registry))
    registry.files["/@tool/linux-x64"] = Reply(200, b"<html>")
    with pytest.raises(EnvbuildError, match="not a page of an npm registry"):
        lock(project, from_a_mac(registry))


def test_engines_that_exclude_the_images_node_are_named_and_do_not_make_the_lock_stale(project, registry, caplog):
    for name, engines in {"new": {"node": "^22 || >=24"}, "fits": {"node": ">= 14"}, "old": ["node >=0.4"]}.items():
        registry.add(name, "1.0.0", engines=engines)
    packages = {name: entry(registry, name, "1.0.0") for name in ("new", "fits", "old")}
    lock(project, packages, {"engines": {"node": ">=22"}})
    inputs = project.section.inputs
    way_out = '; write node = "22" under [npm] to get one that fits'
    assert warnings(caplog) == [
        f"{project.folder}/package-lock.json asks for Node >=22 in `engines`, and the image has 20.19.2{way_out}",
        f"the image's Node 20.19.2 is outside the `engines` of 1 npm package: new 1.0.0 (Node ^22 || >=24){way_out}",
    ]
    caplog.clear()
    lock(project, packages, {"engines": {"node": "20.x"}})
    assert (len(warnings(caplog)), project.section.inputs) == (1, inputs)


def test_a_package_json_is_told_of_a_release_that_fits_and_of_patches_that_are_not_applied(project, caplog):
    manifest = {"engines": {"node": ">=20"}, "patchedDependencies": {"leaf": "leaf.patch"}}
    spec = '[debian]\nrelease = "bookworm"\n[npm]\nfrom = "package.json"'
    project.write(spec, {"package.json": json.dumps(manifest)}).resolve("npm")
    patches, engines = warnings(caplog)
    assert "`patchedDependencies` is not applied" in patches
    assert engines.endswith('the image has 18.19.0; release = "trixie" under [debian] has 20.19.2')


@pytest.mark.parametrize(
    ("wanted", "fits"),
    [("", True), (">= 18.x <21", True), ("v20", True), ("18 - 20", True), ("~20.18", False), ("lts", False)],
)
def test_ranges_are_read_as_npm_reads_them(wanted, fits):
    assert satisfies("20.19.2", wanted) is fits


def test_version_4_is_read_with_the_dependencies_that_its_extensions_add(project, registry):
    registry.add("top", "1.0.0")
    registry.add("leaf", "1.0.0")
    applied = {"selector": "top", "dependencies": ["leaf"]}
    top = entry(registry, "top", "1.0.0", dependencies={"leaf": "1"}, packageExtensionsApplied=applied)
    root = {"dependencies": {"top": "1"}, "packageExtensionsHash": "sha512-AAAA"}
    found = lock(project, {"top": top, "leaf": entry(registry, "leaf", "1.0.0")}, root, version=4)
    assert found == {"top": "top@1.0.0", "leaf": "leaf@1.0.0"}


PATCHED = {"node_modules/leaf": {"version": "1.0.0", "patched": {"path": "patches/leaf.patch"}}}


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"lockfileVersion": 4, "packages": PATCHED}, "patches node_modules/leaf with patches/leaf.patch.*`overrides`"),
        ({"lockfileVersion": 5, "packages": {}}, "lockfileVersion 5, and this envbuild reads 2 to 4.*upgrade envbuild"),
        ({"lockfileVersion": 1, "dependencies": {}}, "npm 6 or older.*--lockfile-version 3"),
        ({"dependencies": {"leaf": {"version": "1.0.0"}}}, "npm 6 or older.*--lockfile-version 3"),
        ({"lockfileVersion": "3", "packages": {}}, "must be a whole number.*--lockfile-version 3"),
        ({"lockfileVersion": 3, "packages": {"": []}}, "is damaged.*--lockfile-version 3"),
    ],
)
def test_a_lock_that_cannot_be_read_says_why_and_what_to_do(project, document, message):
    with pytest.raises(EnvbuildError, match=f"package-lock.json.*{message}"):
        project.write(SPEC, {"package-lock.json": json.dumps(document)}).resolve("npm")
