"""The Python indexes and npm registries that this user has configured.

envbuild's settings come first, then the user's own uv, pip and npm configuration, then the client's default.
A project's configuration is never read.
"""

import base64
import configparser
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from envbuild_core.errors import InputError
from envbuild_core.home import Home
from envbuild_core.net.endpoints import Endpoint, basic
from envbuild_core.parsing.tables import parse_toml
from envbuild_core.settings import Settings
from envbuild_core.text import read_text


@dataclass(frozen=True)
class NpmRegistries:
    default: tuple[Endpoint, ...]
    scoped: Mapping[str, Endpoint]

    def of(self, package: str) -> tuple[Endpoint, ...]:
        scope = package.partition("/")[0]
        return (self.scoped[scope],) if scope in self.scoped else self.default


def python_indexes(home: Home) -> list[tuple[Endpoint, ...]]:
    """Groups of indexes. A package comes from the first group that has it, and from any index in that group."""
    if (listed := Settings.load(home).mirrors.get("python")) is not None:
        return [(Endpoint.parse(url),) for url in listed]
    pip = _pip_configuration()
    proxy = pip.get("proxy")
    first, default = _uv_indexes()
    main = default or Endpoint.parse(pip.get("index-url") or _public_python_index().simple_url, proxy)
    extra = [Endpoint.parse(url, proxy) for url in pip.get("extra-index-url", "").split()]
    return [*((index,) for index in first), (main, *extra)]


def python_index_urls(home: Home) -> list[str]:
    """The remote indexes, and the host that serves the public index's files when that is one of them."""
    urls = [index.url for group in python_indexes(home) for index in group if not index.is_local]
    public = _public_python_index()
    files = [f"https://{public.file_storage_domain}"] if public.simple_url in urls else []
    return list(dict.fromkeys(urls + files))


def npm_registries(home: Home) -> NpmRegistries:
    npm = _npm_configuration()
    if (listed := Settings.load(home).mirrors.get("npm")) is None:
        listed = (npm.get("registry") or _public_npm_registry(),)
    scopes = {key.removesuffix(":registry"): url for key, url in npm.items() if re.fullmatch("@.+:registry", key)}
    return NpmRegistries(
        tuple(_npm_endpoint(url, npm) for url in listed),
        {scope: _npm_endpoint(url, npm) for scope, url in scopes.items()},
    )


def npm_registry_urls(home: Home) -> list[str]:
    found = npm_registries(home)
    return list(dict.fromkeys(each.url for each in (*found.default, *found.scoped.values()) if not each.is_local))


def own_index_urls(home: Home) -> list[str]:
    """The remote Python indexes that the user has chosen. The public index is nobody's own."""
    urls = (index.url for group in python_indexes(home) for index in group if not index.is_local)
    public = Endpoint.parse(_public_python_index().simple_url).url
    return [url for url in urls if url != public]


def configured_ca_files() -> list[str]:
    """The certificate authorities that pip and npm have been given."""
    named = (_pip_configuration().get("cert"), _npm_configuration().get("cafile"))
    return [os.path.expanduser(path) for path in named if path]


def public_download_url(purl: str) -> str:
    """Where its ecosystem's public registry keeps a package."""
    from packageurl.contrib.purl2url import download_router

    process: Callable[[str], object] = download_router.process
    return str(process(purl))


def _public_python_index() -> Any:
    from pip._internal.models.index import PyPI

    return PyPI


def _public_npm_registry() -> str:
    return public_download_url("pkg:npm/npm@1").partition("/npm/")[0]


