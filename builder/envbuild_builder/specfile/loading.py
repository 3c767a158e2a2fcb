"""The spec: what goes into an image. Loading one checks every value, and reads no other file."""

import os
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from envbuild_builder.spec.releases import DEFAULT_RELEASE, RELEASES, Release
from envbuild_core import limits
from envbuild_core.errors import InputError
from envbuild_core.image.manifest import SandboxDefaults, check_image_name
from envbuild_core.parsing.hosts import normalise_pattern
from envbuild_core.parsing.tables import Table
from envbuild_core.parsing.units import format_size, parse_size

DEFAULT_SPEC = "envbuild.toml"
KEYS = {
    "": ("name", "setup", "debian", "python", "npm", "nix", "models", "files", "env", "sandbox"),
    "debian": ("release", "packages", "build_packages", "documentation"),
    "python": ("version", "packages", "from", "groups", "extras", "build_packages"),
    "npm": ("packages", "from", "allow_scripts"),
    "nix": ("packages",),
    "models": ("huggingface", "revision", "include", "file", "path"),
    "sandbox": ("cpus", "memory", "disk", "allow_hosts"),
}
RESERVED_PATHS = ("/dev", "/proc", "/run", "/sys", "/tmp", "/usr/lib/envbuild", "/workspace")

_DEBIAN_PACKAGE = re.compile(r"[a-z0-9][a-z0-9+.-]+(=[0-9][A-Za-z0-9.+:~-]*)?")
_NPM_NAME = re.compile(r"(@[A-Za-z0-9~-][\w.~-]*/[\w~-]|[A-Za-z0-9~])[\w.~-]*", re.ASCII)
_REPOSITORY = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SMALLEST = {"memory": limits.MIN_MEMORY_BYTES, "disk": limits.MIN_DISK_BYTES}


@dataclass(frozen=True)
class Debian:
    release: Release
    packages: tuple[str, ...]
    """Each `name` or `name=version`, sorted."""
    build_packages: tuple[str, ...]
    """Present only while source distributions are built and npm's install scripts run."""
    documentation: bool
    """Whether manuals and translations stay in the image."""


@dataclass(frozen=True)
class Python:
    packages: tuple[str, ...]
    source: Path | None
    """The file that `from` names."""
    groups: tuple[str, ...]
    extras: tuple[str, ...]
    build_packages: tuple[str, ...]
    """Added to the build requirements of every source distribution."""


@dataclass(frozen=True)
class Npm:
    packages: tuple[str, ...]
    source: Path | None
    allow_scripts: tuple[str, ...]


@dataclass(frozen=True)
class Nix:
    packages: tuple[str, ...]


@dataclass(frozen=True)
class Model:
    """A Hugging Face repository. A model that is a local `file` is one of `Spec.files`."""

    repository: str
    revision: str | None
    include: tuple[str, ...]
    path: str


@dataclass(frozen=True)
class Spec:
    path: Path
    name: str
    setup: tuple[str, ...]
    debian: Debian
    python: Python | None
    npm: Npm | None
    nix: Nix
    models: tuple[Model, ...]
    files: Mapping[str, str]
    """Sorted by the path in the image. Each value is a file or folder, relative to `folder`."""
    env: Mapping[str, str]
    sandbox: SandboxDefaults

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def lock_path(self) -> Path:
        return self.path.with_suffix(".lock")


def find_specs(path: Path | None) -> list[Path]:
    """The specs that a command works on: the file `path`, or those of that folder, by default the current one."""
    if path is not None and not path.is_dir():
        if not path.exists() and (example := Path("envs", f"{path}.toml")).is_file():
            return [example]
        return [path]
    folder = path or Path()
    if (folder / DEFAULT_SPEC).exists():
        return [folder / DEFAULT_SPEC]
    holder = folder if folder.name == "envs" else folder / "envs"
    if specs := sorted(spec for spec in holder.glob("*.toml") if not spec.name.startswith(".")):
        return specs
    raise InputError(
        f"there is no {DEFAULT_SPEC} in {folder.absolute()}, and no spec in envs/", hint="`envbuild init` writes one"
    )


