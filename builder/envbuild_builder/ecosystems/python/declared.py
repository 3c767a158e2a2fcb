"""What a source tree declares about itself, found by reading it. None of its code is run."""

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
"""The text of a file in the tree, or None."""

_DEFAULT_BUILD = ("setuptools>=40.8", "wheel")
_ASKED_FOR_LATER = {"mesonpy": ("ninja", "patchelf"), "scikit_build_core.build": ("cmake", "ninja")}
"""What these backends would ask for once they ran."""
_UNKNOWN = object()


@dataclass(frozen=True)
class Declared:
    name: str | None
    version: str | None
    requires: tuple[str, ...] | None
    """An extra's requirements carry its marker. None when only running the code would tell."""
    build_requires: tuple[str, ...]


def read_declared(read: Reader, what: str) -> Declared:
    try:
        document = tomllib.loads(read("pyproject.toml") or "")
        project, system = document.get("project", {}), document.get("build-system", {})
        setup = _setup_cfg(read) | _setup_py(read("setup.py") or "")
        build = [*system.get("requires", _DEFAULT_BUILD), *_ASKED_FOR_LATER.get(system.get("build-backend"), ())]
        name = project.get("name") or document.get("tool", {}).get("poetry", {}).get("name") or setup.get("name")
        return Declared(
            name=name if isinstance(name, str) else None,
            version=_version(document, setup, read, str(name)),
            requires=_requires(document, setup, read),
            build_requires=tuple(map(str, [*build, *(_items(setup.get("setup_requires", ())) or ())])),
        )
    except (ValueError, TypeError, AttributeError, RecursionError, configparser.Error) as error:
        raise InputError(f"the pyproject.toml or setup.cfg of {what} is not valid: {error}") from None


def in_section(section: str, requirements: Iterable[str]) -> list[str]:
    """Requirements under setuptools' `extra`, `extra:marker` or `:marker`, each with that as its own marker."""
    extra, _, condition = section.partition(":")
    marked = []
    for requirement in requirements:
        base, own = [*re.split(r"\s;|;\s" if "://" in requirement else ";", requirement, maxsplit=1), ""][:2]
        markers = [f"({part.strip()})" for part in (own, condition) if part.strip()]
        markers += [f'extra == "{extra.strip()}"'] if extra.strip() else []
        marked.append(base.strip() + (" ; " + " and ".join(markers) if markers else ""))
    return marked


def _requires(document: Mapping[str, Any], setup: Mapping[str, Any], read: Reader) -> tuple[str, ...] | None:
    project, tool = document.get("project"), document.get("tool", {})
    if project is None and ("poetry" in tool or "flit" in tool):
        return None
    main, extras = setup.get("install_requires", setup.get("**", ())), setup.get("extras_require", {})
    if project is not None:
        dynamic, files = project.get("dynamic", ()), tool.get("setuptools", {}).get("dynamic", {})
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
    for extra, listed in extras.items() if isinstance(extras, dict) else ():
        requires += in_section(extra, _items(listed) or ())
    return tuple(requires)


def _version(document: Mapping[str, Any], setup: Mapping[str, Any], read: Reader, name: str) -> str | None:
    tool = document.get("tool", {})
    stated = document.get("project", {}).get("version") or tool.get("poetry", {}).get("version") or setup.get("version")
    if isinstance(stated, str) and not stated.startswith(("attr:", "file:")):
        return stated
    dynamic = tool.get("setuptools", {}).get("dynamic", {}).get("version", {})
    if isinstance(text := _from_files(dynamic.get("file"), read), str):
        return text.strip()
    attribute = dynamic.get("attr") or (stated[5:].strip() if isinstance(stated, str) else "")
    module = attribute.rpartition(".")[0].replace(".", "/") or name.lower().replace("-", "_")
    ends = (".py", "/__init__.py", "/_version.py", "/version.py", "/__version__.py", "/__about__.py")
    paths = [f"{root}{module}{end}" for root in ("", "src/") for end in ends]
    for path in filter(None, (tool.get("hatch", {}).get("version", {}).get("path"), *paths)):
        if match := re.search(r"""(?m)^(?:__version__|VERSION)\b[^=\n]*=\s*["']([^"']+)["']""", read(path) or ""):
            return match[1]
    return None


def _from_files(names: object, read: Reader) -> object:
    texts = [read(name) for name in _items(names) or ()]
    return "\n".join(filter(None, texts)) if texts and None not in texts else _UNKNOWN


def _items(value: object) -> list[str] | None:
    """A list of text, or text with an item a line, without comments."""
    lines = value.split("\n") if isinstance(value, str) else value
    if not isinstance(lines, list | tuple) or not all(isinstance(line, str) for line in lines):
        return None
    return [item for line in lines if (item := re.sub(r"(^|\s)#.*", "", line).strip())]


def _setup_cfg(read: Reader) -> dict[str, Any]:
    parser = configparser.RawConfigParser(strict=False)
    parser.read_string(read("setup.cfg") or "")

    def value(text: str) -> object:
        return _from_files(text[5:].split(","), read) if text.startswith("file:") else text

    sections = [section for section in ("metadata", "options") if parser.has_section(section)]
    found = {key.replace("-", "_"): value(text) for section in sections for key, text in parser.items(section)}
    if parser.has_section("options.extras_require"):
        found["extras_require"] = {key: value(text) for key, text in parser.items("options.extras_require")}
    return found


def _setup_py(source: str) -> dict[str, Any]:
    """The arguments of `setup(…)` that are literals, or names given one literal and never changed."""
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError, MemoryError):
        return {"**": _UNKNOWN}
    stores = [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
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
    return {keyword.arg or "**": literal(keyword.value) for call in calls for keyword in call.keywords}
