"""Strict reading of the TOML files that people write.

An unknown key or a value of the wrong type raises an `InputError` that names the file and the key.
"""

import tomllib
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime
from pathlib import Path
from typing import Any, TypeVar

from envbuild_core.errors import InputError
from envbuild_core.text import did_you_mean, read_text

T = TypeVar("T")

_WORD_PROCESSOR_CHARACTERS = "\u2018\u2019\u201c\u201d\u00a0"
"""Curly quotes and the no-break space, which text picks up when it is pasted from a document or a chat."""


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    """Parse `text` as TOML, or raise an `InputError` that names `path`, the file that it came from."""
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        pasted = any(character in text for character in _WORD_PROCESSOR_CHARACTERS)
        hint = "replace curly quotes and no-break spaces with plain ones" if pasted else None
        raise InputError(f"{path} is not valid TOML: {error}", hint=hint) from None


class Table:
    """One table of a TOML file, with a getter for each type of value.

    Creating it checks that the table has only the given `keys`. With `keys=None`, any key is allowed. `place` is the
    table's dotted path with a final dot, such as `sandbox.`, which errors put before a key's name.
    """

    def __init__(self, values: Mapping[str, Any], keys: Iterable[str] | None, file: Path, place: str = "") -> None:
        self.values = values
        self.file = file
        self._place = place
        if keys is not None:
            known = sorted(keys)
            for key in values:
                if key not in known:
                    hint = did_you_mean(key, known) or f"the keys here are {', '.join(known)}"
                    raise InputError(f"{file}: unknown key `{place}{key}`", hint=hint)

    @classmethod
    def load(cls, path: Path, keys: Iterable[str]) -> "Table":
        """Read the file `path` and return its top-level table, which may have only the given `keys`."""
        return cls(parse_toml(read_text(path), path), keys, path)

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def error(self, key: str, problem: str, hint: str | None = None) -> InputError:
        """Return an error, for the caller to raise, that names the file and `key`.

        `problem` continues the sentence after the key, as in "must be at least 1".
        """
        return InputError(f"{self.file}: `{self._place}{key}` {problem}", hint=hint)

    def required(self, key: str) -> str:
        """Return the string at `key`, which must be present and not blank."""
        value = self.string(key)
        if not value or not value.strip():
            raise self.error(key, "is required", f'add {key} = "…"')
        return value

    def string(self, key: str) -> str | None:
        """Return the string at `key`, or None if the key is absent."""
        return self._typed(key, str, "text in quotes")

    def boolean(self, key: str) -> bool | None:
        """Return the boolean at `key`, or None if the key is absent."""
        return self._typed(key, bool, "true or false, without quotes")

    def positive(self, key: str) -> int | None:
        """Return the integer at `key`, which must be at least 1, or None if the key is absent."""
        value = self._typed(key, int, "a whole number, without quotes")
        if value is not None and value < 1:
            raise self.error(key, "must be at least 1")
        return value

    def day(self, key: str) -> date | None:
        """Return the date at `key`, without any time of day, or None if the key is absent."""
        value = self.values.get(key)
        if isinstance(value, datetime):
            return value.date()
        return self._typed(key, date, "a date without quotes, such as 2027-03-01")

    def choice(self, key: str, choices: Iterable[str], default: str) -> str:
        """Return the string at `key`, which must be one of `choices`, or `default` if the key is absent."""
        value = self.string(key)
        options = list(choices)
        if value is not None and value not in options:
            raise self.error(key, f"must be one of {', '.join(options)}, not {value!r}", did_you_mean(value, options))
        return default if value is None else value

    def strings(self, key: str) -> tuple[str, ...]:
        """Return the list of strings at `key`, which is empty if the key is absent."""
        value = self.values.get(key, [])
        if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
            example = value if isinstance(value, str) else "…"
            raise self.error(key, "must be a list of text", f'write {key} = ["{example}"]')
        return tuple(value)

    def parsed(self, key: str, parse: Callable[[str], T]) -> T | None:
        """Return the result of `parse` on the string at `key`, or None if the key is absent.

        An `InputError` from `parse` is raised again with the file and the key added.
        """
        value = self.string(key)
        return None if value is None else self._apply(key, parse, value)

    def each(self, key: str, parse: Callable[[str], T]) -> tuple[T, ...]:
        """Return the result of `parse` on each string in the list at `key`. Errors are as for `parsed`."""
        return tuple(self._apply(key, parse, value) for value in self.strings(key))

    def table(self, key: str, keys: Iterable[str] | None) -> "Table":
        """Return the table at `key`, which may have only the given `keys`. It is empty if the key is absent."""
        values = self._typed(key, dict, f"a table: [{self._place}{key}]") or {}
        return Table(values, keys, self.file, f"{self._place}{key}.")

    def tables(self, key: str, keys: Iterable[str]) -> list["Table"]:
        """Return the array of tables at `key`, each of which may have only the given `keys`."""
        items = self.values.get(key, [])
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise self.error(key, "must be a list of tables", f"start each with [[{self._place}{key}]]")
        return [Table(item, keys, self.file, f"{self._place}{key}[{n}].") for n, item in enumerate(items, start=1)]

    def _typed(self, key: str, kind: type[T], description: str) -> T | None:
        value = self.values.get(key)
        if value is not None and type(value) is not kind:
            raise self.error(key, f"must be {description}")
        return value

    def _apply(self, key: str, parse: Callable[[str], T], value: str) -> T:
        try:
            return parse(value)
        except InputError as error:
            raise self.error(key, f"is wrong: {error.message}", error.hint) from None
