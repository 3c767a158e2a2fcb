"""Many sandboxes in one process: what idle ones hold, and what finished ones leave."""

import gc
import os
import re
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from bench.measure import Row, reference_image
from envbuild import Pool, Sandbox
from envbuild_core.home import Home

_AT_ONCE, _IN_A_ROW, _IDLE_SECONDS = 50, 500, 5


def measure(folder: Path, rounds: int) -> list[Row]:
    reference_image(folder)
    _use(Sandbox("base")).close()
    with ExitStack() as stack:
        before = _megabytes([os.getpid()])
        for _ in range(_AT_ONCE):
            _use(stack.enter_context(Sandbox("base")))
        each = (_megabytes([os.getpid(), *_descendants()]) - before) / _AT_ONCE
    with Pool("base", size=10):
        time.sleep(1)
        busy = -_cpu_seconds()
        time.sleep(_IDLE_SECONDS)
        busy += _cpu_seconds()
    held = _held()
    for _ in range(_IN_A_ROW):
        _use(Sandbox("base")).close()
    return [
        Row(f"memory (PSS) of each of {_AT_ONCE} idle sandboxes", each, target=60, unit="MB"),
        Row(f"CPU time of 10 pooled sandboxes in {_IDLE_SECONDS} s", busy, target=0),
        Row(f"processes, threads, descriptors and files left by {_IN_A_ROW} starts", _held() - held, target=0, unit=""),
    ]


def _use(box: Sandbox) -> Sandbox:
    if box.run(["true"]).exit_code:
        raise SystemExit("a command failed")
    return box


def _descendants() -> list[int]:
    parents = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            parents[pid] = int(_stat(pid)[1])
    found = [os.getpid()]
    for parent in found:
        found += [pid for pid, its in parents.items() if its == parent]
    return found[1:]


def _stat(pid: int) -> list[str]:
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def _cpu_seconds() -> float:
    return sum(int(ticks) for pid in _descendants() for ticks in _stat(pid)[11:13]) / os.sysconf("SC_CLK_TCK")


def _megabytes(pids: list[int]) -> float:
    summaries = "".join(Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return sum(map(int, re.findall(r"(?m)^Pss: *(\d+) kB", summaries))) * 1024 / 1e6


def _held() -> int:
    time.sleep(2)  # a command's last thread lingers for a second
    gc.collect()
    home = Home.current()
    files = sum(
        len(folders + names) for top in (home.temporary, home.cache / "snapshots") for _, folders, names in os.walk(top)
    )
    return len(_descendants()) + len(os.listdir("/proc/self/task")) + len(os.listdir("/proc/self/fd")) + files
