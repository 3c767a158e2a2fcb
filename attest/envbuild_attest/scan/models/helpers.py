"""Judges the helpers that a pickle imports, such as `getattr`, by what they are applied to.

Python itself pickles a time zone, a bound method or a nested class with `getattr`, and a pickled tensor passes its
bytes to `torch.storage._load_from_bytes`. The same helpers can reach any function, so they are on the denylist.
A pickle is excused for importing one only if all of these hold:

- Each use of the helper is a direct call with known, harmless arguments. It is never stored or passed on.
- `getattr` is applied to a class, or to an object that the pickle is seen to make from one. The attribute is judged as
  the import `module.Class.attribute`, which a pickle could have written without any helper.
- A bound method or a getter, such as `attrgetter("name")`, is only stored. What it would return is not known.
- The pickle calls nothing that is unknown, and imports nothing like `map`, which calls a function that it is given.
"""

import re

from envbuild_attest.scan.models.denylist import PickleImport, is_dangerous, is_dangerous_attribute
from envbuild_core import limits

_BUILTINS = ("builtins", "__builtin__")
_OPERATORS = ("operator", "_operator")


def _imports(modules: tuple[str, ...], names: str) -> frozenset[PickleImport]:
    return frozenset(PickleImport(module, name) for module in modules for name in names.split())


_GETATTR = _imports(_BUILTINS, "getattr")
_PARTIAL = PickleImport("functools", "partial")
_TORCH_LOAD = PickleImport("torch.storage", "_load_from_bytes")
HELPERS = _GETATTR | _imports(_OPERATORS, "attrgetter itemgetter methodcaller") | {_PARTIAL, _TORCH_LOAD}
"""The imports that are on the denylist, but are excused when they are used as this module describes."""

# These call a function that they are given, so a pickle could use a method that it seems only to store.
_CALLERS = (
    _imports(_BUILTINS, "filter iter map max min reduce sorted list.sort")
    | _imports(_OPERATORS, "call __call__")
    | _imports(("functools", "_functools"), "reduce")
    | _imports(("itertools",), "accumulate dropwhile filterfalse groupby ifilter imap starmap takewhile")
)
# The attributes of an object that the unpickler calls.
_HOOKS = frozenset({"__setstate__", "add", "append", "extend"})

# A pickle does not say what is a class. Classes have capitalised names by convention, apart from these.
_CLASS_NAME = re.compile(r"_*[A-Z]\w*")
_LOWER_CASE_CLASSES = (
    _imports(_BUILTINS, "bytearray bytes complex dict float frozenset int list long object set str tuple unicode")
    | _imports(("collections",), "defaultdict deque")
    | _imports(("datetime",), "date datetime time timedelta timezone")
    | _imports(("itertools",), "count cycle")
    | _imports(("numpy",), "ndarray")
)
# Functions that make an object of the class that is their first argument, and functions that make one of a fixed class.
_RECONSTRUCTORS = _imports(("copyreg", "copy_reg"), "_reconstructor __newobj__") | _imports(
    ("numpy.core.multiarray", "numpy._core.multiarray"), "_reconstruct"
)
_FACTORIES = {
    PickleImport("re", "_compile"): PickleImport("re", "Pattern"),
    PickleImport("numpy.core.numeric", "_frombuffer"): PickleImport("numpy", "ndarray"),
    PickleImport("numpy._core.numeric", "_frombuffer"): PickleImport("numpy", "ndarray"),
    PickleImport("numpy.random._pickle", "__generator_ctor"): PickleImport("numpy.random", "Generator"),
    PickleImport("numpy.random._pickle", "__randomstate_ctor"): PickleImport("numpy.random", "RandomState"),
}


class Instance:
    """The interpreter's stand-in for an object of a known class."""

    __slots__ = ("of_class",)

    def __init__(self, of_class: PickleImport) -> None:
        self.of_class = of_class


class StoredCallable:
    """The interpreter's stand-in for a bound method or a getter, which a pickle may store but not call."""


class PartialFunction:
    """The interpreter's stand-in for a `functools.partial`."""

    def __init__(self) -> None:
        self.may_be_called = True
        """False once it has been given a function that may only be stored."""


_ARGUMENT_TYPES = (str, range, PickleImport, Instance, StoredCallable, PartialFunction)

BUILTIN_INSTANCES = {
    opcode: Instance(PickleImport("builtins", name))
    for name, opcodes in (("dict", "EMPTY_DICT DICT"), ("list", "EMPTY_LIST LIST"), ("set", "EMPTY_SET"))
    for opcode in opcodes.split()
}
"""The stand-ins for the containers that have opcodes of their own."""