def find_spec(path: str | os.PathLike[str] | None) -> Path:
    """The same, where only one will do."""
    first, *others = find_specs(None if path is None else Path(path))
    if others:
        raise InputError(f"there are {len(others) + 1} specs in {first.parent}", hint=f"name one, such as {first}")
    return first


def load_spec(path: Path) -> Spec:
    if path.suffix == ".lock":
        raise InputError(f"{path} is a lock, not a spec", hint=f"name {path.with_suffix('.toml')}")
    top = Table.load(path, KEYS[""])
    top.required("name")
    python, npm = top.table("python", KEYS["python"]), top.table("npm", KEYS["npm"])
    models, files = _models_and_files(top)
    return Spec(
        path=path,
        name=top.parsed("name", check_image_name) or "",
        setup=top.each("setup", _text),
        debian=_debian(top.table("debian", KEYS["debian"]), python),
        python=_python(python) if "python" in top else None,
        npm=_npm(npm) if "npm" in top else None,
        nix=Nix(tuple(dict.fromkeys(top.table("nix", KEYS["nix"]).each("packages", _line)))),
        models=models,
        files=files,
        env=_env(top.table("env", None)),
        sandbox=_sandbox(top.table("sandbox", KEYS["sandbox"])),
    )


def is_npm_name(name: str) -> bool:
    return _NPM_NAME.fullmatch(name) is not None


def _debian(table: Table, python: Table) -> Debian:
    release = RELEASES[table.choice("release", RELEASES, DEFAULT_RELEASE.name)]
    if isinstance(number := python.values.get("version"), float):
        raise python.error("version", "must be text in quotes", f'write version = "{number}"')
    if (version := python.string("version")) is not None:
        having = [each for each in RELEASES.values() if version.strip() in (each.python, each.python_full)]
        choices = "choose " + " or ".join(f'"{each.python}" ({each.name})' for each in RELEASES.values())
        if not having:
            raise python.error("version", f"is {version!r}, which no supported Debian release has", choices)
        if "release" in table and release not in having:
            raise python.error("version", f"is {version}, but {release.name} has Python {release.python}", choices)
        release = having[0]
    packages, build_packages = (_sorted(table.each(key, _debian_package)) for key in ("packages", "build_packages"))
    return Debian(release, packages, build_packages, table.boolean("documentation") or False)


def _python(table: Table) -> Python:
    for key, usual in (("groups", {"dev"}), ("extras", set())):
        if "from" not in table and set(table.strings(key)) - usual:
            raise table.error(key, "needs a project to take them from", 'add from = "pyproject.toml"')
    groups = table.each("groups", _label) if "groups" in table else ("dev",)
    packages, build_packages = (table.each(key, _line) for key in ("packages", "build_packages"))
    return Python(packages, _source(table), _sorted(groups), _sorted(table.each("extras", _label)), build_packages)


def _npm(table: Table) -> Npm:
    return Npm(_sorted(table.each("packages", _line)), _source(table), _sorted(table.each("allow_scripts", _npm_name)))


def _source(table: Table) -> Path | None:
    source = table.parsed("from", _local_path)
    return None if source is None else table.file.parent / source


