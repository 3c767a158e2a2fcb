"""Expands aliases such as `@pypi` into access to the package indexes that the user has configured.

`@pypi` and `@npm` stand for the indexes that `lock` uses. Each other alias has a module in `clients/`.
"""

import importlib
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from envbuild_core.home import Home
from envbuild_core.net.endpoints import Endpoint
from envbuild_core.parsing.hosts import HostPattern
from envbuild_runtime.egress.rules import Destination
from envbuild_runtime.egress.secrets import IndexLogin

if TYPE_CHECKING:
    from envbuild_runtime.egress.clients.setup import ClientSetup


@dataclass
class IndexAccess:
    """All that a sandbox needs to use the indexes behind its aliases: hosts, logins and its tools' settings."""

    destinations: dict[str, list[Destination]] = field(default_factory=dict)
    """The hosts and ports that each alias opens."""
    domains: dict[str, list[HostPattern]] = field(default_factory=dict)
    """The domains that each alias opens as well, where a public registry spreads over several hosts."""
    logins: list[IndexLogin] = field(default_factory=list)
    """The logins of the private indexes. They stay on the host."""
    proxies: dict[Destination, str] = field(default_factory=dict, repr=False)
    """The URL of the proxy to reach a destination through, where a client's own configuration names one."""
    env: dict[str, str] = field(default_factory=dict)
    """The variables that point the guest's clients at the indexes."""
    npmrc: str = ""
    """The text of the guest's npmrc, which names the registry of each scope."""
    files: dict[str, str] = field(default_factory=dict)
    """The text of the other clients' configuration files, by their paths in the guest."""
    notes: dict[str, list[str]] = field(default_factory=dict)
    """What each alias leaves out of the user's configuration, or needs to have configured."""

    @classmethod
    def load(cls, aliases: Collection[str], home: Home) -> "IndexAccess":
        """Read the host's configuration of the indexes that `aliases` stand for."""
        access = cls()
        for alias in aliases:
            if alias in ("@pypi", "@npm"):
                access.destinations[alias] = _alias_destinations(alias, home)
            else:
                client = importlib.import_module(f"{__package__}.clients.{alias.removeprefix('@')}")
                access._add_client(alias, client.configure(home))
        if "@pypi" in aliases:
            access._add_python(home)
        if "@npm" in aliases:
            access._add_npm(home)
        return access

    def _add_client(self, alias: str, setup: "ClientSetup") -> None:
        servers = sorted(dict.fromkeys(setup.servers), key=lambda server: -len(server.endpoint.url))
        self.destinations[alias] = list(dict.fromkeys(Destination.of_url(each.endpoint.url) for each in setup.servers))
        self.domains[alias], self.notes[alias] = setup.domains, list(dict.fromkeys(setup.notes))
        self.env |= setup.env
        self.files |= setup.files
        for server in servers:
            self._add_login(alias, server.endpoint, re.compile(server.read_paths), dot_files=server.dot_files)
            if server.endpoint.proxy:
                self.proxies[Destination.of_url(server.endpoint.url)] = server.endpoint.proxy

    def _add_python(self, home: Home) -> None:
        from envbuild_core.net.indexes import python_indexes

        # The groups come in order of priority, so the last one holds the default index.
        groups = python_indexes(home)
        remote = [index for group in reversed(groups) for index in group if not index.is_local]
        if not remote:
            return
        self._add_logins_and_proxies("@pypi", remote)
        main, *others = dict.fromkeys(index.url for index in remote)
        hosts_without_tls = [urlsplit(index.url).netloc for index in remote if index.url.startswith("http:")]
        env = {
            "PIP_INDEX_URL": main,
            "UV_DEFAULT_INDEX": main,
            "PIP_TRUSTED_HOST": " ".join(hosts_without_tls),
            "PIP_EXTRA_INDEX_URL": " ".join(others),
            "UV_INDEX": " ".join(reversed(others)),
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        }
        self.env |= {name: value for name, value in env.items() if value}

    def _add_npm(self, home: Home) -> None:
        from envbuild_core.net.indexes import npm_registries

        registries = npm_registries(home)
        default = [registry for registry in registries.default if not registry.is_local]
        scoped = {scope: registry for scope, registry in registries.scoped.items() if not registry.is_local}
        self._add_logins_and_proxies("@npm", [*default, *scoped.values()])
        if default:
            self.env["npm_config_registry"] = f"{default[0].url}/"
        self.env["npm_config_update_notifier"] = "false"
        self.npmrc = "".join(f"{scope}:registry={registry.url}/\n" for scope, registry in scoped.items())

    def _add_logins_and_proxies(self, alias: str, endpoints: Iterable[Endpoint]) -> None:
        read_paths = _python_read_paths if alias == "@pypi" else _npm_read_paths
        # A request gets the first login that covers it, so the longest URL, which is the most specific, comes first.
        for endpoint in sorted(endpoints, key=lambda endpoint: -len(endpoint.url)):
            self._add_login(alias, endpoint, read_paths(unquote(urlsplit(endpoint.url).path)))
            if endpoint.proxy:
                self.proxies |= dict.fromkeys(self.destinations[alias], endpoint.proxy)

    def _add_login(self, alias: str, endpoint: Endpoint, reads: re.Pattern[str], *, dot_files: bool = False) -> None:
        if endpoint.authorization:
            login = IndexLogin(
                alias=alias,
                destination=Destination.of_url(endpoint.url),
                is_tls=urlsplit(endpoint.url).scheme == "https",
                read_paths=reads,
                authorization=endpoint.authorization,
                dot_files=dot_files,
            )
            self.logins.append(login)


def _alias_destinations(alias: str, home: Home) -> list[Destination]:
    from envbuild_core.net import indexes

    urls = indexes.python_index_urls(home) if alias == "@pypi" else indexes.npm_registry_urls(home)
    return list(dict.fromkeys(map(Destination.of_url, urls)))


def _python_read_paths(index_path: str) -> re.Pattern[str]:
    """Return a pattern for the paths of a Python index's pages and files.

    An index keeps its files either below its own path or beside its `/simple`.
    """
    parent = re.sub(r"/\+?simple$", "", index_path)
    pages = rf"{re.escape(index_path)}/(?:[A-Za-z0-9][\w.-]*/?)?"
    files = rf"{re.escape(parent)}/.+\.(?:whl|zip|tgz|tar|tar\.gz|tar\.bz2|tar\.xz)(?:\.metadata)?"
    return re.compile(f"{pages}|{files}")


def _npm_read_paths(registry_path: str) -> re.Pattern[str]:
    """Return a pattern for the paths of an npm package's metadata, of one of its versions, and of its tarballs.

    The pattern leaves out the registry's own API, whose paths start with `/-/`.
    """
    package = r"(?:@[\w.~-]+/)?[A-Za-z0-9][\w.~-]*"
    usual = rf"{package}(?:/|/latest|/[0-9]+\.[\w.+-]+|/-/(?:@[\w.~-]+/)?[\w.~+-]+\.tgz)?"
    tarballs_elsewhere = rf"download/{package}/[0-9][\w.+-]*/[0-9a-f]+|[^-_].*\.tgz"
    return re.compile(rf"{re.escape(registry_path)}/(?:{usual}|{tarballs_elsewhere})")
