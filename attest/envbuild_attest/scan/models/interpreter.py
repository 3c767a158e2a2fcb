"""An abstract interpreter for pickles, which finds out what a pickle would import without running any of it.

The unpickler is a stack machine. GLOBAL imports an object, such as `os.system`, and REDUCE calls it, which is how a
pickle runs code. Listing the GLOBAL opcodes is not enough: STACK_GLOBAL takes its module and name from the stack, and
they may have reached it through the memo or any series of pushes and pops. So this module models the stack and the
memo (`memo.py`) through every instruction.

Only the values that can matter are modelled: short strings, integers, imports, short tuples, the objects that give
the length of a joblib array (`joblib_arrays.py`), and what helpers such as `getattr` are applied to (`helpers.py`).
Every other value is None, which means unknown.

Opcodes that take any number of values, such as TUPLE, use marks. MARK records the stack's height, and the opcode
takes everything above the latest mark.
"""

import pickletools
from collections.abc import Callable

from envbuild_attest.scan.models.budget import OverLimitError, ScanBudget
from envbuild_attest.scan.models.denylist import UNRESOLVED, PickleImport
from envbuild_attest.scan.models.helpers import (
    BUILTIN_INSTANCES,
    HelperAudit,
    PartialFunction,
    helper_arguments,
    is_helper,
)
from envbuild_attest.scan.models.joblib_arrays import (
    WRAPPER_CLASS,
    ArrayDtype,
    ArrayLayout,
    ArrayWrapper,
    WrapperState,
    consume_wrapper,
)
from envbuild_attest.scan.models.memo import PickleMemo, UnknownMemo
from envbuild_attest.scan.models.opcodes import OPCODES, Argument, BrokenPickleError, OpcodeReader
from envbuild_core import limits

# To bound memory, a value that is higher on the stack than this, or a tuple that is longer than this, is unknown.
_MAX_MODELLED_HEIGHT = 30_000
_MAX_MODELLED_TUPLE = 32
_HIGHEST_PROTOCOL = 5

# BUILD is both a call and a mutation, because it sets an object's state by calling its `__setstate__`.
_CALLS = frozenset({"REDUCE", "INST", "OBJ", "NEWOBJ", "NEWOBJ_EX", "BUILD"})
_MUTATIONS = frozenset({"APPEND", "APPENDS", "SETITEM", "SETITEMS", "ADDITEMS", "BUILD", "READONLY_BUFFER"})
_TUPLES = frozenset({"EMPTY_TUPLE", "TUPLE", "TUPLE1", "TUPLE2", "TUPLE3"})
_PUTS = frozenset({"PUT", "BINPUT", "LONG_BINPUT", "MEMOIZE"})
_GETS = frozenset({"GET", "BINGET", "LONG_BINGET"})
# The opcodes that push their own argument. Those that are subtracted push something that their argument refers to.
_LITERALS = frozenset(
    opcode.name for opcode in OPCODES.values() if opcode.arg and opcode.stack_after and not opcode.stack_before
) - {*_GETS, "GLOBAL", "EXT1", "EXT2", "EXT4"}


def _stack_effect(opcode: pickletools.OpcodeInfo) -> tuple[int, bool]:
    """Return how many values an opcode always pops, and whether it also pops a mark and all the values above it."""
    before = opcode.stack_before
    if pickletools.markobject in before:
        return before.index(pickletools.markobject), True
    return len(before), False


_STACK_EFFECTS = {opcode.name: _stack_effect(opcode) for opcode in OPCODES.values()}


