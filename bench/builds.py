"""Builds from cached downloads, beside mmdebstrap installing the same packages from a folder."""

import os
import shutil
import subprocess
from pathlib import Path

from bench.measure import ENVBUILD, Row, in_turn, reference_image, timed
from envbuild_builder.fetch.downloads import cached_path, downloads_folder
from envbuild_builder.lock.file import read_lock
from envbuild_core.files import remove_tree
from envbuild_core.home import Home

_SECOND = """\
name = "second"
[debian]
packages = ["git", "curl"]
[python]
packages = ["requests", "{wheel}"]
[files]
"/opt/note" = "note"
"""


def measure(folder: Path, rounds: int) -> list[Row]:
    base, work = reference_image(folder).parent, folder / "builds"
    remove_tree(work)
    second, third = (_locked(work / version, base, f"six=={version}") for version in ("1.16.0", "1.17.0"))
    mmdebstrap = _mmdebstrap(base / "envbuild.lock", work)
    home = work / "home"

    def build(project: Path) -> float:
        environment = {**os.environ, "ENVBUILD_HOME": str(home), "ENVBUILD_NIX_STORE": "private"}
        return timed(ENVBUILD, "build", cwd=project, env=environment)

    def first() -> float:
        remove_tree(home)
        shutil.copytree(downloads_folder(Home.current()), downloads_folder(Home.at(home)), copy_function=os.link)
        (third / "note").write_text("")
        return build(base)

    def after_an_edit() -> float:
        (third / "note").write_text("edited")
        return build(third)

    contenders = {
        ("first build, downloads cached", 1.0): first,
        ("a second environment that shares the base", 0.5): lambda: build(second),
        ("rebuild after one wheel changes", 0.15): lambda: build(third),
        ("rebuild after one file changes", 0.15): after_an_edit,
        ("`envbuild build` with nothing changed", 0.02): lambda: build(third),
    }
    peer, *ours = in_turn(rounds, lambda: timed(*mmdebstrap), *contenders.values())
    remove_tree(work)
    return [Row(name, each, peer, "mmdebstrap", target) for (name, target), each in zip(contenders, ours, strict=True)]


def _locked(project: Path, base: Path, wheel: str) -> Path:
    project.mkdir(parents=True)
    (project / "envbuild.toml").write_text(_SECOND.format(wheel=wheel))
    (project / "note").write_text("")
    shutil.copy(base / "envbuild.lock", project)
    timed(ENVBUILD, "lock", cwd=project)
    timed(ENVBUILD, "build", cwd=project)  # which downloads it all
    return project


def _mmdebstrap(lock: Path, work: Path) -> list[str | Path]:
    """Its command, with an archive of the image's own packages. It leaves out the same manuals as envbuild."""
    archive = work / "archive"
    archive.mkdir()
    artifacts = read_lock(lock).sections["debian"].artifacts
    installed = [each for each in artifacts if each.installed]
    with (archive / "Packages").open("w") as index:
        for each in installed:
            deb = shutil.copy(cached_path(each.sha256, Home.current()), archive / each.filename)
            index.write(subprocess.check_output(["dpkg-deb", "--field", deb], text=True))
            index.write(f"Filename: ./{each.filename}\nSize: {each.size}\nSHA256: {each.sha256}\n\n")
    excluded = (f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "info", "lintian", "locale", "man"))
    included = "--include=" + ",".join(each.name for each in installed)
    source = f"deb [trusted=yes] copy://{archive} ./"
    return ["mmdebstrap", "--variant=essential", included, *excluded, "", work / "root.tar", source]
