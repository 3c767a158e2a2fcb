"""`@go`: the module proxies in `GOPROXY`, and the checksum database in `GOSUMDB`."""

import os
import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from envbuild_core.errors import InputError
from envbuild_core.home import Home
from envbuild_core.net.client_config import config_folders, readable_files
from envbuild_core.net.endpoints import Endpoint
from envbuild_core.net.indexes import public_download_url
from envbuild_core.text import read_text
from envbuild_runtime.egress.clients.setup import (
    ClientSetup,
    PackageServer,
    program_root,
    remote_endpoint,
    with_netrc_login,
)

_PASSED_ON = ("GOPRIVATE", "GONOPROXY", "GONOSUMDB")
_LOOPBACK = re.compile(r"^http://(?:127\.0\.0\.1|\[::1\])(?=[:/]|$)")
_CHECKSUM_READS = r"latest|lookup/[^@]+@v[^/]+|tile/[0-9]+/.+"
_MODULE_READS = rf".+/@v/(?:list|[^/]+\.(?:info|mod|zip))|.+/@latest|sumdb/[^/]+/(?:supported|{_CHECKSUM_READS})"


class _GoSettings(dict[str, str]):
    """Go's settings: those in its installation's `go.env`, overridden by `go env -w` and then by the environment."""

    def __init__(self) -> None:
        root = os.environ.get("GOROOT") or program_root("go")
        files = [Path(root, "go.env")] if root else []
        if (named := os.environ.get("GOENV")) != "off":
            files.append(Path(named) if named else config_folders()[-1] / "go/env")
        self.sources: dict[str, str] = {}
        """Where each setting came from, for an error."""
        for path in readable_files(*files):
            for name, value in re.findall(r"(?m)^(GO\w+)=[ \t]*(\S.*)$", read_text(path)):
                self[name], self.sources[name] = value.strip(), f"{path}: `{name}`"
        for name, value in os.environ.items():
            if name.startswith("GO") and value:
                self[name], self.sources[name] = value, name


def configure(_home: Home) -> ClientSetup:
    """Return the setup for the `go` command."""
    settings = _GoSettings()
    setup = ClientSetup(env={name: settings[name] for name in _PASSED_ON if name in settings})
    public = public_download_url("pkg:golang/example/module@v1").partition("/example/")[0]
    _add_proxies(setup, settings.get("GOPROXY", f"{public},direct"), settings)
    if "GOSUMDB" in settings:
        _add_checksum_database(setup, settings)
    else:
        setup.notes.append("for modules that go.sum lacks, set GOSUMDB to the checksum database")
    return setup


def _add_proxies(setup: ClientSetup, listed: str, settings: _GoSettings) -> None:
    """Open each proxy in a `GOPROXY` list. A comma or a bar follows each, and says when Go tries the next one."""
    kept = ""
    for text, separator in re.findall(r"([^,|]+)([,|]?)", listed):
        entry = text.strip()
        if entry in ("direct", "off"):
            kept += entry
            break  # Go ignores the rest of the list.
        if not entry:
            continue
        if endpoint := _endpoint(entry, "GOPROXY", settings):
            setup.servers.append(PackageServer.below(endpoint, _MODULE_READS))
            kept += _guest_url(endpoint) + separator
        else:
            setup.notes.append("without the local folder in GOPROXY")
    if not setup.servers:
        setup.notes.append("set GOPROXY to a module proxy, or allow the hosts of the modules' repositories")
    setup.env["GOPROXY"] = kept.rstrip(",|") or "off"


def _add_checksum_database(setup: ClientSetup, settings: _GoSettings) -> None:
    """Open the database in `GOSUMDB`, which is `off`, or `NAME[+KEY]` and then an address if that is not the name."""
    key, *address = settings["GOSUMDB"].split() or ["off"]
    setup.env["GOSUMDB"] = key
    if key == "off":
        return
    if endpoint := _endpoint(address[0] if address else key.partition("+")[0], "GOSUMDB", settings):
        setup.servers.append(PackageServer.below(endpoint, _CHECKSUM_READS))
        if address:
            setup.env["GOSUMDB"] = f"{key} {_guest_url(endpoint)}"
    else:
        setup.notes.append("without the local folder in GOSUMDB")


def _endpoint(text: str, name: str, settings: _GoSettings) -> Endpoint | None:
    """Parse an address as Go does, with `https://` as the default and a login from `.netrc`. A folder gives None."""
    if text.startswith(("file:", "/")):
        return None
    source = settings.sources.get(name, name)
    if (endpoint := remote_endpoint(text if ":/" in text else f"https://{text}", source)) is None:
        raise InputError(f"{source} is not a valid address", hint="write it as https://HOST/PATH, without quotes")
    # On a loopback address, the guest's Go would look for the server inside the guest. See `_guest_url`.
    endpoint = replace(endpoint, url=_LOOPBACK.sub("http://localhost", endpoint.url))
    uses_netrc = "netrc" in map(str.strip, settings.get("GOAUTH", "netrc").split(";"))
    return with_netrc_login(endpoint) if uses_netrc else endpoint


def _guest_url(endpoint: Endpoint) -> str:
    """Return the address for the guest's Go, which never sends `localhost` to a proxy unless it has a final dot."""
    if urlsplit(endpoint.url).hostname == "localhost":
        return endpoint.url.replace("localhost", "localhost.", 1)
    return endpoint.url
