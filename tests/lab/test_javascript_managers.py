"""A sandbox has the packages that npm, pnpm, Yarn and Bun install on the host, and those managers work in it.

Each manager is installed at a pinned version from the user's own registry. It then locks and installs a small workspace
against a registry on loopback, with none of the user's configuration.
"""

import json
import os
import subprocess
from typing import NamedTuple

import pytest
from support.commands import envbuild
from support.samples.images import write_tree
from support.samples.packages import npm_package
from support.servers.mirrors import NpmRegistry

from envbuild import Sandbox
from envbuild_attest.scan.image import scan_image
from envbuild_core.image.folder import Image
from envbuild_core.image.store import Store

pytestmark = pytest.mark.usefixtures("in_workshop")

PATCH = """\
diff --git a/index.js b/index.js
--- a/index.js
+++ b/index.js
@@ -1 +1 @@
-module.exports = "@team/mended@1.0.0";
+module.exports = "patched";
"""
# Prints what `require` gives for every dependency of the project, at any depth.
WALK = """
const { createRequire } = require("module");
function walk(file, trail) {
  const manifest = require(file), from = createRequire(file);
  for (const name of Object.keys({ ...manifest.dependencies, ...manifest.optionalDependencies }).sort()) {
    let next;
    try { next = from.resolve(`${name}/package.json`); } catch { continue; }
    console.log("found", trail, name, from(name));
    walk(next, `${trail} ${name}`);
  }
}
walk(require.resolve("./package.json"), "shop");
"""
LIST_FOLDERS = "find . -path '*/node_modules/*' -name package.json -not -path './.yarn/*' | LC_ALL=C sort"


class Manager(NamedTuple):
    package: str
    version: str
    lock: str
    manifest: dict
    files: dict
    install: tuple = ("install",)
    node: str = ""

    @property
    def command(self):
        return "yarn" if "yarn" in self.package else self.package


def depending(member, leaf="^2", **more):
    names = {"@team/top": "^1", "@team/leaf": leaf, "old": "npm:@team/leaf@1", "@team/mended": "1.0.0"}
    return {"dependencies": names | {"@team/built": "1", "lib": member, "vendored": "file:vendored.tgz", **more}}


MEMBERS = {"workspaces": ["packages/*"]}
FORCED = {"@team/forced": "2.0.0"}
PATCHED = {"patchedDependencies": {"@team/mended@1.0.0": "patches/mended.patch"}}
CATALOG = {"catalog": {"@team/leaf": "^2"}}
PNPM_FILES = {"pnpm-workspace.yaml": json.dumps({"packages": ["packages/*"], "overrides": FORCED} | PATCHED | CATALOG)}
PNPM = ("pnpm-lock.yaml", depending("workspace:*", "catalog:"), PNPM_FILES, ("install", "--ignore-scripts"))
YARN_PATCH = {"@team/mended": "patch:@team/mended@npm%3A1.0.0#./patches/mended.patch"}
NPM = depending("*", vendored="npm:@team/extra@1") | MEMBERS | {"overrides": FORCED}
BERRY = MEMBERS | {"resolutions": FORCED | YARN_PATCH}
MANAGERS = {
    "npm": Manager("npm", "10.9.2", "package-lock.json", NPM, {}, node="22"),
    "pnpm-10": Manager("pnpm", "10.18.0", *PNPM),
    "pnpm-12": Manager("pnpm", "12.31.0", *PNPM),
    "yarn-1": Manager("yarn", "1.22.22", "yarn.lock", depending("1.0.0") | MEMBERS | {"resolutions": FORCED}, {}),
    "yarn-3": Manager(
        "@yarnpkg/cli-dist",
        "3.8.7",
        "yarn.lock",
        depending("workspace:*") | BERRY,
        {".yarnrc.yml": "nodeLinker: node-modules\n"},
    ),
    "yarn-4-pnp": Manager(
        "@yarnpkg/cli-dist",
        "4.18.0",
        "yarn.lock",
        depending("workspace:*", "catalog:") | BERRY,
        {".yarnrc.yml": json.dumps(CATALOG)},
    ),
    "bun": Manager(
        "bun",
        "1.3.14",
        "bun.lock",
        depending("workspace:*", "catalog:") | MEMBERS | {"overrides": FORCED} | PATCHED | CATALOG,
        {},
    ),
}


