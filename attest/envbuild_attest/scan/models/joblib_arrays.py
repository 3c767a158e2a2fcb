"""joblib writes an array's raw bytes between two opcodes. Their length comes from the objects built just before."""

import math
import re
from dataclasses import dataclass, field

WRAPPER = "NumpyArrayWrapper"
ALIGNMENT = "numpy_array_alignment_bytes"
WRAPPER_KEYS = frozenset({"shape", "dtype", ALIGNMENT})

_FIXED_TYPE = re.compile(r"[biufcmMO]([0-9]{1,2})")
_FLEXIBLE_TYPE = re.compile(r"[SUV][0-9]+")
_HAS_OBJECTS = 0x1


@dataclass
class Dtype:
    code: object
    state: object = None


@dataclass
class Wrapper:
    plain: bool
    """Whether it was made without running its constructor, so that its state says everything."""
    spent: bool = False


@dataclass
class State:
    """A wrapper's attributes, as far as they matter."""

    values: dict[str, object] = field(default_factory=dict)
    certain: bool = True
    spent: bool = False


@dataclass(frozen=True)
class Layout:
    size: int | None
    """None for an array of objects, which is a pickle of its own."""
    padded: bool = False


def spend(wrapper: Wrapper, state: object) -> Layout | None:
    """The layout of the array that follows, or None unless the objects are just as joblib writes them."""
    if not (wrapper.plain and isinstance(state, State) and state.certain) or wrapper.spent or state.spent:
        return None
    wrapper.spent = state.spent = True
    shape, dtype = state.values.get("shape"), state.values.get("dtype")
    if not (isinstance(dtype, Dtype) and isinstance(dtype.code, str) and isinstance(dtype.state, tuple)):
        return None
    if len(dtype.state) not in (8, 9) or not isinstance(flags := dtype.state[7], int):
        return None
    if flags & _HAS_OBJECTS:
        return Layout(None)
    fixed = _FIXED_TYPE.fullmatch(dtype.code)
    item = int(fixed[1]) if fixed else dtype.state[5] if _FLEXIBLE_TYPE.fullmatch(dtype.code) else None
    alignment = state.values.get(ALIGNMENT, 0)
    if not isinstance(shape, tuple) or not isinstance(item, int) or not isinstance(alignment, int):
        return None
    if not all(isinstance(number, int) and number >= 0 for number in (item, *shape)):
        return None
    return Layout(item * math.prod(shape), ALIGNMENT in state.values)