def _models_and_files(top: Table) -> tuple[tuple[Model, ...], dict[str, str]]:
    listed = top.table("files", None)
    models, files, taken = [], {}, set()

    def claim(table: Table, key: str, text: str) -> str:
        try:
            path = _image_path(text)
        except InputError as error:
            raise table.error(key, f"is wrong: {error.message}", error.hint) from None
        if path in taken:
            raise table.error(key, f"names {path} a second time")
        taken.add(path)
        return path

    for key in listed.values:
        files[claim(listed, key, key)] = listed.parsed(key, _local_path) or ""
    for table in top.tables("models", KEYS["models"]):
        repository, file = table.parsed("huggingface", _repository), table.parsed("file", _local_path)
        if (repository is None) == (file is None):
            raise table.error("huggingface", "or `file` must be given, and not both")
        path, base = table.string("path") or "/models/", posixpath.basename(repository or file or "")
        path = claim(table, "path", path + base if path.endswith("/") and (file or "path" not in table) else path)
        if repository:
            include = _sorted(table.each("include", _line))
            models.append(Model(repository, table.parsed("revision", _line), include, path))
        elif stray := [key for key in ("revision", "include") if key in table]:
            raise table.error(stray[0], "goes with `huggingface`, not with `file`")
        else:
            files[path] = file or ""
    return tuple(sorted(models, key=lambda model: model.path)), dict(sorted(files.items()))


def _env(table: Table) -> dict[str, str]:
    for name in table.values:
        if not _VARIABLE.fullmatch(name):
            raise table.error(name, "is not a variable name", "use letters, digits and underscores")
    return {name: table.parsed(name, _text) or "" for name in sorted(table.values)}


def _sandbox(table: Table) -> SandboxDefaults:
    default = SandboxDefaults()
    sizes = {"memory": default.memory, "disk": default.disk}
    for key, smallest in _SMALLEST.items():
        if (size := table.parsed(key, parse_size)) is not None:
            if size < smallest:
                raise table.error(key, f"must be at least {format_size(smallest)}")
            sizes[key] = size
    hosts = _sorted(table.each("allow_hosts", normalise_pattern))
    return SandboxDefaults(table.positive("cpus") or default.cpus, sizes["memory"], sizes["disk"], hosts)


def _sorted(values: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(set(values)))


def _text(text: str) -> str:
    if "\0" in text:
        raise InputError("it holds a NUL character")
    return text


def _line(text: str) -> str:
    line = text.strip()
    if not line or any(character < " " or character == "\x7f" for character in line):
        raise InputError(f"{text!r} must be one line of text")
    return line


def _label(text: str) -> str:
    """The name of a group or an extra, in the one spelling that Python's packaging gives it."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", text.strip()):
        raise InputError(f"{text!r} is not the name of a group or an extra")
    return re.sub(r"[-_.]+", "-", text.strip()).lower()


def _debian_package(text: str) -> str:
    name, equals, version = text.strip().partition("=")
    if not _DEBIAN_PACKAGE.fullmatch(package := name.lower() + equals + version):
        raise InputError(f"{text!r} is not a Debian package", hint='write each as "name" or "name=version"')
    return package


def _npm_name(text: str) -> str:
    if not is_npm_name(text.strip()):
        raise InputError(f"{text!r} is not an npm package's name", hint="leave out the version")
    return text.strip()


def _repository(text: str) -> str:
    name = text.strip().removeprefix("https://huggingface.co/").rstrip("/")
    if not _REPOSITORY.fullmatch(name):
        raise InputError(f"{text!r} is not a Hugging Face repository", hint='write "owner/name"')
    return name


def _local_path(text: str) -> str:
    if not text or text.startswith(("/", "~/")) or any(character < " " for character in text):
        raise InputError(f"{text!r} is not a path relative to the spec")
    return posixpath.normpath(text)


def _image_path(text: str) -> str:
    parts = [part for part in text.split("/") if part not in ("", ".")]
    if not text.startswith("/") or not parts or ".." in parts or any(character < " " for character in text):
        raise InputError(f"{text!r} is not a path in the image", hint='write an absolute path, such as "/opt/app"')
    path = "/" + "/".join(parts)
    for reserved in RESERVED_PATHS:
        if (path + "/").startswith(reserved + "/"):
            raise InputError(f"the sandbox reserves {reserved}", hint="choose a path under /opt or /home/sandbox")
    return path