@pytest.fixture
def registry(monkeypatch):
    """The user's registry for the scope `@team`."""
    with NpmRegistry().running() as registry:
        for name in ("leaf", "forced"):
            registry.add(f"@team/{name}", "1.0.0")
            registry.add(f"@team/{name}", "2.0.0")
        natives = {"linux-x64": ("linux", "x64"), "darwin-arm64": ("darwin", "arm64"), "events": ("darwin", "x64")}
        for name, (system, cpu) in natives.items():
            registry.add(f"@team/{name}", "1.0.0", os=[system], cpu=[cpu])
        registry.add(
            "@team/top",
            "1.0.0",
            {"cli.js": "#!/usr/bin/env node\nconsole.log('top has', require('@team/leaf'))"},
            bin={"top-tool": "cli.js"},
            dependencies={"@team/leaf": "^1", "@team/forced": "^1"},
            optionalDependencies={f"@team/{name}": "1.0.0" for name in natives},
            scripts={"postinstall": "touch ran"},
        )
        registry.add("@team/built", "1.0.0", scripts={"postinstall": "touch ran"})
        registry.add("@team/mended", "1.0.0")
        registry.add("@team/extra", "1.0.0")
        monkeypatch.setenv("npm_config_@team:registry", registry.url)
        yield registry


def make_project(folder, manager, registry):
    scripts = {"walk": "node walk.cjs", "tools": "top-tool && lib-tool", "postinstall": "touch own-script-ran"}
    manifest = {"name": "shop", "private": True, "packageManager": f"{manager.command}@{manager.version}"}
    member = {"name": "lib", "version": "1.0.0", "bin": {"lib-tool": "cli.js"}, "dependencies": {"@team/leaf": "^1"}}
    node = f'node = "{manager.node}"\n' if manager.node else ""
    files = {
        "envbuild.toml": f'name = "{folder.name}"\n[npm]\n{node}from = "{manager.lock}"\n'
        'packages = ["@team/extra"]\nallow_scripts = ["@team/built"]\n',
        "package.json": json.dumps(manifest | manager.manifest | {"scripts": scripts}),
        "packages/lib/package.json": json.dumps(member),
        "packages/lib/index.js": "module.exports = 'the member';",
        "packages/lib/cli.js": "#!/usr/bin/env node\nconsole.log('lib has', require('@team/leaf'))",
        "patches/mended.patch": PATCH,
        "walk.cjs": WALK,
        ".npmrc": f"registry={registry.url}/\n",
        ".gitignore": "node_modules\n.yarn\n.pnp.*\nown-script-ran\n",
    }
    write_tree(folder, files | manager.files)
    (folder / "packages/lib/cli.js").chmod(0o755)
    (folder / "vendored.tgz").write_bytes(npm_package("vendored", "1.0.0")[1])
    return folder


