"""`apply` is killed, or runs out of disk, at each of its steps in turn."""

import errno
import itertools
import os
import shutil
import signal
from pathlib import Path

import pytest
from support.workspaces import snapshot, write

from envbuild_core.errors import HostError
from envbuild_runtime.workspace.changes import saved

pytestmark = pytest.mark.slow

STEPS = ("rename", "replace", "unlink", "rmdir", "mkdir", "symlink", "fsync", "fchmod")
FILES = {"a": "1", "b": "1", "gone/x": "1", "was-file": "1", "was-folder/deep/x": "1"}
EDITS = """
echo 2 | tee a b; rm -r gone was-file was-folder; mkdir -p was-file new/er
echo 2 | tee was-file/x was-folder new/er/x; ln -s ../a new/link
"""
AFTER = dict.fromkeys(["a", "b", "was-file/x", "was-folder", "new/er/x"], (0o644, b"2\n")) | {
    "new/link": ("link", "../a")
}


def fail_at(step, failure, patch):
    """Call `failure` just before the `step`th call of any of the functions in `STEPS`."""
    calls = itertools.count(1)

    def counted(function):
        def call(*args, **options):
            if next(calls) == step:
                failure()
            return function(*args, **options)

        return call

    for name in STEPS:
        patch(os, name, counted(getattr(os, name)))


def killed(step, changes):
    """Apply in a child process that is killed at `step`, and return whether it got that far."""
    if (child := os.fork()) == 0:
        try:
            fail_at(step, lambda: os.kill(os.getpid(), signal.SIGKILL), setattr)
            changes.apply()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


def disk_full(step, changes):
    """Apply with the disk full at `step`, check that it wrote all or nothing, and return whether it got that far."""
    struck = []

    def fail():
        struck.append(step)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    host, said = Path(changes.origin.workspace), None
    before = snapshot(host)
    with pytest.MonkeyPatch.context() as patch:
        fail_at(step, fail, patch.setattr)
        try:
            changes.apply()
        except HostError as error:
            said = str(error)
    if said is None:
        assert snapshot(host) == AFTER, "a failure went unreported"
    else:
        assert "No space left" in said
        assert snapshot(host) in (before, AFTER), "it was left half done"
    return bool(struck)


@pytest.mark.parametrize("fault", [killed, disk_full])
def test_nothing_is_lost_and_the_next_run_finishes(host, enter, home, fault):
    session = enter(write(host, FILES))
    before, changes = snapshot(host), session.collect(EDITS)
    after = snapshot(session.machine.root)
    changes.save()
    for step in itertools.count(1):
        shutil.rmtree(host)
        write(host, FILES)
        (home.data / "changes" / changes.id / "progress.json").unlink()
        if not fault(step, saved.find(changes.id, home)):
            break
        for path, now in snapshot(host).items():
            assert now in (before.get(path), after.get(path)) or (fault is killed and ".envbuild-" in path)
        assert {"a", "b"} <= snapshot(host).keys()
        saved.find(changes.id, home).apply()
        assert snapshot(host) == after
    assert step > 30


def test_changes_that_were_being_saved_are_whole_or_absent(host, enter, home):
    session = enter(write(host, {}))
    session.sh("echo 1 > a")
    for step in itertools.takewhile(lambda step: not any(saved.every(home)), itertools.count(1)):
        assert snapshot(host) == {}
        assert killed(step, session.collect())
    (changes,) = saved.every(home)
    assert changes.apply().written == ("a",)
