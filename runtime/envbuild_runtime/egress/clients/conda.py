"""`@conda`: conda-forge, and the other channels in the user's `.condarc`."""

import json
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlsplit

from envbuild_core.errors import InputError
from envbuild_core.home import Home
from envbuild_core.net.client_config import config_folders, readable_files
from envbuild_core.net.indexes import public_download_url
from envbuild_core.parsing.tables import Table
from envbuild_core.settings import Settings
from envbuild_core.text import read_text
from envbuild_runtime.egress.clients.setup import (
    ClientSetup,
    PackageServer,
    program_root,
    remote_endpoint,
    with_netrc_login,
)
from envbuild_runtime.egress.guest_setup import CERTIFICATES, FOLDER

_FORGE = "conda-forge"
_DEFAULTS = "defaults"
_INDEX_FILES = r"(?:current_)?repodata(?:\.json(?:\.zst|\.bz2)?|\.jlap)|(?:shards/)?\w+\.msgpack\.zst"
_READS = rf"(?:[^/]+/)*(?:noarch|[a-z]+-\w+)/(?:{_INDEX_FILES}|[^/]+\.(?:conda|tar\.bz2))"
_TOKEN_IN_PATH = re.compile(r"(?<!/)/t/[^/]+(?=/|$)")

_Address = tuple[str, str]
"""A channel's name or address, and the setting that it came from."""


@dataclass
class _Condarc:
    """The settings of conda and mamba that say where channels are."""

    channels: list[_Address] = field(default_factory=list)
    alias: _Address | None = None
    """The server below which a channel is found by its name."""
    places: dict[str, list[_Address]] = field(default_factory=dict)
    """The addresses of each channel that is not below that server."""
    proxies: dict[str, str] = field(default_factory=dict)

    def add_file(self, table: Table) -> None:
        """Lay one file over the settings so far."""

        def named(key: str, inner: Table = table, prefix: str = "") -> list[_Address]:
            return [(os.path.expandvars(text), f"{table.file}: `{prefix}{key}`") for text in inner.strings(key)]

        self.channels = named("channels") + self.channels
        if alias := table.string("channel_alias"):
            self.alias = os.path.expandvars(alias), f"{table.file}: `channel_alias`"
        if defaults := named("default_channels"):
            self.places[_DEFAULTS] = defaults
        custom = table.table("custom_channels", None)
        for name in custom.values:
            url = f"{os.path.expandvars(custom.required(name)).rstrip('/')}/{name}"
            self.places[name] = [(url, f"{table.file}: `custom_channels.{name}`")]
        for key in ("custom_multichannels", "mirrored_channels"):
            inner = table.table(key, None)
            self.places |= {name: named(name, inner, f"{key}.") for name in inner.values}
        proxies = table.table("proxy_servers", None)
        self.proxies |= {scheme: proxies.required(scheme) for scheme in proxies.values}

    def locate(self, channel: _Address) -> list[_Address]:
        """Return the addresses of a channel, which may be given by its name."""
        name, setting = channel
        located = []
        for text, source in self.places.get(name, [channel]):
            if ":/" in text or text.startswith(("/", ".", "~")):
                located.append((text, source))
            elif text != name and text in self.places:
                located += self.places[text]
            elif self.alias and text != _DEFAULTS:
                located.append((f"{self.alias[0].rstrip('/')}/{text}", self.alias[1]))
            else:
                located.append((_public_channel(text), setting))
        return located


