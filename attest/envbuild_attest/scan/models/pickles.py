"""Decides whether a stream is a pickle, and rates it by what it imports.

Neither end of a stream settles whether it is a pickle. Protocols 0 and 1 have no signature, and plenty of ordinary text
starts with valid opcodes. A missing STOP proves nothing either, because an unpickler runs everything that comes before
an error. So the stream is interpreted (`interpreter.py`), and it counts as a pickle if it behaves like one.

The formats and reasons here are stored in inventories, and the formats are signed in SBOMs. Do not reword them.
"""

import re
from collections.abc import Container
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO

from envbuild_attest.scan.inventory import Risk
from envbuild_attest.scan.models.budget import OverLimitError, ScanBudget
from envbuild_attest.scan.models.containers.members import slice_of
from envbuild_attest.scan.models.denylist import UNRESOLVED, PickleImport, is_dangerous
from envbuild_attest.scan.models.helpers import HELPERS, HelperAudit
from envbuild_attest.scan.models.interpreter import PickleInterpreter
from envbuild_attest.scan.models.joblib_arrays import ArrayLayout
from envbuild_attest.scan.models.memo import PickleMemo
from envbuild_attest.scan.models.opcodes import OPCODES, BrokenPickleError, OpcodeReader
from envbuild_attest.scan.models.sighting import Sighting, combine, incomplete
from envbuild_core import limits

FIRST_OPCODES = tuple(code for code, opcode in OPCODES.items() if not opcode.stack_before)
"""The bytes that a pickle can start with: the opcodes that need nothing on the stack."""

SIGN_OF_PICKLE = re.compile(
    rb"\x80[\x04\x05]\x95.{4}\0{4}"  # A protocol and a frame.
    rb"|\x80[\x02-\x05](?:[\]}]q[\0\x01]|[\]}]\x94[(\x8c]|\x8a\x0al\xfc)"  # A protocol, and a usual first value.
    rb"|c[A-Za-z_][\w.]{0,99}\n[\w.]{1,99}\n(?:[()]|p\d{1,9}\n|q[\0-\x08])"  # An import, and a call or a PUT.
    rb"|\x8c.[\w.]{1,99}\x94?\x8c.[\w.]{1,99}\x94?\x93"  # An import from protocol 4 on.
    rb"|\([dl]p[01]\n"  # A dictionary or a list in protocol 0.
    rb"|\.(?:pkl|pickle|joblib|dill)",  # The name of a member.
    re.DOTALL,
)
"""Matches bytes that suggest a pickle, in data that cannot be taken apart. It can only make a rating stricter."""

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
    count = _TORCH_LEGACY_PICKLES if torch_legacy else None
    stream.seek(start)
    sequence = _PickleSequence(stream, budget, as_joblib=True)
    sighting = sequence.examine(count)
    if sighting is None:
        return None
    other_readings: list[tuple[bool, int | None]] = []
    if sequence.has_arrays:
        # Plain `pickle.load` would run the bytes of joblib's first array as opcodes, so a payload could hide there.
        other_readings.append((False, 1))
    if sequence.follows_helper and not torch_legacy:
        # One `Unpickler` keeps its memo from each pickle to the next, so a later one could take a helper from it.
        other_readings.append((True, None))
    nested = set(sequence.nested)
    try:
        for as_joblib, count in other_readings:
            stream.seek(start)
            other = _PickleSequence(stream, budget, as_joblib=as_joblib)
            sighting = combine(sighting, other.find_danger(count)) or sighting
            nested.update(other.nested)
        for span in sorted(nested, key=lambda span: (span.start, span.stop)):
            budget.charge_member()
            storage = _examine_torch_storage(slice_of(stream, span.start, len(span), budget), budget)
            sighting = combine(sighting, replace(storage, format=sighting.format)) or sighting
    except OverLimitError as error:
        sighting = combine(sighting, incomplete(sighting.format, error)) or sighting
    if torch_legacy:
        return replace(sighting, format="torch-legacy")
    packages = {part for name in sighting.imports for part in name.split(".")[:-1]}
    return replace(sighting, format=next((name for name in _WRITERS if name in packages), sighting.format))


def _examine_torch_storage(stream: BinaryIO, budget: ScanBudget) -> Sighting:
    """Rate the bytes that a pickled tensor passes to torch. torch writes them in its legacy format, with no helper."""
    if _TORCH_LEGACY.match(stream.read(32)):
        stream.seek(0)
        sequence = _PickleSequence(stream, budget, as_joblib=False)
        sighting = sequence.examine(_TORCH_LEGACY_PICKLES)
        if sighting and (sighting.risk == "dangerous" or (sighting.risk == "pickle" and not sequence.has_helpers)):
            return sighting
    return Sighting("", True, "dangerous", reason="it has torch load bytes that are not a tensor's storage")


