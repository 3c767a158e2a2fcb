"""The classes with which the keys of a spec are declared.

A key is declared once, with its name, type and description. Its `read` method validates and returns its value, and its
`schema` method describes it in JSON Schema, so the loader and the published schema cannot drift apart.

A `pattern` only goes into the schema, where editors use it. The loader runs the key's `parse` function, which can check
more and explain a mistake better.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from envbuild_core.parsing.tables import Table
from envbuild_core.parsing.units import format_size, parse_size

TextParser = Callable[[str], str]
"""A function that returns text in its normal form, or raises `InputError`."""

_SIZE_PATTERN = r"^\s*[0-9]+(\.[0-9]+)?\s*([Bb]|[KkMmGgTt][Ii]?[Bb]?)\s*$"


class SpecKey(ABC):
    """One key of a spec. Each subclass is one type of value, and has a `read` method that returns that type."""

    keys: Sequence["SpecKey"] = ()
    """The keys that are declared inside this one, if it is a table."""

    def __init__(self, name: str, description: str) -> None:
        self.name = name
        self.description = description

    def schema(self) -> dict[str, Any]:
        """Return the JSON Schema of the key's value."""
        return {"description": self.description, **self._constraints()}

    @abstractmethod
    def _constraints(self) -> dict[str, Any]:
        """Return the JSON Schema keywords that give the value's type and limits."""


class TextKey(SpecKey):
    """A key whose value is a string."""

    def __init__(self, name: str, description: str, parse: TextParser = str, *, pattern: str | None = None) -> None:
        super().__init__(name, description)
        self._parse, self._pattern = parse, pattern

    def read(self, table: Table) -> str | None:
        """Return the parsed text, or None if the key is absent."""
        return table.parsed(self.name, self._parse)

    def require(self, table: Table) -> str:
        """Return the parsed text, which must be there."""
        table.required(self.name)
        return self.read(table) or ""

    def _constraints(self) -> dict[str, Any]:
        return _text_schema(self._pattern)


class TextListKey(SpecKey):
    """A key whose value is a list of strings."""

    def __init__(
        self, name: str, description: str, parse: TextParser, *, pattern: str | None = None, default: Iterable[str] = ()
    ) -> None:
        super().__init__(name, description)
        self._parse, self._pattern = parse, pattern
        self.default = tuple(default)

    def read(self, table: Table) -> tuple[str, ...]:
        """Return the parsed items in the order written, or the default."""
        return table.each(self.name, self._parse) if self.name in table else self.default

    def _constraints(self) -> dict[str, Any]:
        default = {"default": list(self.default)} if self.default else {}
        return {"type": "array", "items": _text_schema(self._pattern), **default}


class ChoiceKey(SpecKey):
    """A key whose value is one of a few fixed strings."""

    def __init__(self, name: str, description: str, choices: Iterable[str], *, default: str) -> None:
        super().__init__(name, description)
        self._choices, self._default = list(choices), default

    def read(self, table: Table) -> str:
        """Return the chosen string, or the default."""
        return table.choice(self.name, self._choices, self._default)

    def _constraints(self) -> dict[str, Any]:
        return {"type": "string", "enum": self._choices, "default": self._default}


class FlagKey(SpecKey):
    """A key whose value is true or false."""

    def read(self, table: Table) -> bool:
        """Return the value, which is false if the key is absent."""
        return table.boolean(self.name) or False

    def _constraints(self) -> dict[str, Any]:
        return {"type": "boolean", "default": False}


class CountKey(SpecKey):
    """A key whose value is a whole number of at least 1."""

    def __init__(self, name: str, description: str, *, default: int) -> None:
        super().__init__(name, description)
        self._default = default

    def read(self, table: Table) -> int:
        """Return the number, or the default."""
        return table.positive(self.name) or self._default

    def _constraints(self) -> dict[str, Any]:
        return {"type": "integer", "minimum": 1, "default": self._default}


class SizeKey(SpecKey):
    """A key whose value is a size with a unit, such as `"2GiB"`."""

    def __init__(self, name: str, description: str, *, default: int, minimum: int) -> None:
        super().__init__(name, description)
        self._default, self._minimum = default, minimum

    def read(self, table: Table) -> int:
        """Return the size in bytes, or the default."""
        size = table.parsed(self.name, parse_size)
        if size is None:
            return self._default
        if size < self._minimum:
            raise table.error(self.name, f"must be at least {format_size(self._minimum)}")
        return size

    def _constraints(self) -> dict[str, Any]:
        return {**_text_schema(_SIZE_PATTERN), "default": format_size(self._default).replace(" ", "")}


class TextMapKey(SpecKey):
    """A table of strings whose keys the user chooses, such as `[env]`."""

    def __init__(self, name: str, description: str, parse: TextParser, *, key_pattern: str) -> None:
        super().__init__(name, description)
        self._parse, self._key_pattern = parse, key_pattern

    def read(self, table: Table, parse_key: Callable[[Table, str], str]) -> dict[str, str]:
        """Return the parsed entries. `parse_key` checks a key of the inner table and returns its normal form."""
        inner = table.table(self.name, None)
        return {parse_key(inner, key): inner.parsed(key, self._parse) or "" for key in inner.values}

    def _constraints(self) -> dict[str, Any]:
        names = {"pattern": self._key_pattern}
        return {"type": "object", "propertyNames": names, "additionalProperties": _text_schema(None)}


class TableKey(SpecKey):
    """A table with declared keys, such as `[sandbox]`."""

    def __init__(self, name: str, description: str, keys: Sequence[SpecKey]) -> None:
        super().__init__(name, description)
        self.keys = keys

    def read(self, table: Table) -> Table:
        """Return the inner table, which is empty if the key is absent. An undeclared key in it is an error."""
        return table.table(self.name, [key.name for key in self.keys])

    def _constraints(self) -> dict[str, Any]:
        return table_schema(self.keys)


class TableListKey(SpecKey):
    """An array of tables with declared keys. Each table must have exactly one of the two keys in `either`."""

    def __init__(self, name: str, description: str, keys: Sequence[SpecKey], *, either: tuple[SpecKey, SpecKey]):
        super().__init__(name, description)
        self.keys = keys
        self._either = [key.name for key in either]

    def read(self, table: Table) -> list[Table]:
        """Return the inner tables. An undeclared key in one of them is an error."""
        tables = table.tables(self.name, [key.name for key in self.keys])
        first, second = self._either
        for inner in tables:
            if len(inner.values.keys() & {first, second}) != 1:
                raise inner.error(first, f"or `{second}` must be given, and not both")
        return tables

    def _constraints(self) -> dict[str, Any]:
        one_of = [{"required": [name]} for name in self._either]
        return {"type": "array", "items": {**table_schema(self.keys), "oneOf": one_of}}


def table_schema(keys: Iterable[SpecKey]) -> dict[str, Any]:
    """Return the JSON Schema of a table that may have `keys` and no others."""
    return {"type": "object", "additionalProperties": False, "properties": {key.name: key.schema() for key in keys}}


def _text_schema(pattern: str | None) -> dict[str, Any]:
    return {"type": "string", "pattern": pattern} if pattern else {"type": "string"}
