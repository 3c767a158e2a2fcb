"""Proposing a `[conda]` table for `envbuild init`: a project's environment file, and the toolchains that it needs.

The project's files are only searched for a version. One that states none gets the newest toolchain.
"""

import re
from pathlib import Path

from envbuild_builder.ecosystems.conda.wanted import read_environment
from envbuild_builder.ecosystems.protocol import Proposal
from envbuild_builder.spec.local_files import files_present
from envbuild_core import progress
from envbuild_core.errors import InputError
from envbuild_core.text import read_text

# A file for developers comes first, because it is the one that has what the project's tests need.
_ENVIRONMENT_STEMS = ("environment-dev", "environment_dev", "dev-environment", "environment-test", "environment")
_VERSION = r"(\d{1,4}\.\d{1,4}(?:\.\d{1,4})?)"
_LONG_TERM_JAVAS = (8, 11, 17, 21, 25)
# For each manifest, the command that runs the project's tests, and the alias through which its dependencies come.
_TOOLS = {
    "go.mod": ("go test ./...", "@go"),
    "Cargo.toml": ("cargo test", "@crates"),
    "pom.xml": ("mvn test", "@maven"),
}
_JAVA_VERSION = re.compile(
    r"<(?:maven\.compiler\.(?:release|source|target)|java\.version|release|source|target)>\s*(?:1\.)?(\d{1,2})\s*<"
)


def find_environment_file(folder: Path) -> str | None:
    """Return the name of the environment file that the spec should take, if the project has one."""
    names = (f"{stem}.{ending}" for stem in _ENVIRONMENT_STEMS for ending in ("yml", "yaml"))
    return next((name for name in files_present(folder, *names) if _lists_dependencies(folder / name)), None)


def propose_table(folder: Path) -> dict[str, object]:
    """Return the table for the project in `folder`, which is empty if it needs nothing from conda-forge."""
    table: dict[str, object] = {}
    if source := find_environment_file(folder):
        table["from"] = source
    toolchains = {"go.mod": _go, "Cargo.toml": _rust, "pom.xml": _java}
    if packages := [spec for name in files_present(folder, *toolchains) for spec in toolchains[name](folder / name)]:
        table["packages"] = packages
    return table


def propose(folder: Path) -> Proposal:
    """Return the table for the project in `folder`, with how each toolchain runs its tests and what it downloads."""
    manifests = files_present(folder, *_TOOLS)
    left_out = [
        f"the dependencies in {name} are not locked; the sandbox needs --allow-host {_TOOLS[name][1]} to download them"
        for name in manifests
    ]
    commands = tuple(_TOOLS[name][0] for name in manifests)
    table, notes = propose_table(folder), []
    if source := table.get("from"):
        try:
            environment = read_environment(folder / str(source))
            notes.append(f"conda packages come from {source}" + (", with its pip section" if environment.pip else ""))
            left_out += [f"{source}: {warning}" for warning in environment.left_out]
        except InputError as error:
            left_out.append(f"`envbuild lock` will stop: {error}")
    return Proposal(table, tuple(notes), tuple(left_out), commands)


def _text(path: Path) -> str:
    """Return a file's text, or warn and return nothing if it cannot be read, as with a pom.xml in Latin-1."""
    try:
        return read_text(path)
    except InputError as error:
        progress.warn(f"{error.message}, so what it asks for is not in the spec")
        return ""


def _lists_dependencies(path: Path) -> bool:
    """Return whether a file looks like conda's. Other tools also call their files `environment.yml`."""
    return re.search(r"""(?m)^\s*["']?dependencies["']?\s*:""", _text(path)) is not None


def _go(manifest: Path) -> list[str]:
    """Ask for a Go that is new enough for the `go` and `toolchain` lines, so that it does not download another."""
    versions = re.findall(rf"(?m)^[ \t]*(?:go[ \t]+|toolchain[ \t]+go){_VERSION}", _text(manifest))
    newest = max(versions, key=lambda version: [int(part) for part in version.split(".")], default=None)
    return [f"go>={newest}" if newest else "go"]


def _rust(manifest: Path) -> list[str]:
    """Ask for the Rust that rustup would choose, or else for one that is new enough. Rust links with a C compiler."""
    for name in files_present(manifest.parent, "rust-toolchain", "rust-toolchain.toml"):
        text = _text(manifest.parent / name)
        if pinned := re.search(rf"""(?m)^[ \t]*(?:channel\s*=\s*["'])?{_VERSION}""", text):
            return [f"rust={pinned[1]}", "c-compiler"]
    least = re.search(rf"""(?m)^[ \t]*rust-version\s*=\s*["']{_VERSION}""", _text(manifest))
    return [f"rust>={least[1]}" if least else "rust", "c-compiler"]


def _java(manifest: Path) -> list[str]:
    """Ask for Maven and the oldest long-term Java that compiles the project, since newer ones drop old targets."""
    needed = max(map(int, _JAVA_VERSION.findall(_text(manifest))), default=None)
    if needed is None:
        return ["maven", "openjdk"]
    return ["maven", next((f"openjdk={java}" for java in _LONG_TERM_JAVAS if java >= needed), f"openjdk>={needed}")]