class HelperAudit:
    """Follows how pickles use helpers. The interpreter tells it of each import, call and use of a value."""

    def __init__(self) -> None:
        self.imported: set[PickleImport] = set()
        """The helpers that were imported."""
        self.applied: set[PickleImport] = set()
        """The helpers that were called."""
        self.nested: list[range] = []
        """The positions in the stream of the bytes that torch would load. The caller must examine them."""
        self.calls_unknown = False
        """Whether something unknown was called."""
        self.misuse = ""
        """Any other reason not to excuse the helpers, as a phrase that follows "it"."""

    def object_to(self, misuse: str) -> None:
        """Record something that makes a pickle dangerous if it imports any helper, before or after this point."""
        self.misuse = self.misuse or misuse

    def note_import(self, found: PickleImport) -> None:
        """Take note of an import."""
        if found in HELPERS:
            self.imported.add(found)
        elif found in _CALLERS:
            self.object_to(f"can pass a function to {found.dotted}")

    def note_use(self, values: list[object]) -> None:
        """Take note of values that are used in any way other than being called by REDUCE."""
        if any(map(is_helper, values)):
            self.object_to("passes a helper on, to be applied to something unknown")

    def note_items(self, items: list[object]) -> None:
        """Take note of the keys and values, in turns, that are put in a dictionary, which may become attributes."""
        for key, value in zip(items[::2], items[1::2], strict=False):
            if isinstance(value, StoredCallable | PartialFunction) and isinstance(key, str) and key in _HOOKS:
                self.object_to(f"has the unpickler call a method or a getter as {key}")

    def call(self, opcode: str, callee: object, arguments: object) -> object:
        """Judge a call, and return the stand-in for its result."""
        if isinstance(callee, PickleImport):
            if opcode == "REDUCE" and callee in HELPERS:
                self.applied.add(callee)
                return self._call_helper(callee, arguments if type(arguments) is tuple else ())
            return _made_by(opcode, callee, arguments)
        if isinstance(callee, StoredCallable) or (isinstance(callee, PartialFunction) and not callee.may_be_called):
            self.object_to("calls a method or a getter while it loads")
        elif not isinstance(callee, PartialFunction):
            self.calls_unknown = True
        return None

    def set_function(self, partial: PartialFunction, arguments: object) -> None:
        """Judge the function of a partial, which comes first both in its constructor's arguments and in its state."""
        function = arguments[0] if type(arguments) is tuple and arguments else None
        if isinstance(function, Instance | StoredCallable | PartialFunction):
            partial.may_be_called = False
        elif not isinstance(function, PickleImport):
            self.object_to("makes a partial of something unknown")

    def _call_helper(self, helper: PickleImport, arguments: tuple[object, ...]) -> object:
        if helper in _GETATTR:
            return self._get_attribute(arguments)
        if helper == _PARTIAL:
            partial = PartialFunction()
            self.set_function(partial, arguments)
            return partial
        if helper == _TORCH_LOAD:
            if len(arguments) == 1 and type(arguments[0]) is range and len(self.nested) < limits.MAX_ARCHIVE_MEMBERS:
                self.nested.append(arguments[0])
            else:
                self.object_to("has torch load something unknown")
            return None
        names = arguments[:1] if helper.name == "methodcaller" else arguments
        is_harmless = _is_harmless_key if helper.name == "itemgetter" else _is_harmless_name
        if not names or not all(map(is_harmless, names)):
            self.object_to(f"gives {helper.name} a name that is dangerous or unknown")
        return StoredCallable()

    def _get_attribute(self, arguments: tuple[object, ...]) -> object:
        """Judge a call of `getattr`, and return the stand-in for the attribute."""
        owner, name = arguments if len(arguments) == 2 else (None, None)
        owner_class = _class_of(owner)
        if owner_class is None or not isinstance(name, str):
            self.object_to("applies getattr to something unknown")
            return None
        attribute = PickleImport(owner_class.module, f"{owner_class.name}.{name}")
        if len(attribute.name) > limits.MAX_PICKLE_NAME_BYTES:
            self.object_to("applies getattr to something unknown")
            return None
        if is_dangerous_attribute(name) or is_dangerous(*attribute) or attribute in _CALLERS:
            self.object_to(f"reaches {attribute.dotted}")
        return attribute if isinstance(owner, PickleImport) else StoredCallable()


def is_helper(value: object) -> bool:
    """Return whether a value on the interpreter's stack is one of `HELPERS`."""
    return type(value) is PickleImport and value in HELPERS


def helper_arguments(values: list[object]) -> tuple[object, ...]:
    """Return the stand-in for a helper's arguments, or for the state of a partial.

    To bound memory, a string after the second value is replaced: by a fixed name if it is a harmless one, and otherwise
    by a number if it is a harmless key.
    """
    kept: list[object] = []
    for position, value in enumerate(values):
        if type(value) is int or (position < 2 and isinstance(value, _ARGUMENT_TYPES)):
            kept.append(value)
        elif _is_harmless_name(value):
            kept.append("name")
        else:
            kept.append(0 if _is_harmless_key(value) else None)
    return tuple(kept)


def _is_class(value: PickleImport) -> bool:
    return value in _LOWER_CASE_CLASSES or _CLASS_NAME.fullmatch(value.name.rpartition(".")[2]) is not None


def _class_of(value: object) -> PickleImport | None:
    """Return the class in which an attribute of `value` is looked up, or None if that is not known."""
    if isinstance(value, PickleImport):
        return value if _is_class(value) else None
    if isinstance(value, str):
        return PickleImport("builtins", "str")
    return value.of_class if isinstance(value, Instance) else None


def _made_by(opcode: str, callee: PickleImport, arguments: object) -> Instance | None:
    """Return the stand-in for what an ordinary call makes, or None if its class is not known."""
    if opcode.startswith("NEWOBJ") or _is_class(callee):  # NEWOBJ fails unless it is given a class.
        return Instance(callee)
    if callee in _FACTORIES:
        return Instance(_FACTORIES[callee])
    first = arguments[0] if opcode == "REDUCE" and type(arguments) is tuple and arguments else None
    return Instance(first) if callee in _RECONSTRUCTORS and isinstance(first, PickleImport) else None


def _is_harmless_name(name: object) -> bool:
    """Return whether a value is a known attribute, or a dotted path of them, that names nothing dangerous."""
    return isinstance(name, str) and not any(map(is_dangerous_attribute, name.split(".")))


def _is_harmless_key(key: object) -> bool:
    """Return whether a value is a known key that would find nothing dangerous, even in a module's dictionary."""
    return type(key) is int or (isinstance(key, str) and not (key.isidentifier() and is_dangerous_attribute(key)))
