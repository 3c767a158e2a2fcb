"""Fault injection: killing or interrupting envbuild, or filling its disk, at each of its steps in turn.

A step is a Python audit event (see `sys.addaudithook`), by default one that changes a file.
"""

import errno
import itertools
import os
import signal
import sys
import traceback

FAULTS = ("kill", "interrupt", "full disk")
_CHANGES = ("os.rename", "os.mkdir", "os.remove", "os.rmdir", "shutil.copyfile")


def changes_a_file(event, arguments):
    """Return whether an audit event creates, writes, renames or removes a file or folder."""
    writes = event == "open" and not isinstance(arguments[0], int) and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    return writes or event in _CHANGES


def run_with_fault(action, fault, point, is_step=changes_a_file):
    """Run `action` in a forked child, and inject `fault` at step number `point`, counted from 0.

    Return whether the fault was injected, which is false if `action` finished in fewer steps.
    """
    if pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status in (0, 1, -signal.SIGKILL), "the fault caused an unrelated exception"
        return status != 0
    left = point

    def hook(event, arguments):
        nonlocal left
        if not is_step(event, arguments):
            return
        left -= 1
        if left == -1:
            if fault == "full disk":
                raise OSError(errno.ENOSPC, "No space left on device")
            os.kill(os.getpid(), signal.SIGKILL if fault == "kill" else signal.SIGINT)

    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.addaudithook(hook)
        action()
    except BaseException as error:
        if not (isinstance(error, KeyboardInterrupt) or "No space left" in str(error) or "is full" in str(error)):
            traceback.print_exc()
            os._exit(2)
    os._exit(int(left < 0))


def each_fault(action, is_step=changes_a_file):
    """Run `action` again and again with a fault at a later step, and yield `(fault, point)` after each run.

    It is killed at every step. Each of the other faults is injected at every third step.
    """
    for fault in FAULTS:
        for point in itertools.count() if fault == "kill" else itertools.count(FAULTS.index(fault), 3):
            struck = run_with_fault(action, fault, point, is_step)
            yield fault, point
            if not struck:
                break
        assert point >= 20, f"only {point} steps"
