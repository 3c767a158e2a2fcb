"""Filling in `${VARIABLES}` in the address of a package.

A project's files are untrusted, and a variable may hold a token. So an address gets the values of variables only when
its host is one that the user's own configuration names.
"""

import os
import re
from urllib.parse import urlsplit

from envbuild_core.errors import InputError
from envbuild_core.home import Home
from envbuild_core.net.indexes import own_index_urls
from envbuild_core.parsing.hosts import HostPattern, canonical_host
from envbuild_core.settings import Settings

_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_DEFAULT_PORTS = {"http": 80, "https": 443}


def expand_variables(package: str, url: str, home: Home) -> str:
    """Return `url`, the address of `package`, with each variable replaced by its value in the environment.

    An unset variable is replaced by nothing. Raises `InputError` unless the host is that of one of the user's own
    Python indexes, or matches the setting `expand_variables_for`.
    """
    names = ", ".join(f"${name}" for name in dict.fromkeys(_VARIABLE.findall(url)))
    if not names:
        return url
    expanded = _VARIABLE.sub(lambda match: os.environ.get(match[1], ""), url)
    # A variable's value can change the host, so check the address that will really be used.
    server = _server(expanded)
    if server is None:
        raise InputError(
            f"the address of {package} holds {names}, and has no plain host name",
            hint="write the host out, and list it under `expand_variables_for` in envbuild's settings",
        )
    host, port = server
    listed = any(pattern.matches(host, port) for pattern in Settings.load(home).expand_variables_for)
    if listed or server in map(_server, own_index_urls(home)):
        return expanded
    # The hint must not reveal a variable's value, so it names the host only if the address spells it out.
    suggestion = "HOST"
    if _server(url) == server:
        suggestion = str(HostPattern(host, None if port in (80, 443) else port))
    raise InputError(
        f"the address of {package} would send {names} to a host that your own configuration does not name",
        hint=f'if you trust that host with it, add expand_variables_for = ["{suggestion}"] to {home.settings}',
    )


def _server(url: str) -> tuple[str, int] | None:
    """Return the host and port of an address, or None if it has none or two URL parsers could disagree on them."""
    try:
        parts = urlsplit(url)
        port = parts.port or _DEFAULT_PORTS.get(parts.scheme.rpartition("+")[2], 443)
    except ValueError:
        return None
    host = canonical_host(parts.hostname or "")
    if not host or "\\" in parts.netloc or parts.netloc.count("@") > 1:
        return None
    return host, port
