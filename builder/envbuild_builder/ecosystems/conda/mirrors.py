"""Finding the address of conda-forge: in the settings, in the user's conda configuration, or from py-rattler.

Only the user's and the system's configuration are read. That of a project or of an activated environment is not.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from envbuild_core.errors import InputError
from envbuild_core.home import Home
from envbuild_core.net.endpoints import Endpoint
from envbuild_core.settings import Settings
from envbuild_core.text import read_text

_CHANNEL = "conda-forge"
_SYSTEM_FOLDERS = ("/etc/conda", "/var/lib/conda")


def conda_mirrors(home: Home) -> list[Endpoint]:
    """Return the addresses of the channel, in the order to try them. Each holds folders such as `noarch`."""
    urls = Settings.load(home).mirrors.get("conda")
    return [Endpoint.parse(url) for url in (_configured() or [_default()] if urls is None else urls)]


def without_token(text: str) -> str:
    """Return `text` without the access token that a channel's address may have in its path, as `/t/TOKEN/`."""
    return re.sub(r"/t/[^/\s]+", "/t/…", text)


def _default() -> str:
    from rattler import Channel

    return Channel(_CHANNEL).base_url


def _configured() -> list[str]:
    """Return the addresses that conda's and mamba's configuration give the channel. The most specific key wins."""
    named: list[str] = []
    alias: list[str] = []
    for path in _configuration_files():
        values = _read(path)
        named = _named_addresses(values) or named
        alias = _addresses(values.get("channel_alias")) or alias
    alias = _addresses(os.environ.get("CONDA_CHANNEL_ALIAS")) or alias
    return named or [f"{url}/{_CHANNEL}" for url in alias]


def _named_addresses(values: dict[str, Any]) -> list[str]:
    """Return the addresses that one file gives to this channel in particular."""

    def entry(key: str) -> list[str]:
        table = values.get(key)
        return _addresses(table.get(_CHANNEL)) if isinstance(table, dict) else []

    return (
        entry("mirrored_channels")
        or entry("custom_multichannels")
        or [f"{url}/{_CHANNEL}" for url in entry("custom_channels")]
        or [url for url in _addresses(values.get("channels")) if url.endswith(f"/{_CHANNEL}")]
    )


def _addresses(value: object) -> list[str]:
    """Return the URLs in a value that is text or a list, with environment variables filled in as conda does."""
    items = value if isinstance(value, list) else [value]
    texts = (os.path.expandvars(item).rstrip("/") for item in items if isinstance(item, str))
    return [text for text in texts if "://" in text]


def _configuration_files() -> Iterator[Path]:
    """Yield the files that exist, in conda's own order, in which a later file overrides an earlier one."""
    user = Path.home()
    xdg = Path(os.environ.get("XDG_CONFIG_HOME") or user / ".config")
    paths = []
    for folder in (*map(Path, _SYSTEM_FOLDERS), xdg / "conda", user / ".config/conda", user / ".conda"):
        paths += [folder / ".condarc", folder / "condarc", *sorted(folder.glob("condarc.d/*.y*ml"))]
    paths += [user / ".condarc", user / ".mambarc"]
    paths += [Path(os.environ[name]) for name in ("CONDARC", "MAMBARC") if os.environ.get(name)]
    return (path for path in paths if os.path.isfile(path))


def _read(path: Path) -> dict[str, Any]:
    try:
        values = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):  # The parser's message quotes the file, which may hold a password.
        hint = "correct it, or set `conda` under [mirrors] in settings.toml"
        raise InputError(f"{path} is not valid YAML", hint=hint) from None
    return values if isinstance(values, dict) else {}
