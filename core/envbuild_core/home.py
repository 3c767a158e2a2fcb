"""Where envbuild keeps its state: under `ENVBUILD_HOME`, or else in the XDG folders."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from envbuild_core.errors import HostError
from envbuild_core.files import Lease, locked, remove_tree


@dataclass(frozen=True)
class Home:
    """`config` is what the user decides, `data` what cannot be made again, and `cache` what can."""

    config: Path
    data: Path
    cache: Path

    @classmethod
    def current(cls) -> "Home":
        if root := os.environ.get("ENVBUILD_HOME"):
            return cls.at(Path(root).expanduser())
        return cls(
            _private(_xdg("XDG_CONFIG_HOME", ".config")),
            _private(_xdg("XDG_DATA_HOME", ".local/share")),
            _private(_xdg("XDG_CACHE_HOME", ".cache")),
        )

    @classmethod
    def at(cls, root: Path) -> "Home":
        root = _private(root)
        return cls(root, root, _private(root / "cache"))

    @property
    def policy(self) -> Path:
        return self.config / "policy.toml"

    @property
    def settings(self) -> Path:
        return self.config / "settings.toml"

    @property
    def keys(self) -> Path:
        return self.config / "keys"

    @property
    def audit_log(self) -> Path:
        return self.data / "audit.jsonl"

    @property
    def temporary(self) -> Path:
        return self.data / "tmp"

    def lock_file(self, name: str) -> Path:
        return self.data / "locks" / name

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty folder on the same disk as `data`. It may be renamed into place; `gc` clears up after a crash."""
        holder = self.temporary / os.urandom(8).hex()
        with locked(self.lock_file("tmp"), shared=True):
            (holder / "work").mkdir(parents=True)
            lease = Lease(holder)
        owner = os.getpid()
        try:
            yield holder / "work"
        finally:
            if os.getpid() == owner:  # A forked child that exits must leave its parent's folder alone.
                remove_tree(holder)
            lease.close()


def _xdg(variable: str, default: str) -> Path:
    base = Path(os.environ.get(variable, ""))
    return (base if base.is_absolute() else Path.home() / default) / "envbuild"


def _private(path: Path) -> Path:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise HostError(
            f"cannot create {path}: {error.strerror}", hint="set ENVBUILD_HOME to a folder that you can write to"
        ) from None
    if path.stat().st_mode & stat.S_IWOTH:
        raise HostError(
            f"anyone can write to {path}, so its policy, keys and cached verdicts cannot be trusted",
            hint=f"check what is in it and run `chmod o-w {path}`, or set ENVBUILD_HOME to a folder of your own",
        )
    return path.resolve()
