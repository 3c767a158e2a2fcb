"""Follows the unpickler's stack and memo through one pickle, to learn what it imports. It runs nothing.

Only the few values that matter are kept: short strings, integers, imports, and what sizes a joblib array.
Every other value is None.
"""

import pickletools
from collections.abc import Callable
from typing import NamedTuple

from envbuild_attest.scan.models import joblib_arrays as arrays
from envbuild_attest.scan.models.denylist import UNRESOLVED
from envbuild_attest.scan.models.opcodes import OPCODES, Argument, Broken, OpcodeReader
from envbuild_attest.scan.models.sighting import Budget, OverLimit
from envbuild_core import limits

_KEPT_DEPTH = 30_000
_KEPT_TUPLE = 32
_CALLS = frozenset({"REDUCE", "INST", "OBJ", "NEWOBJ", "NEWOBJ_EX", "BUILD"})
_CHANGES = frozenset({"APPEND", "APPENDS", "SETITEM", "SETITEMS", "ADDITEMS", "BUILD", "READONLY_BUFFER"})
_TUPLES = frozenset({"EMPTY_TUPLE", "TUPLE", "TUPLE1", "TUPLE2", "TUPLE3"})
_PUTS = frozenset({"PUT", "BINPUT", "LONG_BINPUT", "MEMOIZE"})
_GETS = frozenset({"GET", "BINGET", "LONG_BINGET"})


class Import(NamedTuple):
    module: str
    name: str


def _operands(opcode: pickletools.OpcodeInfo) -> tuple[int, bool]:
    """How many values an opcode takes from the stack, and whether it first takes all those above the last mark."""
    before = opcode.stack_before
    return (before.index(pickletools.markobject), True) if pickletools.markobject in before else (len(before), False)


_OPERANDS = {opcode.name: _operands(opcode) for opcode in OPCODES.values()}
_LITERALS = frozenset(
    opcode.name for opcode in OPCODES.values() if opcode.arg and opcode.stack_after and not opcode.stack_before
) - {*_GETS, "GLOBAL", "EXT1", "EXT2", "EXT4"}


class _Memo:
    """MEMOIZE takes the number of keys as its key, so keys are counted exactly: as one run, and any others."""

    def __init__(self) -> None:
        self.run = range(0)
        self._others: set[int] = set()
        self.values: dict[int, object] = {}
        self.needed = set(arrays.WRAPPER_KEYS)

    def put(self, key: int | None, value: object) -> None:
        key = len(self.run) + len(self._others) if key is None else key
        if key == self.run.stop or not self.run:
            self.run = range(self.run.start if self.run else key, key + 1)
            self._others.discard(key)
        elif key not in self.run:
            self._others.add(key)
        if value is None or type(value) is int or (type(value) is tuple and value):
            self.values.pop(key, None)
        else:
            self.values[key] = value
        if len(self.values) + len(self._others) > limits.MAX_PICKLE_MEMO:
            self.values = {k: v for k, v in self.values.items() if self._matters(v)}
            if len(self.values) + len(self._others) > limits.MAX_PICKLE_MEMO // 2:
                raise OverLimit(f"its memo is over the limit of {limits.MAX_PICKLE_MEMO:,} entries")

    def _matters(self, value: object) -> bool:
        if isinstance(value, str):
            return value in self.needed
        return not (isinstance(value, arrays.Wrapper | arrays.State) and value.spent)


