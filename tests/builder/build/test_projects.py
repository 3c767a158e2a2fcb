"""Real projects, from their own files to their own tests passing in the guest."""

import json
import subprocess
import sys

import pytest
from support.commands import envbuild, envbuild_json
from support.samples.packages import sdist, source_files
from support.sbom import components, properties
from support.servers.mirrors import NpmRegistry, PythonIndex
from support.workspaces import repository, write
from uv import find_uv_bin

from envbuild import Sandbox
from envbuild_builder.ecosystems.debian.seed import write_seed
from envbuild_builder.fetch.downloads import cached_path
from envbuild_builder.lock.file import read_lock

pytestmark = pytest.mark.usefixtures("in_workshop")

REPOSITORY = {
    "pyproject.toml": """
        [project]
        name = "shop"
        version = "1"
        requires-python = ">=3.11"
        dependencies = ["idna==3.7"]
        [dependency-groups]
        dev = ["pytest"]
    """,
    ".python-version": "3.11\n",
    "src/shop/__init__.py": "import idna\n\ndef host(name):\n    return idna.encode(name).decode()\n",
    "tests/test_shop.py": "import shop\n\ndef test_host():\n    assert shop.host('bücher') == 'xn--bcher-kva'\n",
    "package.json": json.dumps(
        {"name": "shop", "dependencies": {"even": "npm:is-even@1"}, "devDependencies": {"@sindresorhus/slugify": "2"}}
    ),
    "shop.test.mjs": """
        import assert from "node:assert";
        import { createRequire } from "node:module";
        import test from "node:test";
        import slugify from "@sindresorhus/slugify";
        test("import", () => assert.equal(slugify("A B"), "a-b"));
        test("require", () => assert(createRequire(import.meta.url)("even")(2)));
    """,
}


def sh(box, script):
    result = box.run(script, timeout=600)
    assert result.exit_code == 0, result
    return result.stdout


def test_a_repository_gets_from_init_to_its_python_and_node_tests_passing(tmp_path):
    """It asks for Python 3.11, so this is also the image that is made of Debian 12."""
    shop = repository(tmp_path / "shop", REPOSITORY)
    uv = [find_uv_bin(), "lock", "--quiet", "--no-python-downloads", "--no-build", "--python"]
    subprocess.run([*uv, sys.executable], cwd=shop, check=True)
    subprocess.run(["npm", "install", "--package-lock-only", "--no-audit", "--silent"], cwd=shop, check=True)
    for command in ("init", "lock", "sign"):
        envbuild(command, cwd=shop)
    with Sandbox(shop / "envbuild.toml", workspace=shop) as box:
        assert "1 passed" in sh(box, "pytest -q")
        assert "# pass 2" in sh(box, "node --test-reporter=tap shop.test.mjs")
        assert sh(box, "python -V; . /etc/os-release; echo $VERSION_ID") == "Python 3.11.2\n12\n"


SETUP = """
import pathlib
from setuptools import Extension, setup
pathlib.Path({marker!r}).parent.mkdir(parents=True, exist_ok=True)
pathlib.Path({marker!r}).touch()
setup(name="native", version="1.0", ext_modules=[Extension("native", ["native.c"])])
"""
NATIVE = """
#include <Python.h>
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "native", "compiled in the build"};
PyMODINIT_FUNC PyInit_native(void) { return PyModule_Create(&module); }
"""


def test_source_distributions_and_allowed_scripts_run_in_the_build_and_never_on_the_host(tmp_path, monkeypatch):
    marker = tmp_path / "marker"
    spec = """
        name = "from-source"
        [python]
        packages = ["native", "plain", "tool"]
        [npm]
        packages = ["@team/allowed", "@team/denied"]
        allow_scripts = ["@team/allowed"]
    """
    project = write(tmp_path / "project", {"envbuild.toml": spec})
    with PythonIndex().running() as index, NpmRegistry().running() as registry:
        index.add(*sdist("native", "1.0", {"setup.py": SETUP.format(marker=str(marker)), "native.c": NATIVE}))
        index.add(*sdist("plain", "2.0", source_files("plain", "2.0")))
        index.wheel("tool", "3.0", script="tool")
        for name in ("allowed", "denied"):
            files = {"cli.js": f"#!/usr/bin/env node\nconsole.log('{name}')"}
            script = f"touch built; touch {marker} || true"
            registry.add(f"@team/{name}", "1.0.0", files, bin={name: "cli.js"}, scripts={"postinstall": script})
        monkeypatch.setenv("UV_INDEX", index.url)
        monkeypatch.setenv("npm_config_@team:registry", registry.url)
        envbuild("lock", cwd=project)
        envbuild("sign", cwd=project)
    assert not marker.exists()
    with Sandbox("from-source") as box:
        assert (
            sh(box, "python -c 'import native, plain; print(native.__doc__, plain.VERSION)'")
            == "compiled in the build 2.0\n"
        )
        assert (
            sh(box, "tool; denied; ls /node_modules/@team/*/built")
            == "3.0\ndenied\n/node_modules/@team/allowed/built\n"
        )
        assert sh(box, "python -v -c 'import plain' 2>&1 | grep -c 'plain.*pyc matches'") == "1\n"
        assert box.run("command -v gcc").exit_code == 1


FLAKE = """{
  outputs = { self }:
    let
      make = name: script: derivation {
        inherit name;
        system = "x86_64-linux";
        builder = "${./envbuild-seed}/busybox";
        args = [ "sh" "-ec" script ];
      };
      words = make "words-2.0" "echo hello from Nix >$out";
    in
    { packages.x86_64-linux.greet = make "greet-1.0" ''
        mkdir -p $out/bin
        printf '#!/bin/sh\\ncat ${words}\\n' >$out/bin/greet
        chmod +x $out/bin/greet
      '';
    };
}
"""


def test_a_flakes_package_is_pinned_and_comes_with_its_closure(variant, in_workshop, tmp_path):
    project = variant(f'[nix]\npackages = ["git+file://{tmp_path}/flake#greet"]')
    busybox = next(each for each in read_lock(project / "envbuild.lock").artifacts() if each.name == "busybox-static")
    write_seed(cached_path(busybox.sha256, in_workshop), write(tmp_path / "flake", {}))
    flake = repository(tmp_path / "flake", {"flake.nix": FLAKE})
    envbuild("lock", cwd=project)
    repository(flake, {"flake.nix": FLAKE.replace("hello", "goodbye")})
    envbuild("sign", cwd=project)
    assert envbuild("run", "--", "greet", cwd=project).stdout == "hello from Nix\n"

    sbom = envbuild_json("sbom", cwd=project)
    greet, words = (each for each in components(sbom) if each.get("purl", "").startswith("pkg:nix/"))
    assert (greet["name"], greet["version"], words["name"]) == ("greet", "1.0", "words")
    assert {"ref": greet["bom-ref"], "dependsOn": [words["bom-ref"]]} in sbom["dependencies"]
    assert "package:modified" not in properties(greet)
    assert "updated nix greet" in envbuild("lock", "--upgrade-package", "greet", cwd=project).stdout
