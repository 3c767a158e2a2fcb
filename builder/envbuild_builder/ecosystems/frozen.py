"""A base class for frozen dataclasses that are cheap to define.

`@dataclass(frozen=True)` compiles six methods for each class, which takes a millisecond or two. Every command that
takes a spec defines the lock entries of every ecosystem, so they share one set of methods instead.
"""

from dataclasses import MISSING, Field, FrozenInstanceError, dataclass, field, fields
from typing import Any, ClassVar, dataclass_transform


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
class FrozenFields:
    """A class whose subclasses behave as if they were decorated with `@dataclass(frozen=True, kw_only=True)`."""

    _fields: ClassVar[tuple[Field[Any], ...]]

    def __init_subclass__(cls) -> None:
        declared: Any = dataclass(init=False, repr=False, eq=False, kw_only=True)(cls)
        cls._fields = fields(declared)

    def __init__(self, **values: object) -> None:
        for each in self._fields:
            value = values.pop(each.name) if each.name in values else default_of(each)
            if value is MISSING:
                raise TypeError(f"{type(self).__name__} needs the field `{each.name}`")
            self.__dict__[each.name] = value
        if values:
            raise TypeError(f"{type(self).__name__} has no field `{min(values)}`")

    def __setattr__(self, name: str, value: object) -> None:
        raise FrozenInstanceError(f"cannot assign to the field `{name}`")

    def __delattr__(self, name: str) -> None:
        raise FrozenInstanceError(f"cannot delete the field `{name}`")

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        return all(getattr(self, each.name) == getattr(other, each.name) for each in self._fields if each.compare)

    def __hash__(self) -> int:
        hashed = (each for each in self._fields if each.compare and each.hash is not False)
        return hash(tuple(getattr(self, each.name) for each in hashed))

    def __repr__(self) -> str:
        shown = (f"{each.name}={getattr(self, each.name)!r}" for each in self._fields if each.repr)
        return f"{type(self).__name__}({', '.join(shown)})"


def default_of(declared: Field[Any]) -> object:
    """Return the default value of a field, or `MISSING` if it has none."""
    return declared.default if declared.default_factory is MISSING else declared.default_factory()
