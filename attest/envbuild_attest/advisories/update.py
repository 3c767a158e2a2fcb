"""Downloads OSV's dumps and imports them.

This is the only module in this package that may use the network, and admission must never import it.
"""

import shutil
import zipfile
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import requests

from envbuild_attest.advisories.importer import Imported, import_dumps
from envbuild_attest.advisories.versions import ECOSYSTEMS
from envbuild_core import limits, progress
from envbuild_core.errors import InputError, NetworkError
from envbuild_core.home import Home
from envbuild_core.net import http
from envbuild_core.net.endpoints import Endpoint
from envbuild_core.parsing.units import format_size
from envbuild_core.settings import Settings

OSV = "https://osv-vulnerabilities.storage.googleapis.com"


def update(home: Home, ecosystems: Sequence[str] = ()) -> Imported:
    """Download the dumps of `ecosystems`, by default all of them, and import them.

    Each dump comes from the first mirror that has it. If any cannot be downloaded, none is imported.
    """
    wanted = dict.fromkeys(map(_ecosystem, ecosystems or ECOSYSTEMS))
    mirrors = [Endpoint.parse(url) for url in Settings.load(home).mirrors.get("osv", (OSV,))]
    with home.scratch() as scratch, http.session() as client:
        dumps = {f"OSV's {name} dump": _fetch(client, mirrors, name, scratch / f"{name}.zip") for name in wanted}
        return import_dumps(dumps, home)


def _ecosystem(name: str) -> str:
    """Return OSV's spelling of an ecosystem's name, which the user may give in any case."""
    for known in ECOSYSTEMS:
        if known.lower() == name.lower():
            return known
    raise InputError(f"envbuild has no advisories for {name!r}", hint=f"choose from {', '.join(ECOSYSTEMS)}")


def _fetch(client: requests.Session, mirrors: Sequence[Endpoint], ecosystem: str, target: Path) -> Path:
    """Save an ecosystem's dump as `target`, trying each mirror in turn."""
    failures = []
    with progress.step(f"Downloading advisories for {ecosystem}"):
        for mirror in mirrors:
            source = mirror.below(f"{ecosystem}/all.zip")
            try:
                problem = _copy(source, target) if source.is_local else _download(client, source, target)
            except requests.RequestException as error:
                problem = http.explain(error)
            if not problem and zipfile.is_zipfile(target):
                return target
            failures.append(f"{source.url}: {problem or 'it is not a zip file'}")
        raise NetworkError(
            "\n".join([f"cannot download the advisories for {ecosystem}", *(failures or ["no mirror is set"])]),
            hint="set a mirror with ENVBUILD_MIRROR_OSV, or fetch the dumps elsewhere for `envbuild advisories import`",
        )


def _copy(source: Endpoint, target: Path) -> str | None:
    """Copy a dump from a `file:` mirror. Return what went wrong, or None on success."""
    path = Path(url2pathname(urlsplit(source.url).path))
    if not path.is_file():
        return "there is no such file"
    shutil.copyfile(path, target)
    return None


def _download(client: requests.Session, source: Endpoint, target: Path) -> str | None:
    """Download a dump from an HTTP mirror. Return what went wrong, or None on success."""
    headers = {"Authorization": source.authorization} if source.authorization else {}
    with client.get(source.url, headers=headers, stream=True) as response, target.open("wb") as file:
        if response.status_code != requests.codes.ok:
            return f"it answered {response.status_code}"
        for piece in response.iter_content(1 << 20):
            file.write(piece)
            progress.detail(format_size(file.tell()))
            if file.tell() > limits.MAX_ADVISORY_DUMP_BYTES:
                return f"it is over the limit of {limits.MAX_ADVISORY_DUMP_BYTES:,} bytes"
    return None
