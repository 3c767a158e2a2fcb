"""What `@pypi` and `@npm` bring besides hosts: the guest's settings for pip, uv and npm, and the indexes' logins."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from envbuild_core.endpoints import Endpoint
from envbuild_core.home import Home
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
        from envbuild_core.indexes import python_indexes

        groups = python_indexes(home)
        remote = [index for group in reversed(groups) for index in group if not index.is_local]
        if not remote:
            return
        self._add_access(remote, self.destinations["@pypi"])
        main, *others = dict.fromkeys(index.url for index in remote)
        plain = [urlsplit(index.url).netloc for index in remote if index.url.startswith("http:")]
        env = {"PIP_INDEX_URL": main, "UV_DEFAULT_INDEX": main, "PIP_TRUSTED_HOST": " ".join(plain)}
        env |= {"PIP_EXTRA_INDEX_URL": " ".join(others), "UV_INDEX": " ".join(reversed(others))}
        self.env |= {name: value for name, value in env.items() if value} | {"PIP_DISABLE_PIP_VERSION_CHECK": "1"}

    def _add_npm(self, home: Home) -> None:
        from envbuild_core.indexes import npm_registries

        found = npm_registries(home)
        default = [registry for registry in found.default if not registry.is_local]
        scoped = {scope: registry for scope, registry in found.scoped.items() if not registry.is_local}
        self._add_access([*default, *scoped.values()], self.destinations["@npm"])
        if default:
            self.env["npm_config_registry"] = f"{default[0].url}/"
        self.env["npm_config_update_notifier"] = "false"
        self.npmrc = "".join(f"{scope}:registry={registry.url}/\n" for scope, registry in scoped.items())

    def _add_access(self, endpoints: Iterable[Endpoint], destinations: Iterable[Destination]) -> None:
        for endpoint in endpoints:
            parts = urlsplit(endpoint.url)
            if endpoint.authorization:
                # A Python index keeps its files beside its list of them.
                prefix = re.sub(r"/\+?simple$", "", parts.path) + "/"
                is_tls = parts.scheme == "https"
                self.logins.append(Login(Destination.of_url(endpoint.url), is_tls, prefix, endpoint.authorization))
            if endpoint.proxy:
                self.proxies |= dict.fromkeys(destinations, endpoint.proxy)
        self.logins.sort(key=lambda login: -len(login.prefix))
