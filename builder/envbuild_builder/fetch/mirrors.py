"""Where Debian's packages and Hugging Face's models come from. `envbuild_core.net.indexes` has Python's and npm's."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from envbuild_core.home import Home
from envbuild_core.net.endpoints import Endpoint, basic
from envbuild_core.net.indexes import public_download_url
from envbuild_core.settings import Settings

SNAPSHOT_ARCHIVE = "https://snapshot.debian.org/archive"
DEBIAN_REGISTRIES = ("debian", "debian_security")

_SUITE = re.compile(r"((old)*stable|testing|unstable|sid|bullseye|bookworm|trixie|forky|duke)(?P<security>-security)?")


def debian_mirrors(home: Home) -> dict[str, tuple[str, ...]]:
    """For each Debian registry: the settings' mirrors, else those in apt's sources, else the public one."""
    settings, configured = Settings.load(home).mirrors, _apt_sources()
    found = {}
    for registry in DEBIAN_REGISTRIES:
        if (urls := settings.get(registry)) is None:
            urls = tuple(dict.fromkeys(url for kind, url in configured if kind == registry))
            urls = urls or (f"{_public_debian_host()}/{_archive(registry)}",)
        found[registry] = urls
    return found


def debian_endpoints(home: Home) -> dict[str, tuple[Endpoint, ...]]:
    """The same, each with the password and proxy that apt would use for it."""
    return {registry: tuple(map(_as_apt_would, urls)) for registry, urls in debian_mirrors(home).items()}


def snapshot_mirrors(home: Home, registry: str, date: str) -> tuple[str, ...]:
    """A Debian registry as it was at `date`."""
    archives = Settings.load(home).mirrors.get("debian_snapshot", (SNAPSHOT_ARCHIVE,))
    return tuple(f"{archive}/{_archive(registry)}/{date}" for archive in archives)


def hub_endpoint() -> Endpoint:
    from huggingface_hub import get_token

    hub, token = Endpoint.parse(os.environ.get("HF_ENDPOINT") or "https://huggingface.co"), get_token()
    return replace(hub, authorization=f"Bearer {token}") if token else hub


def _archive(registry: str) -> str:
    return registry.replace("_", "-")


def _public_debian_host() -> str:
    return public_download_url("pkg:deb/debian/apt@1?arch=amd64").partition("/debian/")[0]


def _apt_options(*names: str) -> list[str]:
    """The values of apt's options, empty where one is unset or there is no apt."""
    if not shutil.which("apt-config"):
        return [""] * len(names)
    query = [word for number, name in enumerate(names) for word in (f"V{number}", name)]
    answer = subprocess.run(["apt-config", "shell", *query], capture_output=True, text=True, check=False).stdout
    values = dict(line.partition("=")[::2] for line in shlex.split(answer))
    return [values.get(f"V{number}", "") for number in range(len(names))]


def _apt_files(file_option: str, folder_option: str) -> Iterator[tuple[str, str]]:
    """The suffix and the text, without comments, of each file in one of apt's lists."""
    file, folder = _apt_options(f"{file_option}/f", f"{folder_option}/d")
    for path in [Path(file), *sorted(Path(folder).glob("*") if folder else [])]:
        with suppress(OSError):
            yield path.suffix, re.sub(r"(?m)^[ \t]*#.*\n?", "", path.read_text(errors="replace"))


def _apt_sources() -> list[tuple[str, str]]:
    """The registry and address of each source that is Debian's own archive, rather than a vendor's."""
    found = []
    for suffix, text in _apt_files("Dir::Etc::sourcelist", "Dir::Etc::sourceparts"):
        for uri, suite, components, keyring in _entries(suffix, text):
            match = _SUITE.fullmatch(suite)
            if match and "main" in components and (not keyring or "debian-archive" in keyring):
                registry = "debian_security" if match["security"] else "debian"
                found += [(registry, url.rstrip("/")) for url in _expand(uri)]
    return sorted(found, key=lambda entry: not entry[1].endswith(_archive(entry[0])))


def _entries(suffix: str, text: str) -> Iterator[tuple[str, str, list[str], str]]:
    if suffix == ".list":
        for options, uri, suite, rest in re.findall(r"(?m)^\s*deb\s+(\[.*?\]\s*)?(\S+)[ \t]+(\S+)([^#\n]*)", text):
            yield uri, suite, rest.split(), "".join(re.findall(r"signed-by=(\S+)", options))
    elif suffix == ".sources":
        for stanza in re.split(r"\n\s*\n", text):
            fields = {key.lower(): value.split() for key, value in re.findall(r"(?m)^([\w-]+):(.*(?:\n\s.*)*)", stanza)}
            if "deb" in fields.get("types", []) and fields.get("enabled") != ["no"]:
                for uri in fields.get("uris", []):
                    for suite in fields.get("suites", []):
                        yield uri, suite, fields.get("components", []), " ".join(fields.get("signed-by", []))


def _expand(uri: str) -> list[str]:
    """Debian's cloud images name a file that lists the mirrors."""
    uris = [uri]
    if uri.startswith("mirror+file:"):
        with suppress(OSError):
            uris = Path(urlsplit(uri).path).read_text(errors="replace").split()
    return [re.sub("^file:/+", "file:///", each) for each in uris if each.startswith(("http://", "https://", "file:/"))]


def _as_apt_would(url: str) -> Endpoint:
    endpoint = Endpoint.parse(url)
    if endpoint.is_local:
        return endpoint
    parts = urlsplit(endpoint.url)
    options = (f"Acquire::{parts.scheme}::Proxy::{parts.hostname}", f"Acquire::{parts.scheme}::Proxy")
    proxy = next(filter(None, _apt_options(*options)), "")
    endpoint = replace(endpoint, proxy=proxy if proxy.startswith("http") else None)
    for _, text in _apt_files("Dir::Etc::netrc", "Dir::Etc::netrcparts"):
        for machine, user, password in re.findall(r"machine\s+(\S+)\s+login\s+(\S+)\s+password\s+(\S+)", text):
            prefix = (machine if "://" in machine else f"https://{machine}").rstrip("/") + "/"
            if not endpoint.authorization and f"{endpoint.url}/".startswith(prefix):
                endpoint = replace(endpoint, authorization=basic(user, password))
    return endpoint
