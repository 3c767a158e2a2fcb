"""Decides whether a stream is a pickle, and rates it by what it imports.

Neither end of a stream settles whether it is a pickle. Protocols 0 and 1 have no signature, and plenty of ordinary text
starts with valid opcodes. A missing STOP proves nothing either, because an unpickler runs everything that comes before
an error. So the stream is interpreted (`interpreter.py`), and it counts as a pickle if it behaves like one.

The formats and reasons here are stored in inventories, and the formats are signed in SBOMs. Do not reword them.
"""

import re
from dataclasses import replace
from typing import BinaryIO

from envbuild_attest.scan.models.budget import OverLimitError, ScanBudget
from envbuild_attest.scan.models.denylist import UNRESOLVED, is_dangerous
from envbuild_attest.scan.models.interpreter import PickleImport, PickleInterpreter
from envbuild_attest.scan.models.joblib_arrays import ArrayLayout
from envbuild_attest.scan.models.opcodes import OPCODES, BrokenPickleError, OpcodeReader
from envbuild_attest.scan.models.sighting import Sighting, combine

FIRST_OPCODES = tuple(code for code, opcode in OPCODES.items() if not opcode.stack_before)
"""The bytes that a pickle can start with: the opcodes that need nothing on the stack."""

# torch's format before it used zip is five pickles and then the raw tensors. The first pickle is a magic number.
_TORCH_LEGACY = re.compile(rb"\x80[\x02-\x05](?:\x95.{8})?\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19\.", re.DOTALL)
_TORCH_LEGACY_PICKLES = 5
# A pickle that imports from one of these libraries was written by it, and takes its name as the format.
_WRITERS = ("joblib", "dill", "cloudpickle")
_PLAUSIBLE_NAME = re.compile(r"[\w.<>-]+|\?")


def examine_pickle(stream: BinaryIO, budget: ScanBudget) -> Sighting | None:
    """Rate the pickles that start at the stream's current position. Return None if there are none.

    Pickles can follow one another in a file, and a program that calls `load` repeatedly runs them all.
    """
    start = stream.tell()
    torch_legacy = _TORCH_LEGACY.match(stream.read(32)) is not None
    stream.seek(start)
    sequence = _PickleSequence(stream, budget, as_joblib=True)
    sighting = sequence.examine(_TORCH_LEGACY_PICKLES if torch_legacy else None)
    if sighting is None:
        return None
    if sequence.has_arrays:
        # Plain `pickle.load` would run the bytes of joblib's first array as opcodes, so a payload could hide there.
        # Real arrays are not valid opcodes, so this second reading counts only if it finds something dangerous.
        stream.seek(start)
        plain = _PickleSequence(stream, budget, as_joblib=False).examine(1)
        if plain and plain.risk == "dangerous":
            sighting = combine(sighting, plain) or sighting
    if torch_legacy:
        return replace(sighting, format="torch-legacy")
    packages = {part for name in sighting.imports for part in name.split(".")[:-1]}
    return replace(sighting, format=next((name for name in _WRITERS if name in packages), sighting.format))


class _PickleSequence:
    """The consecutive pickles in a stream, read as joblib's loader would read them or as `pickle.load` would."""

    def __init__(self, stream: BinaryIO, budget: ScanBudget, *, as_joblib: bool) -> None:
        self._budget = budget
        self._as_joblib = as_joblib
        self._reader = OpcodeReader(stream)
        self._imports: set[PickleImport] = set()
        """The imports of the pickle that is being read."""
        self.has_arrays = False
        """Whether one of joblib's raw arrays was met."""

    def examine(self, count: int | None) -> Sighting | None:
        """Rate `count` pickles together. If `count` is None, go on until one does not reach STOP."""
        sighting, done = None, 0
        while done != count:
            self._imports = set()
            on_array = self._skip_array if self._as_joblib else None
            interpreter = PickleInterpreter(self._reader, self._budget, self._imports, on_array)
            problem = "its opcodes run over their frame"  # The one defect that does not raise an exception.
            try:
                interpreter.run()
            except BrokenPickleError as error:
                problem = str(error)
            except OverLimitError as error:
                return combine(sighting, self._rate(interpreter, str(error)))
            if self._is_pickle(interpreter):
                intact = interpreter.finished and not self._reader.crossed_frame
                sighting = combine(sighting, self._rate(interpreter, "" if intact else problem))
            elif sighting and count:  # The format requires another pickle here, and there is none.
                sighting = combine(sighting, self._rate(interpreter, problem))
            if not interpreter.finished:
                break
            done += 1
        return sighting

    def _skip_array(self, layout: ArrayLayout | None) -> None:
        """Move past one of joblib's arrays. An array of objects is a nested pickle, whose imports count too."""
        self.has_arrays = True
        if layout is None:
            raise BrokenPickleError("the length of one of its arrays cannot be told")
        if layout.size is None:
            PickleInterpreter(self._reader, self._budget, self._imports).run()
        else:
            padding = self._reader.take(1)[0] if layout.padded else 0
            self._reader.skip(padding + layout.size)

    def _is_pickle(self, interpreter: PickleInterpreter) -> bool:
        """Return whether the interpreted bytes are a pickle, and not other data that happens to be valid opcodes.

        Any one sign can arise by chance. For example, a word list that starts with the lines `cos` and `sin` imports
        `os.sin`. So each case below needs two signs.
        """
        declared = interpreter.declared_protocol is not None
        named = any(
            _PLAUSIBLE_NAME.fullmatch(module) and _PLAUSIBLE_NAME.fullmatch(name) for module, name in self._imports
        )
        if named and (interpreter.used_import or declared):
            return True
        if declared:
            return interpreter.finished or interpreter.framed or interpreter.memoized > 0
        if interpreter.balanced:
            return interpreter.memoized > 0 or any(is_dangerous(*found) for found in self._imports)
        return interpreter.memoized > 1

    def _rate(self, interpreter: PickleInterpreter, problem: str) -> Sighting:
        """Rate one pickle. `problem` says why it was not read in full, and is empty if it was."""
        declared = interpreter.declared_protocol
        format = f"pickle-{interpreter.needed_protocol if declared is None else declared}"
        names = frozenset(map(_dotted_name, self._imports))
        if dangerous := sorted(_dotted_name(found) for found in self._imports if is_dangerous(*found)):
            return Sighting(format, True, "dangerous", names, f"it imports {', '.join(dangerous[:5])}")
        if not problem and any(UNRESOLVED in found for found in self._imports):
            problem = "it computes the name of an import"
        return Sighting(format, True, "incomplete" if problem else "pickle", names, problem)


def _dotted_name(found: PickleImport) -> str:
    """Return `module.name`, with each unusual character replaced so that it is safe to print and to list."""
    return re.sub(r"[^\w.<>-]", UNRESOLVED, ".".join(found), flags=re.ASCII)
