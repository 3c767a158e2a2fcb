"""The unpickler's memo, in bounded memory.

The memo is a table from integer keys to values, which lets a pickle refer to one object twice. PUT stores the top of
the stack under the key that it gives, MEMOIZE stores it under the table's current size, and GET pushes a stored value.
The name of an import may come from the memo, so the interpreter has to model it.

A large pickle memoizes millions of values, and this model drops some. That is safe because a dropped value reads back
as None: an import that uses it is unresolved, and the pickle is then rated `incomplete` at best.
"""

from envbuild_attest.scan.models.budget import OverLimitError
from envbuild_attest.scan.models.helpers import Instance, PartialFunction, StoredCallable
from envbuild_attest.scan.models.joblib_arrays import WRAPPER_KEYS, ArrayWrapper, WrapperState
from envbuild_core import limits

_OUTERMOST_KEYS = 1000  # The outermost objects come first, and their attributes may refer back to them at any point.


class PickleMemo:
    """A memo that knows every key in use, but keeps only the values that may matter.

    The keys must be counted exactly, because MEMOIZE uses their number as its key. A real pickler uses consecutive
    keys, so one `range` normally holds them all.
    """

    def __init__(self) -> None:
        self.consecutive_keys = range(0)
        self._other_keys: set[int] = set()
        self.values: dict[int, object] = {}
        self.needed_strings = set(WRAPPER_KEYS)
        """The strings that survive when the memo is full. The interpreter adds each import's module and name."""

    def put(self, key: int | None, value: object) -> None:
        """Store `value` under `key`. A key of None means the next one, as for MEMOIZE."""
        keys = self.consecutive_keys
        if key is None:
            key = len(keys) + len(self._other_keys)
        if key == keys.stop or not keys:
            self.consecutive_keys = range(keys.start if keys else key, key + 1)
            self._other_keys.discard(key)
        elif key not in keys:
            self._other_keys.add(key)

        # Integers, bytes and tuples cannot be names, so they are not worth keeping. Python has only one empty tuple.
        if value is None or type(value) in (int, range) or (type(value) is tuple and value):
            self.values.pop(key, None)
        else:
            self.values[key] = value
        if len(self.values) + len(self._other_keys) > limits.MAX_PICKLE_MEMO:
            self._prune()

    def _prune(self) -> None:
        """Drop the values that are unlikely to be used again. Give up unless that frees half of the memo.

        Objects go first, and strings stay if that frees a quarter, because a string may be the name of an import.
        """
        self.values = {
            key: value
            for key, value in self.values.items()
            if 0 <= key < _OUTERMOST_KEYS or not isinstance(value, Instance | PartialFunction | StoredCallable)
        }
        if len(self.values) + len(self._other_keys) <= limits.MAX_PICKLE_MEMO * 3 // 4:
            return
        self.values = {key: value for key, value in self.values.items() if self._is_needed(value)}
        if len(self.values) + len(self._other_keys) > limits.MAX_PICKLE_MEMO // 2:
            raise OverLimitError(f"its memo is over the limit of {limits.MAX_PICKLE_MEMO:,} entries")

    def _is_needed(self, value: object) -> bool:
        if isinstance(value, str):
            return value in self.needed_strings
        return not (isinstance(value, ArrayWrapper | WrapperState) and value.consumed)


class UnknownMemo(PickleMemo):
    """The memo after a PUT whose key could not be read.

    That PUT may have replaced any value, and it may have shifted the key of every later MEMOIZE.
    """

    def put(self, key: int | None, value: object) -> None:
        """Store nothing, so that every name taken from this memo counts as unresolved."""
