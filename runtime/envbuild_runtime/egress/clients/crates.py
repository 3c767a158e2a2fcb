"""`@crates`: the registries in cargo's `config.toml`, and the public one unless that file replaces it."""

import json
import os
import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from envbuild_core.home import Home
from envbuild_core.net.client_config import readable_files
from envbuild_core.net.endpoints import Endpoint, redact
from envbuild_core.net.indexes import public_download_url
from envbuild_core.parsing.tables import Table, parse_toml
from envbuild_core.text import read_text
from envbuild_runtime.egress.clients.setup import ClientSetup, PackageServer, path_of, remote_endpoint, subdomains_of
from envbuild_runtime.egress.secrets import LOGIN_PLACEHOLDER

_PUBLIC_SOURCE = "crates-io"
_SPARSE = "sparse+"
# Cargo reads this file from every folder, whatever `CARGO_HOME` is, and a project's own file overrides it.
_GUEST_CONFIG = "/.cargo/config.toml"
_INDEX_READS = r"config\.json|1/\w|2/[\w-]{2}|3/(\w)/\1[\w-]{2}|([\w-]{2})/([\w-]{2})/\2\3[\w-]*"
_CRATE_READS = r"(?:.+/)?(?:[\w-]+/[0-9]+\.[0-9]+\.[\w.+-]+/download|[\w.+-]+\.crate)"


def configure(_home: Home) -> ClientSetup:
    """Return the setup for cargo."""
    config, credentials = _cargo_file("config"), _cargo_file("credentials")
    proxy = os.environ.get("CARGO_HTTP_PROXY") or config.table("http", None).string("proxy")
    setup, guest = ClientSetup(), dict[str, dict[str, str]]()
    indexes = _registry_indexes(config)
    for name, (index, setting) in indexes.items():
        token = _token(name, credentials, config)
        if _open(setup, name, index, setting, token, proxy):
            guest[f"registries.{json.dumps(name)}"] = entry = {"index": redact(index)}
            if token and index.startswith(_SPARSE):  # Cargo will not use a private registry without some token.
                entry |= {"token": LOGIN_PLACEHOLDER, "credential-provider": "cargo:token"}

    sources = config.table("source", None)
    name = _replacement(sources)
    if name == _PUBLIC_SOURCE:
        # The public registry's index and files are on hosts below its own, which has the API and stays closed.
        setup.domains.append(subdomains_of(urlsplit(public_download_url("pkg:cargo/example@1")).netloc))
    elif name in sources:
        index = sources.table(name, None).string("registry") or ""
        if _open(setup, name, index, f"{config.file}: `source.{name}.registry`", None, proxy):
            guest[f"source.{json.dumps(name)}"] = {"registry": redact(index)}
            guest[f"source.{_PUBLIC_SOURCE}"] = {"replace-with": name}
    elif name not in indexes:
        raise sources.error(_PUBLIC_SOURCE, f"is replaced with `{name}`, which is not defined", "define that source")
    elif f"registries.{json.dumps(name)}" in guest:
        guest[f"source.{_PUBLIC_SOURCE}"] = {"replace-with": name}
    if guest:
        setup.files[_GUEST_CONFIG] = "".join(_toml_table(*table) for table in guest.items())
    return setup


def _cargo_file(name: str) -> Table:
    """Read a file in the user's `CARGO_HOME`. As for cargo, the name without `.toml` wins if both exist."""
    folder = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
    path = next(readable_files(folder / name, folder / f"{name}.toml"), None)
    return Table(parse_toml(read_text(path), path), None, path) if path else Table({}, None, folder / f"{name}.toml")


def _registry_indexes(config: Table) -> dict[str, tuple[str, str]]:
    """Return the index of each named registry, with the setting that it came from. A variable overrides the file."""
    registries, indexes = config.table("registries", None), {}
    for name in registries.values:
        if index := registries.table(name, None).string("index"):
            indexes[name] = index, f"{config.file}: `registries.{name}.index`"
    # A variable does not show whether a name has dashes or underscores, so the file's spelling comes first.
    spelled = (*registries.values, _replacement(config.table("source", None)))
    names = {_variable(name, "INDEX"): name for name in spelled}
    for variable, index in os.environ.items():
        if index and (match := re.fullmatch(r"CARGO_REGISTRIES_(\w+)_INDEX", variable)):
            indexes[names.get(variable, match[1].lower().replace("_", "-"))] = index, variable
    return indexes


def _variable(registry: str, key: str) -> str:
    return f"CARGO_REGISTRIES_{registry.upper().replace('-', '_')}_{key}"


def _token(registry: str, *files: Table) -> str | None:
    """Return a registry's token from the environment or the first of `files` that has it."""
    stored = (file.table("registries", None).table(registry, None).string("token") for file in files)
    return os.environ.get(_variable(registry, "TOKEN")) or next(filter(None, stored), None)


def _replacement(sources: Table) -> str:
    """Follow `replace-with` from the public source, and return the name at the end."""
    seen = [_PUBLIC_SOURCE]
    while following := sources.table(seen[-1], None).string("replace-with"):
        if following in seen:
            raise sources.error(seen[-1], "is replaced in a circle", "remove one `replace-with`")
        seen.append(following)
    return seen[-1]


def _open(setup: ClientSetup, name: str, index: str, setting: str, token: str | None, proxy: str | None) -> bool:
    """Open the host of a registry's index, and return whether the guest can use that registry."""
    endpoint = remote_endpoint(index.removeprefix(_SPARSE), setting, proxy)
    if endpoint is None:
        setup.notes.append(f"without `{name}`, which is not served over HTTP or HTTPS")
        return False
    if not index.startswith(_SPARSE):
        # Git reads with POST requests, and its login is usually good for every repository on that server.
        if token or endpoint.authorization:
            setup.notes.append(f"without your login for `{name}`, whose index is not sparse")
        endpoint = replace(endpoint, authorization=None)
    elif token:
        endpoint = replace(endpoint, authorization=token)
    setup.servers.append(PackageServer(endpoint, _read_paths(endpoint)))
    return True


def _read_paths(index: Endpoint) -> str:
    """Return a pattern for an index's entries and crates. The crates are below the index, or beside its `/index`."""
    path = path_of(index)
    return f"{re.escape(path)}/(?:{_INDEX_READS})|{re.escape(path.removesuffix('/index'))}/{_CRATE_READS}"


def _toml_table(header: str, values: dict[str, str]) -> str:
    """Return a table of strings as TOML, which quotes them as JSON does."""
    return f"[{header}]\n" + "".join(
        f"{key} = {json.dumps(text, ensure_ascii=False)}\n" for key, text in values.items()
    )
