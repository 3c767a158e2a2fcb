"""Parsing the files of JavaScript's package managers as data: YAML 1.2, JSON with comments, and `key = value` lines."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

from envbuild_core import limits
from envbuild_core.errors import InputError

_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)")
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[\]}}])")
_SETTING = re.compile(r"^[ \t]*([\w-]+)(\[\])?[ \t]*=.*$", re.MULTILINE)


def parse_json(text: str, path: Path, hint: str, *, comments: bool = False) -> dict[str, Any]:
    """Parse a JSON object. With `comments`, it may have those and trailing commas."""
    plain = _TRAILING_COMMA.sub(r"\1", _COMMENT.sub(r"\1", text)) if comments else text
    try:
        document = json.loads(plain, parse_constant=str)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {_conflict(text) or error}", hint=hint) from None
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold a JSON object", hint=hint)
    return document


def parse_yaml(text: str, path: Path, hint: str) -> dict[str, Any]:
    """Parse a YAML mapping. An empty file counts as an empty mapping."""
    import yaml

    try:
        _check_size(text, path, hint)
        document = yaml.load(text, _loader())
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InputError(
            f"{path} is not valid YAML: {_conflict(text) or f'{line}{error.problem}'}", hint=hint
        ) from None
    except (yaml.YAMLError, ValueError):
        raise InputError(f"{path} is not valid YAML: it has a control character or a bad value", hint=hint) from None
    if not isinstance(document, dict | None):
        raise InputError(f"{path} must hold a YAML mapping", hint=hint)
    return {str(key): value for key, value in (document or {}).items()}


def settings_lines(text: str) -> list[tuple[str, str]]:
    """Return the key and the whole line of each plain setting in an `.npmrc`. Those for one registry are not plain."""
    return [(found[1], found[0].strip()) for found in _SETTING.finditer(text)]


def _conflict(text: str) -> str:
    return "it has an unresolved merge conflict" if "\n<<<<<<< " in f"\n{text}" else ""


@cache
def _loader() -> Any:
    """Return a safe loader that leaves as text what only YAML 1.1 would convert, such as `no`, `3.10` and dates."""
    import yaml

    base: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    loader: Any = type("TextLoader", (base,), {"yaml_implicit_resolvers": {}})
    patterns = {"bool": "true|false", "null": "null|~|", "int": "0|[1-9][0-9]{0,17}", "merge": "<<"}
    for tag, pattern in patterns.items():
        loader.add_implicit_resolver(f"tag:yaml.org,2002:{tag}", re.compile(rf"(?:{pattern})\Z"), None)
    return loader


def _check_size(text: str, path: Path, hint: str) -> None:
    """Refuse nesting that would overflow the parser's stack, and aliases that would multiply beyond any real file."""
    import yaml

    values = 0
    sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _loader()):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, values))
            sizes[event.anchor] = limits.MAX_YAML_VALUES  # An alias inside its own anchor has no end.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_collections.pop()
            sizes[anchor] = values - before
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(open_collections) > limits.MAX_YAML_DEPTH or values > limits.MAX_YAML_VALUES:
            bounds = f"{limits.MAX_YAML_DEPTH} levels or {limits.MAX_YAML_VALUES:,} values"
            raise InputError(f"{path} is over the limit of {bounds}", hint=hint)