class PickleMachine:
    """`on_array` is called where joblib would read an array's bytes, with their layout if that is certain."""

    def __init__(
        self,
        reader: OpcodeReader,
        budget: Budget,
        imports: set[Import],
        on_array: Callable[[arrays.Layout | None], None] | None = None,
    ) -> None:
        self._reader, self._budget, self._imports, self._on_array = reader, budget, imports, on_array
        self._stack: list[object] = []
        self._marks: list[int] = []
        self._memo = _Memo()
        self.declared: int | None = None
        """The protocol that its first opcode states."""
        self.protocol = 0
        self.framed = False
        self.imported = False
        self.acted = False
        """Whether it has used an import."""
        self.finished = False

    @property
    def memoized(self) -> int:
        """How many values it has remembered under the consecutive keys that a real pickler uses."""
        return len(self._memo.run) if self._memo.run.start < 2 else 0

    @property
    def balanced(self) -> bool:
        return self.finished and not self._stack and not self._marks

    def run(self) -> None:
        stack, first = self._stack, True
        while not self.finished:
            opcode, argument = self._reader.next()
            name = opcode.name
            self._budget.opcodes -= 1
            if self._budget.opcodes < 0 or len(stack) + len(self._marks) > limits.MAX_PICKLE_STACK:
                raise OverLimit("it has more opcodes or a deeper stack than the limit")
            if opcode.proto > self.protocol:
                self.protocol = opcode.proto
            if name in _LITERALS:
                stack.append(argument if len(stack) < _KEPT_DEPTH else None)
            elif name in _PUTS:
                self._put(name, argument)
            elif name in _GETS:
                stack.append(self._memo.values.get(argument) if isinstance(argument, int) else None)
            elif name == "MARK":
                self._marks.append(len(stack))
            elif name == "PROTO" and isinstance(argument, int):
                if argument > 5:
                    raise Broken("it has an unknown protocol")
                self.declared = argument if first else self.declared
            elif name == "FRAME":
                self.framed = True
            elif name == "POP" and self._marks and self._marks[-1] == len(stack):
                self._marks.pop()
            else:
                self._apply(name, argument, self._take(*_OPERANDS[name]))
            first = False

    def _put(self, name: str, key: Argument) -> None:
        if not self._stack:
            raise Broken("its stack runs empty")
        if name == "MEMOIZE" or isinstance(key, int):
            self._memo.put(key if isinstance(key, int) else None, self._stack[-1])
        else:  # a key that cannot be told here may have replaced any value, and shifts those that follow
            self._memo = _Forgetful()

    def _take(self, count: int, marked: bool) -> list[object]:
        if marked and not self._marks:
            raise Broken("it lacks a mark")
        start = (self._marks.pop() if marked else len(self._stack)) - count
        if start < (self._marks[-1] if self._marks else 0):
            raise Broken("its stack runs empty")
        taken = self._stack[start:]
        del self._stack[start:]
        return taken

    def _apply(self, name: str, argument: Argument, taken: list[object]) -> None:
        result: object = None
        if isinstance(argument, tuple):
            result = self._import(*argument)
            taken = [result, *taken]
        elif name == "STACK_GLOBAL":
            result = self._import(*taken)
        if self.imported and (name in _CALLS or (name in _CHANGES and type(taken[0]) is Import)):
            self.acted = True

        if name in ("STOP", "POP", "POP_MARK"):
            self.finished = name == "STOP"
            return
        if name == "DUP":
            self._stack.append(result := taken[0])
        elif name in _TUPLES and len(taken) <= _KEPT_TUPLE:
            result = tuple(
                v if type(v) in (int, Import) or (type(v) is str and n == 0) else None for n, v in enumerate(taken)
            )
        elif name in ("EMPTY_DICT", "DICT"):
            if self._stack and isinstance(self._stack[-1], arrays.Wrapper):
                result = _set_items(arrays.State(), taken)
        elif name in _CHANGES:
            result = self._change(name, taken[0], taken[1:])
        elif name in _CALLS:
            result = _call(name, taken)
        self._stack.append(result if len(self._stack) < _KEPT_DEPTH else None)

    def _import(self, module: object = None, name: object = None) -> Import:
        found = Import(*(part if isinstance(part, str) else UNRESOLVED for part in (module, name)))
        self._imports.add(found)
        self._memo.needed.update(found)
        self.imported = True
        if len(self._imports) > limits.MAX_PICKLE_IMPORTS:
            raise OverLimit(f"it has over {limits.MAX_PICKLE_IMPORTS:,} imports")
        return found

    def _change(self, name: str, target: object, values: list[object]) -> object:
        if isinstance(target, arrays.State) and name.startswith("SETITEM"):
            return _set_items(target, values)
        if name == "BUILD" and isinstance(target, arrays.Dtype):
            target.state = values[0]
        elif name == "BUILD" and isinstance(target, arrays.Wrapper):
            if self._on_array:
                self._on_array(arrays.spend(target, values[0]))
            return None
        return target


class _Forgetful(_Memo):
    def put(self, key: int | None, value: object) -> None:
        """Keeps nothing, so that every name taken from it counts as unresolved."""


def _set_items(state: arrays.State, items: list[object]) -> arrays.State:
    for key, value in zip(items[::2], items[1::2], strict=False):
        if not isinstance(key, str):
            state.certain = False
        elif key in arrays.WRAPPER_KEYS:
            state.values[key] = None if isinstance(value, arrays.State) else value
    return state


def _call(opcode: str, taken: list[object]) -> object:
    callee, arguments = (*taken, None, None)[:2]
    if not isinstance(callee, Import):
        return None
    first = arguments[0] if opcode == "REDUCE" and type(arguments) is tuple and arguments else None
    if callee == ("numpy", "dtype"):
        return arrays.Dtype(first)
    if callee.name.endswith(arrays.WRAPPER):
        return arrays.Wrapper(plain=opcode == "NEWOBJ")
    if callee.name == "_reconstructor" and isinstance(first, Import) and first.name.endswith(arrays.WRAPPER):
        return arrays.Wrapper(plain=True)
    return None