def configure(home: Home) -> ClientSetup:
    """Return the setup for conda, mamba and micromamba."""
    condarc, setup = _read_condarc(), ClientSetup()
    if (mirrors := Settings.load(home).mirrors.get("conda")) is not None:
        condarc.places[_FORGE] = [(url, "the setting `mirrors.conda`") for url in mirrors]
    elif by_address := [each for each in condarc.channels if each[0].rstrip("/").endswith(f"/{_FORGE}")]:
        condarc.places.setdefault(_FORGE, by_address)  # As for `lock`, such a channel is the user's conda-forge.

    def open_all(addresses: list[_Address]) -> list[str]:
        return [url for address in addresses if (url := _open(address, condarc, setup))]

    channels, custom, several = [], {}, {}
    listed = [each for each in (*condarc.channels, (_FORGE, "")) if each[0] != "nodefaults"]
    for channel in (*listed, *((name, "") for name in condarc.places)):
        name, urls = channel[0], open_all(condarc.locate(channel))
        if urls and channel in listed:
            channels += urls if ":/" in name else [name]
        if name not in condarc.places or not urls:
            continue
        if name != _DEFAULTS and len(urls) == 1 and urls[0].endswith(f"/{name}"):
            custom[name] = urls[0].removesuffix(f"/{name}")
        else:
            several[name] = urls
    guest: dict[str, object] = {"channels": list(dict.fromkeys(channels)), "ssl_verify": CERTIFICATES}
    if defaults := several.pop(_DEFAULTS, None):
        guest["default_channels"] = defaults
    guest |= {"custom_channels": custom, "custom_multichannels": several}
    if condarc.alias and (alias := _open(condarc.alias, condarc, setup)):
        guest["channel_alias"] = alias
    setup.env["CONDARC"] = f"{FOLDER}/condarc"
    setup.files[setup.env["CONDARC"]] = json.dumps(guest, indent=2) + "\n"  # JSON is a subset of YAML.
    return setup


def _read_condarc() -> _Condarc:
    """Read the system's and the user's files, and then the variables. An environment's own file may be a project's."""
    roots = [Path(root) for root in (program_root("conda"), os.environ.get("MAMBA_ROOT_PREFIX")) if root]
    user, paths = Path.home(), []
    for folder in (Path("/etc/conda"), Path("/var/lib/conda"), *roots, config_folders()[-1] / "conda", user / ".conda"):
        paths += [folder / ".condarc", folder / "condarc", *sorted(folder.glob("condarc.d/*.y*ml"))]
    paths += [user / ".condarc", user / ".mambarc"]
    paths += [Path(named) for name in ("CONDARC", "MAMBARC") if (named := os.environ.get(name))]
    condarc = _Condarc()
    for path in readable_files(*paths):
        condarc.add_file(_load_yaml(path))
    names = os.environ.get("CONDA_CHANNELS", "").replace(",", " ").split()
    condarc.channels = [(name, "CONDA_CHANNELS") for name in names] + condarc.channels
    if alias := os.environ.get("CONDA_CHANNEL_ALIAS"):
        condarc.alias = alias, "CONDA_CHANNEL_ALIAS"
    return condarc


def _load_yaml(path: Path) -> Table:
    """Read a `.condarc`. Every value is taken as text, and a key with no value counts as absent."""
    import yaml

    hint = "`conda config --show-sources` says why"
    try:
        values = yaml.load(read_text(path), yaml.BaseLoader) or {}
    except (yaml.YAMLError, RecursionError) as error:  # The parser's own message quotes lines, and so passwords.
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}" if mark else ""
        raise InputError(f"{path} is not valid YAML{place}", hint=hint) from None
    if not isinstance(values, dict):
        raise InputError(f"{path} does not hold conda's settings as `key: value`", hint=hint)
    return Table({key: value for key, value in values.items() if value not in ("", "null", "~")}, None, path)


def _public_channel(name: str) -> str:
    """Return the address of a public channel, which packageurl knows."""
    if name == _DEFAULTS:
        return public_download_url("pkg:conda/example@1?channel=defaults").partition("/noarch/")[0]
    return public_download_url(f"pkg:conda/example@1?channel={_FORGE}").partition(_FORGE)[0] + name


def _open(address: _Address, condarc: _Condarc, setup: ClientSetup) -> str | None:
    """Open the server at an address, and return the address for the guest, or None if the guest cannot use it."""
    endpoint = remote_endpoint(*address)
    if endpoint is None:
        setup.notes.append(f"without a channel from {address[1]}, which is not served over HTTP or HTTPS")
        return None
    parts = urlsplit(endpoint.url)
    if _TOKEN_IN_PATH.search(endpoint.url):  # The guest would have to know such a token in order to send it.
        setup.notes.append(f"without the token in the address at {parts.netloc}")
    proxy = condarc.proxies.get(f"{parts.scheme}://{parts.hostname}") or condarc.proxies.get(parts.scheme)
    endpoint = with_netrc_login(replace(endpoint, url=_TOKEN_IN_PATH.sub("", endpoint.url), proxy=proxy))
    setup.servers.append(PackageServer.below(endpoint, _READS))
    return endpoint.url
