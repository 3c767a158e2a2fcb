"""What `envbuild init` proposes for a JavaScript project."""

import json

import pytest
from support.samples.images import write_tree

from envbuild_builder.ecosystems.npm.starter import propose
from envbuild_core.errors import InputError


def proposal(folder, manifest, files=()):
    files = files if isinstance(files, dict) else dict.fromkeys(files, "")
    return propose(write_tree(folder, {"package.json": json.dumps(manifest), **files}))


@pytest.mark.parametrize(
    ("manager", "locks", "source", "command", "named"),
    [
        (None, [], "package.json", "npm test", None),
        (None, ["pnpm-lock.yaml"], "pnpm-lock.yaml", "pnpm test", None),
        (None, ["bun.lock"], "bun.lock", "bun run test", None),
        (None, ["yarn.lock", "package-lock.json"], "yarn.lock", "yarn test", "package-lock.json is not used"),
        ("npm@11.0.0", ["yarn.lock", "package-lock.json"], "package-lock.json", "npm test", "yarn.lock is not used"),
        ("pnpm@10.1.0+sha512.00", [], "package.json", "npm test", "has no pnpm-lock.yaml"),
        (None, ["bun.lockb"], "package.json", "npm test", "--save-text-lockfile"),
    ],
)
def test_the_lock_is_that_of_the_projects_manager(tmp_path, manager, locks, source, command, named):
    found = proposal(tmp_path, {"packageManager": manager, "scripts": {"test": "vitest"}}, locks)
    assert (found.table["from"], found.test_commands) == (source, (command,))
    assert [named in warning for warning in found.left_out] == ([True] if named else [])


@pytest.mark.parametrize(
    ("engines", "files", "node"),
    [
        (None, {}, None),
        (">=18.12.0", {}, None),
        ("^20.20.0 || >=22.12", {}, "22"),
        (">=24", {}, "24"),
        ("22.11.0", {}, "22"),
        ("<20", {}, "18"),
        (">=18", {".nvmrc": "# ours\r\nv22.3.0\r\n".encode("utf-16")}, "22"),
        (None, {".nvmrc": "20.1.0"}, None),
        (None, {".node-version": "lts/*"}, "24"),
        (None, {".nvmrc": "lts/Hydrogen"}, "18"),
        (None, {".tool-versions": "python 3.12.1\nnodejs 24.1.0\n"}, "24"),
    ],
)
def test_node_suits_every_file_and_is_debians_if_it_can_be(tmp_path, engines, files, node):
    found = proposal(tmp_path, {"engines": {"node": engines}}, files)
    assert (found.table.get("node"), found.left_out) == (node, ())


@pytest.mark.parametrize(
    ("manifest", "files", "named"),
    [
        ({"engines": {"node": ">=24"}}, {".nvmrc": "22"}, "`engines` in package.json asks for Node >=24"),
        ({"packageManager": "pnpm@11.1.0"}, {".nvmrc": "20", "pnpm-lock.yaml": ""}, "pnpm 11 asks for Node >=22.13"),
        ({"scripts": {"postinstall": "patch-package"}}, {}, 'prepare = ["patch-package"]'),
        ({}, {".nvmrc": "8"}, ".nvmrc asks for Node 8"),
        ({}, {".nvmrc": "iojs"}, ".nvmrc asks for Node iojs"),
        ({"devDependencies": {"puppeteer": "*"}}, {}, "no browser for puppeteer"),
    ],
)
def test_what_the_spec_does_not_give_is_named(tmp_path, manifest, files, named):
    assert named in "".join(proposal(tmp_path, manifest, files).left_out)


def test_npms_placeholder_is_no_test_command(tmp_path):
    scripts = {"test": 'echo "Error: no test specified" && exit 1'}
    assert proposal(tmp_path / "none", {"scripts": scripts}).test_commands == ()
    assert proposal(tmp_path / "unit", {"scripts": scripts | {"test:unit": "jest"}}).test_commands == (
        "npm run test:unit",
    )


def test_a_damaged_manifest_is_named(tmp_path):
    with pytest.raises(InputError, match=r"package\.json is not valid JSON"):
        propose(write_tree(tmp_path, {"package.json": "{,}"}))