class PickleInterpreter:
    """Interprets one pickle, and adds what it imports to the caller's set `imports`.

    `audit` is told how helpers are used. A `memo` is given to go on with the one that an earlier pickle has filled.

    `on_array` is called at each point where joblib would read an array's bytes, and must move the reader past them. It
    gets the array's layout, or None if that is not certain. Without it, the pickle is read as `pickle.load` reads it.

    The attributes stay valid when `run` raises. `pickles.py` uses them to tell a pickle from other data.
    """

    def __init__(
        self,
        reader: OpcodeReader,
        budget: ScanBudget,
        imports: set[PickleImport],
        audit: HelperAudit,
        on_array: Callable[[ArrayLayout | None], None] | None = None,
        memo: PickleMemo | None = None,
    ) -> None:
        self._reader = reader
        self._budget = budget
        self._imports = imports
        self._audit = audit
        self._on_array = on_array
        self._stack: list[object] = []
        self._marks: list[int] = []
        self._memo = memo or PickleMemo()
        self._has_imported = False
        self.declared_protocol: int | None = None
        """The protocol that the first opcode states. Pickles of protocols 0 and 1 state none."""
        self.needed_protocol = 0
        """The oldest protocol that has all the opcodes seen so far."""
        self.framed = False
        """Whether a FRAME opcode was seen."""
        self.used_import = False
        """Whether the pickle made any call after an import, or modified an imported object."""
        self.finished = False
        """Whether STOP was reached."""

    @property
    def memoized(self) -> int:
        """The number of memo keys that count up from 0 or 1, as those of a real pickler do."""
        keys = self._memo.consecutive_keys
        return len(keys) if keys.start < 2 else 0

    @property
    def balanced(self) -> bool:
        """Whether the pickle reached STOP and left nothing on the stack, as one from a real pickler does."""
        return self.finished and not self._stack and not self._marks

    def run(self) -> None:
        """Interpret instructions up to STOP, or raise `BrokenPickleError` or `OverLimitError`."""
        # This loop runs millions of times for a large pickle, so it handles the commonest opcodes inline.
        stack, first = self._stack, True
        while not self.finished:
            opcode, argument = self._reader.next()
            name = opcode.name
            self._budget.opcodes -= 1
            if self._budget.opcodes < 0 or len(stack) + len(self._marks) > limits.MAX_PICKLE_STACK:
                raise OverLimitError("it has more opcodes or a deeper stack than the limit")
            if opcode.proto > self.needed_protocol:
                self.needed_protocol = opcode.proto
            if name in _LITERALS:
                stack.append(argument if len(stack) < _MAX_MODELLED_HEIGHT else None)
            elif name in _PUTS:
                self._put(name, argument)
            elif name in _GETS:
                stack.append(self._get(argument))
            elif name == "MARK":
                self._marks.append(len(stack))
            elif name == "PROTO" and isinstance(argument, int):
                if argument > _HIGHEST_PROTOCOL:
                    raise BrokenPickleError("it has an unknown protocol")
                if first:
                    self.declared_protocol = argument
            elif name == "FRAME":
                self.framed = True
            elif name == "POP" and self._marks and self._marks[-1] == len(stack):
                self._marks.pop()  # With no value above the latest mark, POP removes the mark.
            else:
                self._apply(name, argument, self._pop(*_STACK_EFFECTS[name]))
            first = False

    def _get(self, key: Argument) -> object:
        """Return a value from the memo."""
        if isinstance(key, int):
            return self._memo.values.get(key)
        self._audit.object_to("takes something unknown from its memo")
        return None

    def _put(self, name: str, key: Argument) -> None:
        """Store the top of the stack in the memo."""
        if not self._stack:
            raise BrokenPickleError("its stack runs empty")
        if isinstance(key, int):
            self._memo.put(key, self._stack[-1])
        elif name == "MEMOIZE":
            self._memo.put(None, self._stack[-1])
        else:
            self._memo = UnknownMemo()
            self._audit.object_to("takes something unknown from its memo")

    def _pop(self, count: int, to_mark: bool) -> list[object]:
        """Pop `count` values, or with `to_mark`, the values above the latest mark and `count` more below it."""
        if to_mark and not self._marks:
            raise BrokenPickleError("it lacks a mark")
        start = (self._marks.pop() if to_mark else len(self._stack)) - count
        if start < (self._marks[-1] if self._marks else 0):  # The unpickler cannot reach below a mark that remains.
            raise BrokenPickleError("its stack runs empty")
        operands = self._stack[start:]
        del self._stack[start:]
        return operands

    def _apply(self, name: str, argument: Argument, operands: list[object]) -> None:
        """Push the result of an opcode whose operands have been popped."""
        result: object = None
        if isinstance(argument, tuple):  # GLOBAL only imports. INST also calls what it imports.
            result = self._import(*argument)
            operands = [result, *operands]
        elif name == "STACK_GLOBAL":
            result = self._import(*operands)
        if self._has_imported and (name in _CALLS or (name in _MUTATIONS and type(operands[0]) is PickleImport)):
            self.used_import = True
        if self._audit.imported and name not in ("DUP", "GLOBAL"):
            self._audit.note_use(operands[1:] if name == "REDUCE" else operands)
            if name in ("DICT", "SETITEM", "SETITEMS"):
                self._audit.note_items(operands if name == "DICT" else operands[1:])

        if name in ("STOP", "POP", "POP_MARK"):
            self.finished = name == "STOP"
            return
        if name == "DUP":
            result = operands[0]
            self._stack.append(result)
        elif name in _TUPLES and len(operands) <= _MAX_MODELLED_TUPLE:
            result = self._tuple(operands)
        elif name in ("EMPTY_DICT", "DICT") and self._stack and isinstance(self._stack[-1], ArrayWrapper):
            # A dictionary that is built directly above a wrapper is about to become its attributes.
            result = WrapperState()
            result.set_items(operands)
        elif name in BUILTIN_INSTANCES:
            result = BUILTIN_INSTANCES[name]
        elif name in _MUTATIONS:
            result = self._mutate(name, operands[0], operands[1:])
        elif name in _CALLS:
            callee, arguments = (*operands, None, None)[:2]  # An operand that is missing is unknown.
            made = self._audit.call(name, callee, arguments)
            result = _array_part(name, callee, arguments) or made
        if len(self._stack) >= _MAX_MODELLED_HEIGHT:
            self._audit.note_use([result])
            result = None
        self._stack.append(result)

    def _tuple(self, values: list[object]) -> tuple[object, ...]:
        """Return the stand-in for a tuple, with only the values that can matter.

        A tuple that is built directly above a helper is about to become its arguments. Any other matters only for
        joblib's arrays, as a shape or a dtype's state, or for its first value, as the arguments of a call.
        """
        below = self._stack[-1] if self._stack and self._audit.imported else None
        if is_helper(below) or isinstance(below, PartialFunction):
            # A later call may take the same attribute's name from the memo.
            if len(self._memo.needed_strings) < limits.MAX_PICKLE_IMPORTS:
                self._memo.needed_strings.update(value for value in values if isinstance(value, str))
            return helper_arguments(values)
        return tuple(
            value if type(value) in (int, PickleImport) or (type(value) is str and position == 0) else None
            for position, value in enumerate(values)
        )

    def _import(self, module: object = None, name: object = None) -> PickleImport:
        """Record an import, and return the value that stands for the imported object."""
        found = PickleImport(*(part if isinstance(part, str) else UNRESOLVED for part in (module, name)))
        self._imports.add(found)
        self._audit.note_import(found)
        self._memo.needed_strings.update(found)
        self._has_imported = True
        if len(self._imports) > limits.MAX_PICKLE_IMPORTS:
            raise OverLimitError(f"it has over {limits.MAX_PICKLE_IMPORTS:,} imports")
        return found

    def _mutate(self, name: str, target: object, values: list[object]) -> object:
        """Apply an opcode that modifies `target`, and return the value that goes back on the stack."""
        if isinstance(target, WrapperState) and name.startswith("SETITEM"):
            target.set_items(values)
        elif name == "BUILD" and isinstance(target, PartialFunction):
            self._audit.set_function(target, values[0])
        elif name == "BUILD" and isinstance(target, ArrayDtype):
            target.state = values[0]
        elif name == "BUILD" and isinstance(target, ArrayWrapper):
            if self._on_array:
                self._on_array(consume_wrapper(target, values[0]))
            return None  # joblib replaces the wrapper with the array.
        return target


def _array_part(opcode: str, callee: object, arguments: object) -> ArrayDtype | ArrayWrapper | None:
    """Return the stand-in for what a call creates, if that is a dtype or an array's wrapper."""
    if not isinstance(callee, PickleImport):
        return None
    first = arguments[0] if opcode == "REDUCE" and type(arguments) is tuple and arguments else None
    if callee == ("numpy", "dtype"):
        return ArrayDtype(first)
    if callee.name.endswith(WRAPPER_CLASS):
        return ArrayWrapper(blank=opcode == "NEWOBJ")
    # Protocols 0 and 1 have no NEWOBJ. They create a blank object with `copyreg._reconstructor(cls, ...)`.
    if callee.name == "_reconstructor" and isinstance(first, PickleImport) and first.name.endswith(WRAPPER_CLASS):
        return ArrayWrapper(blank=True)
    return None
