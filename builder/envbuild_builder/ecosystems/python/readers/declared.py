"""Reading a Python project's name, version and requirements from its source tree, without running any of its code.

They may be in pyproject.toml, setup.cfg or setup.py, which is parsed but never executed. In this module, `document` is
the parsed pyproject.toml, and `setup` has setuptools' options from the other two files.
"""

import ast
import configparser
import re
import tomllib
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from envbuild_core.errors import InputError

Reader = Callable[[str], str | None]
"""A function that returns the text of a file, given its path in the source tree, or None if there is no such file."""

_DEFAULT_BUILD_REQUIRES = ("setuptools>=40.8", "wheel")
_BACKEND_REQUIRES = {"mesonpy": ("ninja", "patchelf"), "scikit_build_core.build": ("cmake", "ninja")}
"""The further build requirements that a backend reports only when it runs, from `get_requires_for_build_wheel`."""
_UNKNOWN = object()
"""Stands for an option whose value cannot be read without running code."""
_KWARGS = "**"
"""The key in `setup` for the arguments of `setup(…)` whose names are not known, such as those of `**options`."""


@dataclass(frozen=True)
class Declared:
    """What a project's source tree declares. A field is None if it cannot be known without running code."""

    name: str | None
    version: str | None
    requires: tuple[str, ...] | None
    """The requirements, with those of every extra, which carry the marker `extra == "NAME"`."""
    build_requires: tuple[str, ...]


def read_declared(read: Reader, what: str) -> Declared:
    """Return what a source tree declares. Raises `InputError`, naming `what`, if its configuration is not valid."""
    try:
        document = tomllib.loads(read("pyproject.toml") or "")
        project, system = document.get("project", {}), document.get("build-system", {})
        setup = _setup_cfg(read) | _setup_py(read("setup.py") or "")
        build = list(system.get("requires", _DEFAULT_BUILD_REQUIRES))
        build += _BACKEND_REQUIRES.get(system.get("build-backend"), ())
        build += _items(setup.get("setup_requires", ())) or ()
        name = project.get("name") or document.get("tool", {}).get("poetry", {}).get("name") or setup.get("name")
        return Declared(
            name=name if isinstance(name, str) else None,
            version=_version(document, setup, read, str(name)),
            requires=_requires(document, setup, read),
            build_requires=tuple(map(str, build)),
        )
    except (ValueError, TypeError, AttributeError, RecursionError, configparser.Error) as error:
        raise InputError(f"the pyproject.toml or setup.cfg of {what} is not valid: {error}") from None


def in_section(section: str, requirements: Iterable[str]) -> list[str]:
    """Return `requirements` with the condition of the section that lists them added to the marker of each.

    setuptools names a section `extra`, `extra:marker` or `:marker`.
    """
    extra, _, condition = section.partition(":")
    marked = []
    for requirement in requirements:
        # A URL may contain a semicolon, so after one, the semicolon that starts a marker must have a space beside it.
        separator = r"\s;|;\s" if "://" in requirement else ";"
        base, *own_marker = re.split(separator, requirement, maxsplit=1)
        markers = [f"({part.strip()})" for part in (*own_marker, condition) if part.strip()]
        if extra.strip():
            markers.append(f'extra == "{extra.strip()}"')
        marked.append(base.strip() + (" ; " + " and ".join(markers) if markers else ""))
    return marked


def _requires(document: Mapping[str, Any], setup: Mapping[str, Any], read: Reader) -> tuple[str, ...] | None:
    """Return the project's requirements with those of its extras, or None if they cannot be read."""
    project, tool = document.get("project"), document.get("tool", {})
    if project is None and ("poetry" in tool or "flit" in tool):
        return None  # these tools' own tables are not read
    main = setup.get("install_requires", setup.get(_KWARGS, ()))
    extras = setup.get("extras_require", {})
    if project is not None:
        dynamic = project.get("dynamic", ())
        files = tool.get("setuptools", {}).get("dynamic", {})
        if "dependencies" not in dynamic:
            main = project.get("dependencies", ())
        elif "dependencies" in files:
            main = _from_files(files["dependencies"].get("file"), read)
        elif not setup:
            return None
        if "optional-dependencies" not in dynamic:
            extras = project.get("optional-dependencies", {})
        for extra, table in files.get("optional-dependencies", {}).items():
            extras = {**extras, extra: _from_files(table.get("file"), read)}
    if (requires := _items(main)) is None:
        return None
    if isinstance(extras, dict):
        for extra, listed in extras.items():
            requires += in_section(extra, _items(listed) or ())
    return tuple(requires)


