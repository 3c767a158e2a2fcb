"""Expands the aliases `@pypi` and `@npm` into access to the package indexes that the user has configured."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from envbuild_core.home import Home
from envbuild_core.net.endpoints import Endpoint
from envbuild_runtime.egress.rules import Destination
from envbuild_runtime.egress.secrets import IndexLogin


@dataclass
class IndexAccess:
    """All that a sandbox needs to use the indexes behind its aliases: hosts, logins and its tools' settings."""

    destinations: dict[str, list[Destination]] = field(default_factory=dict)
    """The hosts and ports that each alias opens."""
    logins: list[IndexLogin] = field(default_factory=list)
    """The logins of the private indexes. They stay on the host."""
    proxies: dict[Destination, str] = field(default_factory=dict, repr=False)
    """The URL of the proxy to reach a destination through, where pip's or npm's own configuration names one."""
    env: dict[str, str] = field(default_factory=dict)
    """The variables that point pip, uv and npm in the guest at the indexes."""
    npmrc: str = ""
    """The text of the guest's npmrc, which names the registry of each scope."""

    @classmethod
    def load(cls, aliases: Collection[str], home: Home) -> "IndexAccess":
        """Read the host's configuration of the indexes that `aliases` stand for."""
        access = cls({alias: _alias_destinations(alias, home) for alias in aliases})
        if "@pypi" in aliases:
            access._add_python(home)
        if "@npm" in aliases:
            access._add_npm(home)
        return access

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
            parts = urlsplit(endpoint.url)
            if endpoint.authorization:
                login = IndexLogin(
                    alias=alias,
                    destination=Destination.of_url(endpoint.url),
                    is_tls=parts.scheme == "https",
                    read_paths=read_paths(unquote(parts.path)),
                    authorization=endpoint.authorization,
                )
                self.logins.append(login)
            if endpoint.proxy:
                self.proxies |= dict.fromkeys(self.destinations[alias], endpoint.proxy)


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
