"""Copying a workspace in, beside tar piped to tar."""

import os
import shutil
import subprocess
from functools import partial
from pathlib import Path

from bench.measure import Row, in_turn, reference_image, seconds_of
from envbuild import Sandbox
from envbuild_core.files import remove_tree


def measure(folder: Path, rounds: int) -> list[Row]:
    reference_image(folder)
    rows = []
    for name, files, size in (("1 GB of workspace in", 100, 10**7), ("10,000 small files in", 10_000, 1000)):
        tree = folder / "workspace"
        for number in range(files):
            (tree / str(number // 100)).mkdir(parents=True, exist_ok=True)
            (tree / str(number // 100) / str(number)).write_bytes(os.urandom(size))
        ours, piped = in_turn(rounds, partial(_copy_in, tree), partial(_pipe_in, tree))
        rows.append(Row(name, ours, piped, "`tar` piped to `tar` in the guest", 2))
        remove_tree(tree)
    return rows


def _copy_in(tree: Path) -> float:
    """What a workspace adds to a start."""
    boxes: list[Sandbox] = []
    without = seconds_of(lambda: boxes.append(Sandbox("base")))
    seconds = seconds_of(lambda: boxes.append(Sandbox("base", workspace=tree)))
    for box in boxes:
        box.close(discard=True)
    return seconds - without


def _pipe_in(tree: Path) -> float:
    def pipe() -> None:
        unpacking = box.start(["tar", "--extract", "--blocking-factor=512", "--read-full-records"])
        with subprocess.Popen(["tar", "--create", "--blocking-factor=512", "."], cwd=tree, stdout=-1) as packing:
            assert packing.stdout
            shutil.copyfileobj(packing.stdout, unpacking, 1 << 18)
        if unpacking.finish().exit_code:
            raise SystemExit("tar failed in the guest")

    with Sandbox("base") as box:
        return seconds_of(pipe)
