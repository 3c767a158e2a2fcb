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
    """The three folders in which envbuild keeps its state."""

    config: Path
    """What the user decides: the policy, the settings and the keys."""
    data: Path
    """What cannot be made again, such as the image store and the audit log."""
    cache: Path
    """What can be downloaded or computed again."""

    @classmethod
    def current(cls) -> "Home":
        """Return the home that the environment selects, creating its folders if necessary."""
        if root := os.environ.get("ENVBUILD_HOME"):
            return cls.at(Path(root).expanduser())
        return cls(
            _private(_xdg("XDG_CONFIG_HOME", ".config")),
            _private(_xdg("XDG_DATA_HOME", ".local/share")),
            _private(_xdg("XDG_CACHE_HOME", ".cache")),
        )

    @classmethod
    def at(cls, root: Path) -> "Home":
        """Return the home that keeps everything under `root`, creating its folders if necessary."""
        root = _private(root)
        return cls(root, root, _private(root / "cache"))

    @property
    def policy(self) -> Path:
        """The default policy file, which says which images may boot."""
        return self.config / "policy.toml"

    @property
    def settings(self) -> Path:
        """The file that `Settings` is loaded from."""
        return self.config / "settings.toml"

    @property
    def keys(self) -> Path:
        """The folder of the user's own signing keys."""
        return self.config / "keys"

    @property
    def audit_log(self) -> Path:
        """The file that `AuditLog` appends to."""
        return self.data / "audit.jsonl"

    @property
    def temporary(self) -> Path:
        """The folder in which `scratch` makes its folders."""
        return self.data / "tmp"

    def lock_file(self, name: str) -> Path:
        """Return the path of the lock called `name`, for use with `files.locked`."""
        return self.data / "locks" / name

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield an empty folder that is removed when the block ends.

        It is on the same file system as `data`, so the caller may rename it into place instead. If the process crashes,
        `gc` removes it later.
        """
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
    """Return envbuild's folder under an XDG base directory. The XDG specification ignores relative paths."""
    base = Path(os.environ.get(variable, ""))
    return (base if base.is_absolute() else Path.home() / default) / "envbuild"


def _private(path: Path) -> Path:
    """Create a folder that only its owner can use, and return its real path.

    An existing folder keeps its permissions, but is refused if everyone can write to it.
    """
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
