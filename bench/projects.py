"""Locking and building a real project, beside its own manager's frozen install. All downloads are cached."""

import os
import shutil
from pathlib import Path

from bench.measure import ENVBUILD, Row, in_turn, reference_image, timed
from envbuild_builder.fetch.downloads import downloads_folder
from envbuild_core.files import remove_tree
from envbuild_core.home import Home

_ALLOWANCE_SECONDS = 5
# For each lock, the command that installs from it with no script, and the folders that this makes.
_INSTALLS = {
    "uv.lock": ("uv sync --frozen", ".venv"),
    "poetry.lock": ("poetry install --no-interaction", ".venv"),
    "pdm.lock": ("pdm sync", ".venv"),
    "pnpm-lock.yaml": ("pnpm install --frozen-lockfile --ignore-scripts --prefer-offline", "node_modules"),
    "bun.lock": ("bun install --frozen-lockfile --ignore-scripts", "node_modules"),
    "package-lock.json": ("npm ci --ignore-scripts --prefer-offline --no-audit --no-fund", "node_modules"),
}
_SETTINGS = {
    "POETRY_VIRTUALENVS_IN_PROJECT": "true",
    "POETRY_KEYRING_ENABLED": "false",
    "PDM_CHECK_UPDATE": "false",
    "npm_config_update_notifier": "false",
    "DO_NOT_TRACK": "1",
}


def measure_project(folder: Path, rounds: int, source: Path) -> list[Row]:
    """The project's manager must be on PATH. It may run the project's build back end on this host."""
    lock = next((name for name in _INSTALLS if (source / name).exists()), None)
    if lock is None:
        raise SystemExit(f"{source} has none of {', '.join(_INSTALLS)}")
    (install, installed), work = _INSTALLS[lock], folder / "projects"
    remove_tree(work)
    ours, theirs = (Path(shutil.copytree(source, work / name, symlinks=True)) for name in ("ours", "theirs"))
    (ours / "envbuild.toml").unlink(missing_ok=True)

    def peer() -> float:
        timed("find", ".", "-name", installed, "-prune", "-exec", "rm", "-r", "{}", "+", cwd=theirs)
        script = f"{install} && find . -name {installed} -prune | tar --create --file=../installed.tar --files-from=-"
        return timed("sh", "-c", script, cwd=theirs, env=os.environ | _SETTINGS) + _ALLOWANCE_SECONDS

    def lock_afresh() -> float:
        (ours / "envbuild.lock").unlink(missing_ok=True)
        return timed(ENVBUILD, "lock", cwd=ours)

    def build_on_the_base() -> float:
        remove_tree(work / "home")
        timed("cp", "--archive", work / "base", work / "home")
        return _build(ours, work / "home")

    # These fill both tools' caches.
    peer()
    reference = reference_image(folder).parent
    for command in ("init", "lock", "build"):
        timed(ENVBUILD, command, cwd=ours)
    shutil.copytree(downloads_folder(Home.current()), downloads_folder(Home.at(work / "base")), copy_function=os.link)
    _build(reference, work / "base")

    theirs_time, lock_time, build_time = in_turn(rounds, peer, lock_afresh, build_on_the_base)
    remove_tree(work)
    against = f"`{' '.join(install.split()[:2])}`, `tar` and {_ALLOWANCE_SECONDS} s"
    return [
        Row(f"`lock` of {source.name}, from its {lock}", lock_time, theirs_time, against, 2),
        Row(f"`build` of {source.name}, on a built base", build_time, theirs_time, against, 3),
    ]


def _build(project: Path, home: Path) -> float:
    environment = os.environ | {"ENVBUILD_HOME": str(home), "ENVBUILD_NIX_STORE": "private"}
    return timed(ENVBUILD, "build", cwd=project, env=environment)
