"""Choosing the reader for a project's lock file."""

import re
from pathlib import Path

from envbuild_builder.ecosystems.npm.managers.bun import BunReader
from envbuild_builder.ecosystems.npm.managers.files import ManagerFiles
from envbuild_builder.ecosystems.npm.managers.model import ManagerReader
from envbuild_builder.ecosystems.npm.managers.pnpm import PnpmReader
from envbuild_builder.ecosystems.npm.managers.yarn_berry import YarnBerryReader
from envbuild_builder.ecosystems.npm.managers.yarn_classic import YarnClassicReader
from envbuild_core.text import read_text

_READERS: dict[str, type[ManagerReader]] = {
    "pnpm-lock.yaml": PnpmReader,
    "yarn.lock": YarnClassicReader,
    "bun.lock": BunReader,
}


def read_managed(lock: Path, top: Path) -> ManagerReader:
    """Read the project of the lock file `lock`. `top` is the folder that becomes /workspace."""
    text, reader = read_text(lock), _READERS[lock.name]
    if reader is YarnClassicReader and re.search(r"^\"?__metadata\"?:", text, re.MULTILINE):
        reader = YarnBerryReader
    return reader(ManagerFiles(top, lock.parent), lock, text)