def _config_folders() -> list[Path]:
    """From the weakest to the strongest."""
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    return [*map(Path, system), Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")]


def _readable(*paths: Path) -> Iterator[Path]:
    return (path for path in paths if os.access(path, os.R_OK) and path.is_file())


def _pip_configuration() -> dict[str, str]:
    *system, user = (folder / "pip/pip.conf" for folder in _config_folders())
    files = [*system, Path("/etc/pip.conf"), Path.home() / ".pip/pip.conf", user]
    if named := os.environ.get("PIP_CONFIG_FILE"):
        files = [] if named == os.devnull else [*files, Path(named)]
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in _readable(*files):
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read_string(read_text(path))
        except configparser.Error:
            raise InputError(f"{path} is not a valid pip configuration", hint="`pip config list` says why") from None
        for name in sections.keys() & set(parser.sections()):
            sections[name] |= {key.replace("_", "-"): value for key, value in parser.items(name)}
    variables = {key[4:].lower().replace("_", "-"): value for key, value in os.environ.items() if key[:4] == "PIP_"}
    return sections["global"] | sections["install"] | {key: value for key, value in variables.items() if value}


def _uv_indexes() -> tuple[list[Endpoint], Endpoint | None]:
    """The indexes that uv searches first, and the one that replaces the public index."""
    variable = os.environ.get
    first = f"{variable('UV_INDEX', '')} {variable('UV_EXTRA_INDEX_URL', '')}".split()
    defaults = f"{variable('UV_DEFAULT_INDEX', '')} {variable('UV_INDEX_URL', '')}".split()
    files = [*(folder / "uv/uv.toml" for folder in reversed(_config_folders())), Path("/etc/uv/uv.toml")]
    if variable("UV_CONFIG_FILE") or variable("UV_NO_CONFIG"):
        files = [Path(variable("UV_CONFIG_FILE", os.devnull))]
    for path in _readable(*files):
        settings = parse_toml(read_text(path), path)
        try:
            for index in settings.get("index", []):
                if not index.get("explicit"):
                    (defaults if index.get("default") else first).append(f"{index.get('name', '')}={index['url']}")
            for table in (settings.get("pip", {}), settings):
                first += map(str, table.get("extra-index-url", []))
                defaults += [str(table["index-url"])] if "index-url" in table else []
        except (AttributeError, KeyError, TypeError):
            raise InputError(f"{path} does not list its indexes as uv expects") from None
    return [_uv_endpoint(text) for text in first], _uv_endpoint(defaults[0]) if defaults else None


def _uv_endpoint(text: str) -> Endpoint:
    """From `URL` or `name=URL`. A named index may have its password in variables."""
    named = re.fullmatch(r"([\w.-]*)=(.*)", text)
    endpoint = Endpoint.parse(named[2] if named else text)
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", named[1] if named else "").upper()
    user, password = (os.environ.get(f"{prefix}_{part}", "") for part in ("USERNAME", "PASSWORD"))
    return replace(endpoint, authorization=basic(user, password)) if user or password else endpoint


def _npm_configuration() -> dict[str, str]:
    variables = {
        (key[11:] if key[11:13] == "//" else key[11:].lower().replace("_", "-")): value
        for key, value in os.environ.items()
        if key.lower().startswith("npm_config_") and value
    }
    prefix = Path(shutil.which("node") or "/usr/bin/node").resolve().parent.parent
    system = [variables["globalconfig"]] if "globalconfig" in variables else ["/etc/npmrc", f"{prefix}/etc/npmrc"]
    values = {}
    for path in _readable(*map(Path, system), Path(variables.get("userconfig") or Path.home() / ".npmrc")):
        text = re.sub(r"\$\{(\w+)\??\}", lambda match: os.environ.get(match[1], ""), read_text(path))
        for key, value in re.findall(r"^[ \t]*([^#;\s=]+)[ \t]*=(.*)$", text, re.MULTILINE):
            values[key] = re.sub(r"\s[#;].*", "", value).strip().strip("\"'")
    return values | variables


def _npm_endpoint(url: str, npm: Mapping[str, str]) -> Endpoint:
    """With the credential whose `//host/path/:` prefix is the longest match."""
    endpoint = Endpoint.parse(url, npm.get("https-proxy") or npm.get("proxy"))
    place = endpoint.url.partition("://")[2]
    while place and not endpoint.authorization:
        token, pair, user, password = (
            npm.get(f"//{place}/:{key}") or npm.get(f"//{place}:{key}")
            for key in ("_authToken", "_auth", "username", "_password")
        )
        if token or pair:
            return replace(endpoint, authorization=f"Bearer {token}" if token else f"Basic {pair}")
        if user and password:
            with suppress(ValueError):
                return replace(endpoint, authorization=basic(user, base64.b64decode(password).decode()))
        place = place.rpartition("/")[0]
    return endpoint
