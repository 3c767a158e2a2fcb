"""Running cosign with no way out, and interrupting envbuild at each change that it makes to a file."""

import errno
import os
import signal
import subprocess
import sys
import traceback
from contextlib import contextmanager

from support.registry import Reply, serving

FAULTS = ("kill", "interrupt", "full disk")

_CHANGES = ("os.rename", "os.mkdir", "os.remove", "os.rmdir", "shutil.copyfile")


@contextmanager
def offline_environment(home):
    """Variables that send all but loopback traffic to a proxy that refuses it. The block fails if any came."""
    with serving(lambda request: Reply(403)) as proxy:
        proxies = dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY", "https_proxy", "http_proxy"), proxy.url)
        yield {**os.environ, **proxies, "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1", "HOME": str(home)}
    assert [request.path for request in proxy.requests] == []


def cosign(peer, *args, cwd, env=None, succeeds=True):
    with offline_environment(cwd) as offline:
        command = [peer("cosign"), *map(str, args)]
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 600}
        result = subprocess.run(command, cwd=cwd, env={**offline, **(env or {})}, **options)
    assert (result.returncode == 0) == succeeds, result.stderr
    return result


def run_with_fault(action, fault, point):
    """Run `action` in a child that meets `fault` at its `point`th change to a file. False if it made fewer."""
    if pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status in (0, 1, -signal.SIGKILL), "the fault ended in another exception than its own"
        return status != 0

    left = point

    def hook(event, arguments):
        nonlocal left
        writes = event == "open" and not isinstance(arguments[0], int) and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (writes or event in _CHANGES) and (left := left - 1) == -1:
            if fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise KeyboardInterrupt if fault == "interrupt" else OSError(errno.ENOSPC, "No space left on device")

    try:
        sys.addaudithook(hook)
        action()
    except BaseException as error:
        if not (isinstance(error, KeyboardInterrupt) or "No space left" in str(error)):
            traceback.print_exc()
            os._exit(2)
    os._exit(int(left < 0))
