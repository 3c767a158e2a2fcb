"""Works out the length of the raw arrays that joblib writes into the middle of a pickle.

For each numpy array, joblib pickles a small `NumpyArrayWrapper` object that holds the array's shape and dtype. Straight
after the BUILD opcode that sets those attributes, it writes the array's bytes, with no opcode and no length in front.
To find the next opcode, the scanner must compute the length from the wrapper, as joblib's own loader does.

A wrong length would let a crafted file hide opcodes in what the scanner skips. So a length is given only when the
objects are built just as joblib builds them. The classes here are the interpreter's stand-ins for those objects.
"""

import math
import re
from dataclasses import dataclass, field

WRAPPER_CLASS = "NumpyArrayWrapper"
_ALIGNMENT = "numpy_array_alignment_bytes"
WRAPPER_KEYS = frozenset({"shape", "dtype", _ALIGNMENT})
"""The attributes of a wrapper that decide the length of its array."""

# A type code such as `f8` ends in the size of one item. For strings and records, the dtype's state has the size.
_FIXED_TYPE = re.compile(r"[biufcmMO]([0-9]{1,2})")
_FLEXIBLE_TYPE = re.compile(r"[SUV][0-9]+")

# numpy pickles the state of a dtype as a tuple of 8 or 9 fields. These are the positions of two of them.
_STATE_ITEM_SIZE = 5
_STATE_FLAGS = 7
_HAS_OBJECTS = 0x1


@dataclass
class ArrayDtype:
    """A stand-in for a `numpy.dtype`. Its fields come from the pickle, so they can have any type."""

    code: object
    """The first argument of the constructor, such as `f8`."""
    state: object = None
    """The value that BUILD gave it."""


@dataclass
class ArrayWrapper:
    """A stand-in for a `NumpyArrayWrapper`."""

    blank: bool
    """Whether it was made without running its constructor, so that it has no attributes but those that BUILD sets."""
    consumed: bool = False
    """Whether it has described an array. joblib never uses a wrapper twice."""


@dataclass
class WrapperState:
    """A stand-in for the dictionary of attributes that BUILD gives to a wrapper."""

    values: dict[str, object] = field(default_factory=dict)
    """The attributes that are among `WRAPPER_KEYS`."""
    certain: bool = True
    """False once an item has been set under an unknown key, which may have been one of those attributes."""
    consumed: bool = False
    """Whether it has described an array."""

    def set_items(self, items: list[object]) -> None:
        """Set attributes from a list in which keys and values alternate."""
        for key, value in zip(items[::2], items[1::2], strict=False):
            if not isinstance(key, str):
                self.certain = False
            elif key in WRAPPER_KEYS:
                # States are never nested, so that a pickle cannot keep an unbounded chain of them in memory.
                self.values[key] = None if isinstance(value, WrapperState) else value


@dataclass(frozen=True)
class ArrayLayout:
    """How an array is stored after its wrapper."""

    size: int | None
    """Its length in bytes. None means an array of Python objects, which is stored as a pickle of its own."""
    padded: bool = False
    """Whether alignment padding comes first: one byte that holds a count, and then that many bytes."""


def consume_wrapper(wrapper: ArrayWrapper, state: object) -> ArrayLayout | None:
    """Mark a wrapper and its state as used, and return the layout of the array that follows them.

    Return None unless both are just as joblib writes them.
    """
    if not (wrapper.blank and isinstance(state, WrapperState) and state.certain) or wrapper.consumed or state.consumed:
        return None
    wrapper.consumed = state.consumed = True

    dtype = state.values.get("dtype")
    if not (isinstance(dtype, ArrayDtype) and isinstance(dtype.code, str) and isinstance(dtype.state, tuple)):
        return None
    if len(dtype.state) not in (8, 9) or not isinstance(flags := dtype.state[_STATE_FLAGS], int):
        return None
    if flags & _HAS_OBJECTS:
        return ArrayLayout(None)

    if fixed := _FIXED_TYPE.fullmatch(dtype.code):
        item_size = int(fixed[1])
    elif _FLEXIBLE_TYPE.fullmatch(dtype.code):
        item_size = dtype.state[_STATE_ITEM_SIZE]
    else:
        return None
    shape, alignment = state.values.get("shape"), state.values.get(_ALIGNMENT, 0)
    if not isinstance(shape, tuple) or not isinstance(alignment, int):
        return None
    if not all(isinstance(number, int) and number >= 0 for number in (item_size, *shape)):
        return None
    return ArrayLayout(item_size * math.prod(shape), padded=_ALIGNMENT in state.values)
