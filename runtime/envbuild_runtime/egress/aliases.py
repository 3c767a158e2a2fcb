"""What `@pypi` and `@npm` bring besides hosts: the guest's settings for pip, uv and npm, and the indexes' logins."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from envbuild_core.home import Home
from envbuild_core.net.endpoints import Endpoint
from envbuild_runtime.egress.rules import Destination, alias_destinations
from envbuild_runtime.egress.secrets import Login


@dataclass
class Indexes:
    destinations: dict[str, list[Destination]] = field(default_factory=dict)
    """By alias."""
    logins: list[Login] = field(default_factory=list)
    proxies: dict[Destination, str] = field(default_factory=dict, repr=False)
    """Where pip's or npm's own configuration names a proxy."""
    env: dict[str, str] = field(default_factory=dict)
    npmrc: str = ""

    @classmethod
    def load(cls, aliases: Collection[str], home: Home) -> "Indexes":
        found = cls({alias: alias_destinations(alias, home) for alias in aliases})
        if "@pypi" in aliases:
            found._add_python(home)
        if "@npm" in aliases:
            found._add_npm(home)
        return found

    def _add_python(self, home: Home) -> None:
        from envbuild_core.net.indexes import python_indexes

        groups = python_indexes(home)
        remote = [index for group in reversed(groups) for index in group if not index.is_local]
        if not remote:
            return
        self._add_access("@pypi", remote)
        main, *others = dict.fromkeys(index.url for index in remote)
        plain = [urlsplit(index.url).netloc for index in remote if index.url.startswith("http:")]
        env = {"PIP_INDEX_URL": main, "UV_DEFAULT_INDEX": main, "PIP_TRUSTED_HOST": " ".join(plain)}
        env |= {"PIP_EXTRA_INDEX_URL": " ".join(others), "UV_INDEX": " ".join(reversed(others))}
        self.env |= {name: value for name, value in env.items() if value} | {"PIP_DISABLE_PIP_VERSION_CHECK": "1"}

    def _add_npm(self, home: Home) -> None:
        from envbuild_core.net.indexes import npm_registries

        found = npm_registries(home)
        default = [registry for registry in found.default if not registry.is_local]
        scoped = {scope: registry for scope, registry in found.scoped.items() if not registry.is_local}
        self._add_access("@npm", [*default, *scoped.values()])
        if default:
            self.env["npm_config_registry"] = f"{default[0].url}/"
        self.env["npm_config_update_notifier"] = "false"
        self.npmrc = "".join(f"{scope}:registry={registry.url}/\n" for scope, registry in scoped.items())

    def _add_access(self, alias: str, endpoints: Iterable[Endpoint]) -> None:
        # The longest address comes first, since its login is the most particular one.
        for endpoint in sorted(endpoints, key=lambda endpoint: -len(endpoint.url)):
            parts = urlsplit(endpoint.url)
            if endpoint.authorization:
                reads = (_python_reads if alias == "@pypi" else _npm_reads)(unquote(parts.path))
                destination, is_tls = Destination.of_url(endpoint.url), parts.scheme == "https"
                self.logins.append(Login(alias, destination, is_tls, reads, endpoint.authorization))
            if endpoint.proxy:
                self.proxies |= dict.fromkeys(self.destinations[alias], endpoint.proxy)


def _python_reads(index: str) -> re.Pattern[str]:
    """An index's pages, and its files, which it keeps below it or beside it."""
    above = re.sub(r"/\+?simple$", "", index)
    pages = rf"{re.escape(index)}/(?:[A-Za-z0-9][\w.-]*/?)?"
    files = rf"{re.escape(above)}/.+\.(?:whl|zip|tgz|tar|tar\.gz|tar\.bz2|tar\.xz)(?:\.metadata)?"
    return re.compile(f"{pages}|{files}")


def _npm_reads(registry: str) -> re.Pattern[str]:
    """A package's document, one version of it, and its tarballs. A registry's own API lies under `/-/`."""
    package = r"(?:@[\w.~-]+/)?[A-Za-z0-9][\w.~-]*"
    usual = rf"{package}(?:/|/latest|/[0-9]+\.[\w.+-]+|/-/(?:@[\w.~-]+/)?[\w.~+-]+\.tgz)?"
    elsewhere = rf"download/{package}/[0-9][\w.+-]*/[0-9a-f]+|[^-_].*\.tgz"
    return re.compile(rf"{re.escape(registry)}/(?:{usual}|{elsewhere})")
