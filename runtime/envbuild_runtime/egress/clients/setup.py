"""What one alias amounts to, and the helpers that the clients' modules share."""

import netrc
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from envbuild_core.errors import EnvbuildError, InputError
from envbuild_core.net.endpoints import Endpoint, basic
from envbuild_core.parsing.hosts import HostPattern
from envbuild_runtime.egress.rules import Destination


@dataclass(frozen=True)
class PackageServer:
    """A server that an alias opens."""

    endpoint: Endpoint
    read_paths: str
    """A regular expression for the paths of the requests that read packages. Only those get the endpoint's login."""
    dot_files: bool = False
    """Whether packages have files whose names start with a dot, such as `.gitattributes`."""

    @classmethod
    def below(cls, endpoint: Endpoint, pattern: str, *, dot_files: bool = False) -> "PackageServer":
        """Return the server whose packages are at the paths that match `pattern` below the endpoint's own."""
        return cls(endpoint, f"{re.escape(path_of(endpoint))}/(?:{pattern})", dot_files)


@dataclass
class ClientSetup:
    """The servers that a client uses, and the settings that point the guest's copy of that client at them."""

    servers: list[PackageServer] = field(default_factory=list)
    domains: list[HostPattern] = field(default_factory=list)
    """The domains from which a public registry serves its files. They get no login, and must have public addresses."""
    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    """The text of each configuration file, by its path in the guest."""
    notes: list[str] = field(default_factory=list)
    """Phrases for the user that say what was left out, and what to configure."""


def remote_endpoint(url: str, setting: str, proxy: str | None = None) -> Endpoint | None:
    """Parse the address that `setting` names, or return None if a guest could not reach it over HTTP or HTTPS.

    An error does not quote the address, which may hold a password.
    """
    if not url.lower().startswith(("http://", "https://")):
        return None
    hint = "write it as https://HOST/PATH, and percent-encode any / ? # [ or ] in its password"
    try:
        endpoint = Endpoint.parse(url, proxy)
        Destination.of_url(endpoint.url)
    except (EnvbuildError, UnicodeError):
        raise InputError(f"{setting} is not a valid address", hint=hint) from None
    if re.search(r"[?#\s]", endpoint.url) or not endpoint.url.isprintable():
        raise InputError(f"{setting} has a query, a fragment or a space in its address", hint=hint)
    return endpoint


def path_of(endpoint: Endpoint) -> str:
    """Return the decoded path of an endpoint, which is empty at the top of its server."""
    return unquote(urlsplit(endpoint.url).path)


def subdomains_of(host: str) -> HostPattern:
    """Return the pattern for HTTPS to every name below `host`."""
    return HostPattern(host, 443, subdomains=True)


def with_netrc_login(endpoint: Endpoint) -> Endpoint:
    """Give an HTTPS endpoint that has no login the one in the user's `.netrc`. Its `default` entry is never used."""
    path = Path(os.environ.get("NETRC") or Path.home() / ".netrc")
    if endpoint.authorization or not endpoint.url.startswith("https:") or not os.access(path, os.R_OK):
        return endpoint
    try:
        machines = netrc.netrc(path).hosts
    except (netrc.NetrcParseError, UnicodeError):  # The parser's own message may quote a password.
        raise InputError(f"{path} is not a valid netrc file", hint="correct it, or set NETRC to another") from None
    parts = urlsplit(endpoint.url)
    if entry := machines.get(parts.netloc) or machines.get(parts.hostname or ""):
        user, _, password = entry
        return replace(endpoint, authorization=basic(user, password or ""))
    return endpoint


def program_root(name: str) -> Path | None:
    """Return the folder above the `bin` that holds a program on the user's PATH, where it keeps its own defaults."""
    import shutil

    # A relative entry of PATH would lead into the current folder, which may be a project.
    folders = os.pathsep.join(folder for folder in os.get_exec_path() if os.path.isabs(folder))
    program = shutil.which(name, path=folders)
    return Path(program).resolve().parent.parent if program else None
