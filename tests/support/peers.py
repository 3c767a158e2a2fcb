"""Running other projects' tools, such as cosign, without letting them reach the network."""

import os
import subprocess
from contextlib import contextmanager

from support.servers.registry import Reply, serving


@contextmanager
def offline_environment(home):
    """Yield environment variables that send all traffic other than loopback's to a proxy that refuses it.

    The test fails at the end of the block if that proxy received any request.
    """
    with serving(lambda request: Reply(403)) as proxy:
        proxies = dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY", "https_proxy", "http_proxy"), proxy.url)
        yield {**os.environ, **proxies, "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1", "HOME": str(home)}
    assert [request.path for request in proxy.requests] == []


def cosign(peer, *args, cwd, env=None, succeeds=True):
    """Run cosign offline, check that it succeeds or fails as `succeeds` says, and return the completed process."""
    with offline_environment(cwd) as offline:
        command = [peer("cosign"), *map(str, args)]
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 600}
        result = subprocess.run(command, cwd=cwd, env={**offline, **(env or {})}, **options)
    assert (result.returncode == 0) == succeeds, result.stderr
    return result
