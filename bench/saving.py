"""What saving the workspace as it goes costs a command, and how soon a change is on disk."""

import statistics
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from bench.measure import Row, in_turn, reference_image, seconds_of
from envbuild import Sandbox
from envbuild_core.files import remove_tree
from envbuild_core.home import Home
from envbuild_runtime.workspace.changes import saved

_FILES = 10_000
_COMMANDS_A_ROUND = 10
_BUSY = "for n in 1 2 3 4; do while :; do :; done & done; wait"


def measure(folder: Path, rounds: int) -> list[Row]:
    reference_image(folder)
    tree = folder / "saving"
    for number in range(_FILES):
        (tree / str(number // 100)).mkdir(parents=True, exist_ok=True)
        (tree / str(number // 100) / str(number)).write_text(f"{number}\n")
    with ExitStack() as stack:
        stack.callback(remove_tree, tree)
        bare = stack.enter_context(Sandbox("base"))
        box = Sandbox("base", workspace=tree)
        stack.callback(box.close, discard=True)
        ours, without = in_turn(rounds * _COMMANDS_A_ROUND, partial(_nothing, box), partial(_nothing, bare))
        box.start(_BUSY)
        delay = statistics.median(_until_saved(box, f"0/edit-{number}") for number in range(rounds))
    return [
        Row("a command that changes nothing, among 10,000 files", ours, without, "the same with no workspace", 1.2),
        Row("from a small edit to its save, while a busy command runs", delay, target=5),
    ]


def _nothing(box: Sandbox) -> float:
    return seconds_of(lambda: box.run(["true"]))


def _until_saved(box: Sandbox, path: str) -> float:
    """The edit is made by a command that goes on running, so that no command's end hurries the save."""
    editor = box.start(f"read; echo edited >{path}; sleep 999")
    time.sleep(2)
    started = time.perf_counter()
    editor.write("\n")
    while not any(change.path == path for changes in saved.every(Home.current()) for change in changes.files):
        time.sleep(0.05)
    seconds = time.perf_counter() - started
    editor.kill()
    return seconds
