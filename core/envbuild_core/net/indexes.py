"""The Python indexes and npm registries that this user downloads from.

envbuild's settings come first, then the user's own configuration of uv, pip and npm, and then the ecosystem's public
registry. envbuild spells out no public registry's address: it takes those from libraries, without using the network.
"""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from urllib.parse import urljoin

from envbuild_core.home import Home
from envbuild_core.net.client_config import npm_configuration, npm_endpoint, pip_configuration, uv_indexes
from envbuild_core.net.endpoints import Endpoint
from envbuild_core.settings import Settings


@dataclass(frozen=True)
class NpmRegistries:
    """The registries that npm packages come from."""

    default: tuple[Endpoint, ...]
    """The mirrors of the main registry, in the order to try them."""
    scoped: Mapping[str, Endpoint]
    """The registry of each scope, such as `@company`, that has one of its own."""

    def of(self, package: str) -> tuple[Endpoint, ...]:
        """Return the registries to ask for `package`, in order."""
        scope = package.partition("/")[0]
        return (self.scoped[scope],) if scope in self.scoped else self.default


def python_indexes(home: Home) -> list[tuple[Endpoint, ...]]:
    """Return the Python indexes in groups, in the order to search them.

    A package comes from the first group that has it, as with uv. Within that group it may come from any index, as with
    pip's `extra-index-url`.
    """
    if (listed := Settings.load(home).mirrors.get("python")) is not None:
        return [(Endpoint.parse(url),) for url in listed]
    pip = pip_configuration()
    proxy = pip.get("proxy")
    first, default = uv_indexes()
    main = default or Endpoint.parse(pip.get("index-url") or _public_python_index(), proxy)
    extra = [Endpoint.parse(url, proxy) for url in pip.get("extra-index-url", "").split()]
    return [*((index,) for index in first), (main, *extra)]


def python_index_urls(home: Home) -> list[str]:
    """Return the addresses that `@pypi` allows: the remote indexes, and the public index's file server if it is one."""
    urls = _remote_python_indexes(home)
    if _public_python_index() in urls:
        urls.append(_public_python_file_server())
    return list(dict.fromkeys(urls))


def npm_registries(home: Home) -> NpmRegistries:
    """Return the npm registries, each with the credential and the proxy that npm's configuration gives it."""
    npm = npm_configuration()
    if (listed := Settings.load(home).mirrors.get("npm")) is None:
        listed = (npm.get("registry") or _public_npm_registry(),)
    scopes = {key.removesuffix(":registry"): url for key, url in npm.items() if re.fullmatch("@.+:registry", key)}
    return NpmRegistries(
        tuple(npm_endpoint(url, npm) for url in listed),
        {scope: npm_endpoint(url, npm) for scope, url in scopes.items()},
    )


def npm_registry_urls(home: Home) -> list[str]:
    """Return the addresses that `@npm` allows: every remote registry, including those of scopes."""
    found = npm_registries(home)
    return list(dict.fromkeys(each.url for each in (*found.default, *found.scoped.values()) if not each.is_local))


def own_index_urls(home: Home) -> list[str]:
    """Return the remote Python indexes other than the public one, which anyone can publish to."""
    public = _public_python_index()
    return [url for url in _remote_python_indexes(home) if url != public]


def configured_ca_files() -> list[str]:
    """Return the files of certificate authorities that pip's and npm's configuration name."""
    named = (pip_configuration().get("cert"), npm_configuration().get("cafile"))
    return [os.path.expanduser(path) for path in named if path]


def public_download_url(purl: str) -> str:
    """Return the address at which its ecosystem's public registry keeps the package with this package URL."""
    from packageurl.contrib.purl2url import download_router

    process: Callable[[str], object] = download_router.process
    return str(process(purl))


def _remote_python_indexes(home: Home) -> list[str]:
    return [index.url for group in python_indexes(home) for index in group if not index.is_local]


def _public_python_index() -> str:
    """Return the public index's address, which is `/simple` on the site that has each project's page.

    uv can print the same address, but starting it takes far longer than this import, and sandboxes wait for the answer.
    """
    from packageurl.contrib.purl2url import get_repo_url

    project_page: Callable[[str], object] = get_repo_url
    return urljoin(str(project_page("pkg:pypi/pip")), "/simple")


def _public_python_file_server() -> str:
    """Return the address of the separate host that the public index links to for its files.

    A guest can install nothing from that index unless this host is allowed too. No public interface of pip, uv or
    packageurl gives it without the network, so it comes from a private module of pip.
    """
    from pip._internal.models.index import PyPI

    return f"https://{PyPI.file_storage_domain}"


def _public_npm_registry() -> str:
    return public_download_url("pkg:npm/npm@1").partition("/npm/")[0]
