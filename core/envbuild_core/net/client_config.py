"""Reading the user's own configuration of pip, uv and npm, from the files and variables that those clients use.

The clients are not run, and a project's configuration is never read, because a project is untrusted.
"""

import base64
import configparser
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from envbuild_core.errors import InputError
from envbuild_core.net.endpoints import Endpoint, basic
from envbuild_core.parsing.tables import parse_toml
from envbuild_core.text import read_text

_NPM_PREFIX = "npm_config_"


def pip_configuration() -> dict[str, str]:
    """Return the options that `pip install` would use, by their long names, such as `index-url`."""
    *system, user = (folder / "pip/pip.conf" for folder in config_folders())
    files = [*system, Path("/etc/pip.conf"), Path.home() / ".pip/pip.conf", user]
    if named := os.environ.get("PIP_CONFIG_FILE"):
        files = [] if named == os.devnull else [*files, Path(named)]
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in readable_files(*files):
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read_string(read_text(path))
        except configparser.Error:
            raise InputError(f"{path} is not a valid pip configuration", hint="`pip config list` says why") from None
        for name in sections.keys() & set(parser.sections()):
            sections[name] |= {key.replace("_", "-"): value for key, value in parser.items(name)}
    variables = {
        key.removeprefix("PIP_").lower().replace("_", "-"): value
        for key, value in os.environ.items()
        if key.startswith("PIP_")
    }
    return sections["global"] | sections["install"] | {key: value for key, value in variables.items() if value}


def uv_indexes() -> tuple[list[Endpoint], Endpoint | None]:
    """Return the indexes that uv searches before its default, and the one that replaces the default, if any."""
    variable = os.environ.get
    first = f"{variable('UV_INDEX', '')} {variable('UV_EXTRA_INDEX_URL', '')}".split()
    defaults = f"{variable('UV_DEFAULT_INDEX', '')} {variable('UV_INDEX_URL', '')}".split()
    files = [*(folder / "uv/uv.toml" for folder in reversed(config_folders())), Path("/etc/uv/uv.toml")]
    if variable("UV_CONFIG_FILE") or variable("UV_NO_CONFIG"):
        files = [Path(variable("UV_CONFIG_FILE", os.devnull))]
    for path in readable_files(*files):
        settings = parse_toml(read_text(path), path)
        try:
            for index in settings.get("index", []):
                if index.get("explicit"):  # uv uses such an index only for the packages that a project pins to it.
                    continue
                entry = f"{index.get('name', '')}={index['url']}"
                if index.get("default"):
                    defaults.append(entry)
                else:
                    first.append(entry)
            for table in (settings.get("pip", {}), settings):
                first += map(str, table.get("extra-index-url", []))
                if "index-url" in table:
                    defaults.append(str(table["index-url"]))
        except (AttributeError, KeyError, TypeError):
            raise InputError(f"{path} does not list its indexes as uv expects") from None
    searched_first = [_uv_endpoint(text) for text in first]
    default = _uv_endpoint(defaults[0]) if defaults else None
    return searched_first, default


def npm_configuration() -> dict[str, str]:
    """Return npm's settings from the global and the user's `npmrc` files, overridden by `npm_config_*` variables."""
    variables = _npm_variables()
    prefix = Path(shutil.which("node") or "/usr/bin/node").resolve().parent.parent
    system = [variables["globalconfig"]] if "globalconfig" in variables else ["/etc/npmrc", f"{prefix}/etc/npmrc"]
    values = {}
    for path in readable_files(*map(Path, system), Path(variables.get("userconfig") or Path.home() / ".npmrc")):
        text = re.sub(r"\$\{(\w+)\??\}", lambda match: os.environ.get(match[1], ""), read_text(path))
        for key, value in re.findall(r"^[ \t]*([^#;\s=]+)[ \t]*=(.*)$", text, re.MULTILINE):
            without_comment = re.sub(r"\s[#;].*", "", value)
            values[key] = without_comment.strip().strip("\"'")
    return values | variables


def npm_endpoint(url: str, npm: Mapping[str, str]) -> Endpoint:
    """Return the endpoint of the registry at `url`, with the proxy and the credential that the settings `npm` give it.

    npm files credentials under keys that start with `//host/path/:`. The longest path that matches `url` wins.
    """
    endpoint = Endpoint.parse(url, npm.get("https-proxy") or npm.get("proxy"))
    if endpoint.authorization:
        return endpoint
    place = endpoint.url.partition("://")[2]
    while place:
        token, encoded_login, user, password = (
            npm.get(f"//{place}/:{key}") or npm.get(f"//{place}:{key}")
            for key in ("_authToken", "_auth", "username", "_password")
        )
        if token:
            return replace(endpoint, authorization=f"Bearer {token}")
        if encoded_login:
            return replace(endpoint, authorization=f"Basic {encoded_login}")
        if user and password:
            with suppress(ValueError):
                return replace(endpoint, authorization=basic(user, base64.b64decode(password).decode()))
        place = place.rpartition("/")[0]
    return endpoint


def config_folders() -> list[Path]:
    """Return the XDG configuration folders: the system's, and last the user's, which overrides them."""
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    return [*map(Path, system), Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")]


def readable_files(*paths: Path) -> Iterator[Path]:
    """Yield those of `paths` that are files which this user may read."""
    return (path for path in paths if os.access(path, os.R_OK) and path.is_file())


def _uv_endpoint(text: str) -> Endpoint:
    """Parse `URL` or `name=URL`. A named index may have its login in `UV_INDEX_<NAME>_USERNAME` and `_PASSWORD`."""
    named = re.fullmatch(r"([\w.-]*)=(.*)", text)
    name, url = named.groups() if named else ("", text)
    endpoint = Endpoint.parse(url)
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", name).upper()
    user, password = (os.environ.get(f"{prefix}_{part}", "") for part in ("USERNAME", "PASSWORD"))
    return replace(endpoint, authorization=basic(user, password)) if user or password else endpoint


def _npm_variables() -> dict[str, str]:
    """Return the `npm_config_*` variables under the names that they would have in an `npmrc` file."""
    variables = {}
    for name, value in os.environ.items():
        if not value or not name.lower().startswith(_NPM_PREFIX):
            continue
        key = name[len(_NPM_PREFIX) :]
        if not key.startswith("//"):  # A credential's key holds an address, which must keep its spelling.
            key = key.lower().replace("_", "-")
        variables[key] = value
    return variables
