"""Interrupting envbuild at each of its steps in turn."""

import errno
import itertools
import os
import signal
import sys
import traceback

FAULTS = ("kill", "interrupt", "full disk")
_CHANGES = ("os.rename", "os.mkdir", "os.remove", "os.rmdir", "shutil.copyfile")


def changes_a_file(event, arguments):
    writes = event == "open" and not isinstance(arguments[0], int) and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    return writes or event in _CHANGES


def run_with_fault(action, fault, point, is_step=changes_a_file):
    """Run `action` in a child that meets `fault` at its `point`th step, an audit event. False if it made fewer."""
    if pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status in (0, 1, -signal.SIGKILL), "the fault ended in another exception than its own"
        return status != 0
    left = point

    def hook(event, arguments):
        nonlocal left
        if is_step(event, arguments) and (left := left - 1) == -1:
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
    """Kill at each step in turn, and strike with the other faults at every third. Yields after each."""
    for fault in FAULTS:
        for point in itertools.count() if fault == "kill" else itertools.count(FAULTS.index(fault), 3):
            struck = run_with_fault(action, fault, point, is_step)
            yield fault, point
            if not struck:
                break
        assert point >= 20, f"only {point} steps"