def _version(document: Mapping[str, Any], setup: Mapping[str, Any], read: Reader, name: str) -> str | None:
    """Return the project's version: one that it states, or one in a file or module that its configuration names.

    Failing those, this looks for `__version__` or `VERSION` in the modules where projects usually keep it.
    """
    tool = document.get("tool", {})
    stated = document.get("project", {}).get("version") or tool.get("poetry", {}).get("version") or setup.get("version")
    if isinstance(stated, str) and not stated.startswith(("attr:", "file:")):
        return stated
    dynamic = tool.get("setuptools", {}).get("dynamic", {}).get("version", {})
    if isinstance(text := _from_files(dynamic.get("file"), read), str):
        return text.strip()
    attribute = dynamic.get("attr") or ""
    if not attribute and isinstance(stated, str):
        attribute = stated.partition(":")[2].strip()
    module = attribute.rpartition(".")[0].replace(".", "/") or name.lower().replace("-", "_")
    ends = (".py", "/__init__.py", "/_version.py", "/version.py", "/__version__.py", "/__about__.py")
    paths = [f"{root}{module}{end}" for root in ("", "src/") for end in ends]
    for path in filter(None, (tool.get("hatch", {}).get("version", {}).get("path"), *paths)):
        if match := re.search(r"""(?m)^(?:__version__|VERSION)\b[^=\n]*=\s*["']([^"']+)["']""", read(path) or ""):
            return match[1]
    return None


def _from_files(names: object, read: Reader) -> object:
    """Return the joined text of the files in `names`, or `_UNKNOWN` if there are none or one is missing."""
    texts = [read(name) for name in _items(names) or ()]
    return "\n".join(filter(None, texts)) if texts and None not in texts else _UNKNOWN


def _items(value: object) -> list[str] | None:
    """Return the items of a list of strings, or of a string with one item on each line, without comments or blanks.

    Any other value gives None.
    """
    lines = value.split("\n") if isinstance(value, str) else value
    if not isinstance(lines, list | tuple) or not all(isinstance(line, str) for line in lines):
        return None
    return [item for line in lines if (item := re.sub(r"(^|\s)#.*", "", line).strip())]


def _setup_cfg(read: Reader) -> dict[str, Any]:
    """Return the options in setup.cfg under the names that `setup(…)` has for them, with `file:` values read."""
    parser = configparser.RawConfigParser(strict=False)
    parser.read_string(read("setup.cfg") or "")

    def value(text: str) -> object:
        return _from_files(text.removeprefix("file:").split(","), read) if text.startswith("file:") else text

    sections = [section for section in ("metadata", "options") if parser.has_section(section)]
    found = {key.replace("-", "_"): value(text) for section in sections for key, text in parser.items(section)}
    if parser.has_section("options.extras_require"):
        found["extras_require"] = {key: value(text) for key, text in parser.items("options.extras_require")}
    return found


def _setup_py(source: str) -> dict[str, Any]:
    """Return the keyword arguments of the `setup(…)` calls in setup.py.

    An argument's value is known if it is a literal, or a variable that is assigned one literal and cannot have been
    changed afterwards. Any other value is `_UNKNOWN`.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError, MemoryError):
        return {_KWARGS: _UNKNOWN}
    stores = [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    # A variable that is used as in `name.append(…)` or `name[…]` may have been changed in place.
    changed = {ast.unparse(node.value) for node in nodes if isinstance(node, ast.Attribute | ast.Subscript)}
    assigned = {ast.unparse(node.targets[0]): node.value for node in nodes if isinstance(node, ast.Assign)}

    def literal(node: ast.expr) -> object:
        if isinstance(node, ast.Name) and stores.count(node.id) == 1 and node.id not in changed:
            node = assigned.get(node.id, node)
        try:
            return ast.literal_eval(node)
        except (ValueError, TypeError):
            return _UNKNOWN

    calls = [node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] == "setup"]
    return {keyword.arg or _KWARGS: literal(keyword.value) for call in calls for keyword in call.keywords}