def on_the_host(manager, registry, project, tools):
    """Install the manager, and return a function that runs a shell command in the project with it on PATH."""
    install = ["npm", "install", "--no-audit", "--prefix", tools, f"{manager.package}@{manager.version}"]
    subprocess.run(install, check=True)
    variables = {"PATH": f"{tools}/node_modules/.bin:{os.environ['PATH']}", "HOME": str(tools), "DO_NOT_TRACK": "1"}
    variables |= {"NO_COLOR": "1", "npm_config_update_notifier": "false", "pnpm_config_update_notifier": "false"}
    variables |= {"npm_config_audit": "false", "YARN_DISABLE_SELF_UPDATE_CHECK": "true"}
    if manager.package == "@yarnpkg/cli-dist":
        variables = {name: value for name, value in variables.items() if not name.startswith("YARN_")}
        variables |= {"YARN_NPM_REGISTRY_SERVER": registry.url, "YARN_UNSAFE_HTTP_WHITELIST": "127.0.0.1"}
        variables["YARN_ENABLE_TELEMETRY"] = "0"
        if manager.version.startswith("4."):
            variables["YARN_NPM_MINIMAL_AGE_GATE"] = "0"

    def run(script):
        result = subprocess.run(script, shell=True, cwd=project, env=variables, text=True, capture_output=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


def found(output):
    return [line for line in output.splitlines() if line.startswith("found ")]


def root_of(digest, home):
    with Store(home).keep(digest) as folder:
        return (folder / "rootfs.erofs").read_bytes()


@pytest.mark.parametrize("name", MANAGERS)
def test_the_guest_has_what_the_manager_installs(name, registry, tmp_path, in_workshop):
    manager = MANAGERS[name]
    command, project = manager.command, make_project(tmp_path / f"shop-{name}", manager, registry)
    host = on_the_host(manager, registry, project, tmp_path / "tools")
    host(" ".join([command, *manager.install]))
    expected, folders = found(host(f"{command} run walk")), host(LIST_FOLDERS)
    assert "found shop @team/top @team/forced @team/forced@2.0.0" in expected
    assert "found shop lib @team/leaf @team/leaf@1.0.0" in expected
    assert ("found shop @team/mended patched" in expected) == (name not in ("npm", "yarn-1"))
    host("rm -rf node_modules packages/lib/node_modules .yarn .pnp.* own-script-ran")

    envbuild("lock", cwd=project)
    assert "127.0.0.1" not in (project / "envbuild.lock").read_text()
    digest = envbuild("sign", cwd=project).stdout.strip()
    with Sandbox(project / "envbuild.toml", workspace=project) as box:

        def guest(script):
            result = box.run(script, timeout=900)
            assert result.exit_code == 0, result
            return result.stdout

        assert found(guest(f"{command} run walk")) == expected
        assert guest(LIST_FOLDERS) == folders
        assert "top has @team/leaf@1.0.0\nlib has @team/leaf@1.0.0\n" in guest(f"{command} run tools")
        assert guest(f"cd /tmp && {command} --version && node -p 'require(\"@team/extra\")'").split() == [
            manager.version,
            "@team/extra@1.0.0",
        ]
        assert guest("find . -name ran -o -name own-script-ran").endswith("/@team/built/ran\n")
        assert guest("find . -name ran | wc -l; find . -not -user sandbox | wc -l").split() == ["1", "0"]
        assert not guest("grep -rlF 127.0.0.1:4873 . ~ || true")
        if not name.endswith("pnp"):
            assert guest("./node_modules/.bin/top-tool; cd /; top-tool") == "top has @team/leaf@1.0.0\n" * 2
        if manager.node:
            assert guest("node --version; test ! -e /usr/bin/node").startswith(f"v{manager.node}.")

    with Store(in_workshop).keep(digest) as folder, Image(folder) as image:
        inventory = scan_image(image)
    listed = {f"{each.name}@{each.version}" for each in inventory.packages}
    assert {line.split()[-1] for line in expected if line.endswith(".0.0")} <= listed
    places = ("/workspace/", "/node_modules/", "/usr/local/bin/", "/usr/local/lib/", "/home/sandbox/.yarn/")
    assert [file.path for file in inventory.stray_files() if file.path.startswith(places)] == []

    write_tree(project, {"packages/lib/index.js": "edited", "packages/lib/cli.js": "edited"})
    assert envbuild("build", cwd=project).stdout.strip() == digest
    if name != "npm":  # This key changes the manager's input but not its result, so only its step runs again.
        member = project / "packages/lib/package.json"
        member.write_text(json.dumps(json.loads(member.read_text()) | {"type": "commonjs"}))
        envbuild("lock", cwd=project)
        assert root_of(envbuild("build", cwd=project).stdout.strip(), in_workshop) == root_of(digest, in_workshop)


ADDON = {
    "binding.gyp": '{"targets": [{"target_name": "addon", "sources": ["addon.c"]}]}',
    "addon.c": "#include <node_api.h>\n#include <uv.h>\nNAPI_MODULE_INIT() {\n"
    "  napi_create_string_utf8(env, uv_version_string(), NAPI_AUTO_LENGTH, &exports);\n  return exports;\n}\n",
    "index.js": 'module.exports = require("./build/Release/addon.node");',
}


@pytest.mark.parametrize("source", ['from = "package.json"', 'packages = ["@team/addon"]'], ids=["project", "spec"])
def test_an_addon_is_compiled_for_conda_forges_node(source, registry, tmp_path):
    registry.add("@team/addon", "1.0.0", ADDON)
    spec = f'name = "addon"\n[npm]\nnode = "22"\n{source}\nallow_scripts = ["@team/addon"]\n'
    files = {"envbuild.toml": spec, "package.json": '{"dependencies": {"@team/addon": "1"}}'}
    project = write_tree(tmp_path / "project", files)
    for command in ("lock", "sign"):
        envbuild(command, cwd=project)
    with Sandbox(project / "envbuild.toml") as box:
        result = box.run("node -p 'require(\"@team/addon\") === process.versions.uv'", timeout=300)
    assert result.stdout == "true\n", result
