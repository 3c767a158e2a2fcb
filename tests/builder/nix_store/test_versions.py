"""Other versions of Nix, each played by a script that changes what the real Nix accepts or answers."""

import logging
import os
import shutil
import sys

import pytest
from support.workspaces import repository

from envbuild import EnvbuildError
from envbuild_builder import doctor
from envbuild_builder.nix_store.client import open_nix
from envbuild_builder.nix_store.version import NixVersion, installed_version
from envbuild_builder.paths import LIBRARY

pytestmark = pytest.mark.slow

STAND_IN = """#!{python}
import json, subprocess, sys

arguments = sys.argv[1:]
if arguments == ["--version"]:
    sys.exit(print({said!r}))
if {strict}:  # The calls that Nix 2.33 deprecates are errors.
    if "show-config" in arguments or ("path-info" in arguments and "--json-format" not in arguments):
        sys.exit("error: that call is deprecated")
    for new, old in {translations}:
        arguments = "\\0".join(arguments).replace(new, old).split("\\0")
if "prefetch" in arguments:  # Only here does an old Nix take an empty `flake-registry` for an address.
    arguments[arguments.index("flake-registry") + 1] = "/no-registry.json"
result = subprocess.run([{real!r}, *arguments], stdout=subprocess.PIPE, text=True)
if "Determinate" in {said!r} and "metadata" in arguments and result.returncode == 0:
    metadata = json.loads(result.stdout)
    del metadata["locked"]["narHash"]
    result.stdout = json.dumps(metadata)
print(result.stdout)
sys.exit(result.returncode)
"""
PACKAGE = 'derivation { name = "greet"; system = "x86_64-linux"; builder = "/bin/sh"; }'
NIXPKGS_REFUSAL = """abort ''

  This version of Nixpkgs requires an implementation of Nix with the following features:
  - `builtins.nixVersion` reports at least 2.18

  You are evaluating with Nix 2.8.0, please upgrade.
''"""


@pytest.fixture
def pretend(tmp_path, monkeypatch):
    """`pretend(said)` puts a `nix` on PATH that gives that version. With `strict`, it refuses deprecated calls."""
    real, level = shutil.which("nix"), installed_version().level
    spellings = {(2, 20): ("config\0show", "show-config"), (2, 33): ("\0--json-format\0" + "1", "")}
    translations = [pair for since, pair in spellings.items() if level < since]

    def pretend(said, strict=False):
        script = tmp_path / "bin/nix"
        script.parent.mkdir(exist_ok=True)
        values = {"said": said, "strict": strict, "translations": translations, "real": real}
        script.write_text(STAND_IN.format(python=sys.executable, **values))
        script.chmod(0o755)
        monkeypatch.setenv("PATH", f"{script.parent}:{os.environ['PATH']}")

    return pretend


def flake(package):
    return f"{{ outputs = _: {{ packages.x86_64-linux.greet = {package}; }}; }}"


@pytest.mark.parametrize(
    ("said", "description", "level"),
    [
        ("nix (Nix) 2.8.0\n", "Nix 2.8.0", (2, 8)),
        ("nix (Determinate Nix 3.15.2) 2.32.1\n", "Determinate Nix 3.15.2 (Nix 2.32.1)", (2, 32)),
        ("nix (Lix, like Nix) 2.95.2\nSystem type: x86_64-linux\n", "Lix 2.95.2", (2, 18)),
    ],
)
def test_the_version_is_that_of_the_upstream_nix(said, description, level):
    assert NixVersion.parse(said) == (description, level)


def test_a_new_nix_gets_no_call_that_it_deprecates(pretend, home, tmp_path):
    pretend("nix (Nix) 2.34.0", strict=True)
    (tmp_path / "file").write_text("content")
    with open_nix(home) as nix:
        (path,) = nix.each("--add-fixed", "sha256", paths=[tmp_path / "file"])
        assert nix.setting("sandbox") is True
        assert nix.path_info([path])[path]["ca"].startswith("fixed:sha256:")


def test_determinate_nix_gives_the_same_lock_without_a_hash_in_its_metadata(pretend, project, tmp_path):
    remote = repository(tmp_path / "remote", {"flake.nix": flake(PACKAGE)})
    spec = f'[nix]\npackages = ["./local#greet", "git+file://{remote}#greet"]'
    project.write(spec, {"local/flake.nix": flake(PACKAGE), "local/more": ""}).resolve("nix")
    usual, project.section = project.section, None
    pretend("nix (Determinate Nix 3.15.2) 2.33.1", strict=True)
    project.resolve("nix")
    assert project.section == usual
    assert len({package.nar_hash for package in usual.packages}) == 2


@pytest.mark.parametrize(
    ("package", "message"),
    [
        (NIXPKGS_REFUSAL, "this revision of nixpkgs needs Nix 2.18 or later.*install a newer Nix"),
        ("builtins.fromTheFuture", "this is Nix 2.8.0, and nixpkgs needs 2.18.*install a newer Nix"),
    ],
    ids=["its own check", "a missing builtin"],
)
def test_a_nix_that_is_too_old_for_nixpkgs_is_named_as_the_cause(pretend, project, package, message):
    pretend("nix (Nix) 2.8.0")
    project.write('[nix]\npackages = ["./local#greet"]', {"local/flake.nix": flake(package)})
    with pytest.raises(EnvbuildError, match=f"(?s)cannot evaluate ./local#greet.*{message}"):
        project.resolve("nix")


@pytest.mark.parametrize(
    ("version", "status", "words"),
    [("2.3.16", "missing", "2.8 or later is needed"), ("2.8.0", "ok", "nixpkgs need Nix 2.18"), ("2.18.1", "ok", "")],
)
def test_doctor_says_what_a_nix_is_too_old_for(pretend, home, version, status, words):
    pretend(f"nix (Nix) {version}")
    found = doctor._check_nix(home)
    assert (found.status, "nixpkgs" in found.detail) == (status, "nixpkgs" in words)
    assert words in found.detail


def test_a_build_reports_its_steps(home, caplog):
    caplog.set_level(logging.DEBUG, "envbuild")
    with open_nix(home) as nix:
        probe = nix.run("nix-instantiate", LIBRARY / "probe.nix", "--argstr", "nonce", "progress")
        nix.realise(probe.strip(), use_caches=False)
    assert caplog.messages[0] == "planning the steps"
    assert any(message.startswith("0 of 1 step done, running ") for message in caplog.messages)
    assert caplog.messages[-1] == "1 of 1 step done"