class _PickleSequence:
    """The consecutive pickles in a stream, read as joblib's loader would read them or as `pickle.load` would."""

    def __init__(self, stream: BinaryIO, budget: ScanBudget, *, as_joblib: bool) -> None:
        self._budget = budget
        self._on_array = self._skip_array if as_joblib else None
        self._reader = OpcodeReader(stream)
        self._imports: set[PickleImport] = set()
        """The imports of the pickle that is being read."""
        self._audit = HelperAudit()
        """How the pickle that is being read uses helpers."""
        self.has_arrays = False
        """Whether one of joblib's raw arrays was met."""
        self.has_helpers = False
        """Whether any of the pickles imports a helper."""
        self.follows_helper = False
        """Whether more data follows a pickle that imports a helper."""
        self.nested: list[range] = []
        """The positions in the stream of the bytes that the pickles pass to torch."""

    def examine(self, count: int | None) -> Sighting | None:
        """Rate `count` pickles together. If `count` is None, go on until one does not reach STOP."""
        sighting, done = None, 0
        while done != count:
            self._imports, self._audit = set(), HelperAudit()
            self.follows_helper |= self.has_helpers and not self._reader.is_at_end()
            interpreter = self._interpreter()
            problem = "its opcodes run over their frame"  # The one defect that does not raise an exception.
            try:
                interpreter.run()
            except BrokenPickleError as error:
                problem = str(error)
            except OverLimitError as error:
                return combine(sighting, self._rate(interpreter, str(error)))
            self.has_helpers |= bool(self._audit.imported)
            self.nested += self._audit.nested[: limits.MAX_ARCHIVE_MEMBERS + 1 - len(self.nested)]
            if self._is_pickle(interpreter):
                intact = interpreter.finished and not self._reader.crossed_frame
                sighting = combine(sighting, self._rate(interpreter, "" if intact else problem))
            elif sighting and count:  # The format requires another pickle here, and there is none.
                sighting = combine(sighting, self._rate(interpreter, problem))
            if not interpreter.finished:
                break
            done += 1
        return sighting

    def find_danger(self, count: int | None) -> Sighting | None:
        """Read `count` pickles, or all of them, with one memo. Return a sighting only if that shows a danger.

        This is for a second reading, in a way that the file was probably not meant for. So it is no defect if the
        reading breaks off, as it does at an array's bytes, or if it calls something unknown.
        """
        memo, done = PickleMemo(), 0
        interpreter = self._interpreter(memo)
        with suppress(BrokenPickleError):
            while done != count:
                interpreter.run()
                done += 1
                if done != count:
                    interpreter = self._interpreter(memo)
        self.nested = self._audit.nested
        danger = self._danger(HELPERS, self._audit.misuse)
        return self._sighting(interpreter, "dangerous", danger) if danger else None

    def _interpreter(self, memo: PickleMemo | None = None) -> PickleInterpreter:
        return PickleInterpreter(self._reader, self._budget, self._imports, self._audit, self._on_array, memo)

    def _skip_array(self, layout: ArrayLayout | None) -> None:
        """Move past one of joblib's arrays. An array of objects is a nested pickle, whose imports count too."""
        self.has_arrays = True
        if layout is None:
            raise BrokenPickleError("the length of one of its arrays cannot be told")
        if layout.size is None:
            PickleInterpreter(self._reader, self._budget, self._imports, self._audit).run()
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
        if not problem and any(UNRESOLVED in found for found in self._imports):
            problem = "it computes the name of an import"
        # A helper is excused only if the pickle was seen to apply it, and nothing that it does with it went unseen.
        misuse = self._audit.misuse or ("calls something unknown" if self._audit.calls_unknown else "")
        if danger := self._danger(() if problem else self._audit.applied, misuse):
            return self._sighting(interpreter, "dangerous", danger)
        return self._sighting(interpreter, "incomplete" if problem else "pickle", problem)

    def _danger(self, excused: Container[PickleImport], misuse: str) -> str:
        """Return why what was read is dangerous, or an empty string. A misuse of any helper excuses none of them."""
        dangerous = [found for found in self._imports if is_dangerous(*found)]
        listed = sorted(found.dotted for found in dangerous if misuse or found not in excused)
        if not listed:
            return ""
        return f"it imports {', '.join(listed[:5])}" + (f", and {misuse}" if misuse and self._audit.imported else "")

    def _sighting(self, interpreter: PickleInterpreter, risk: Risk, reason: str) -> Sighting:
        declared = interpreter.declared_protocol
        format = f"pickle-{interpreter.needed_protocol if declared is None else declared}"
        return Sighting(format, True, risk, frozenset(found.dotted for found in self._imports), reason)
