"""Decides whether a stream is a pickle, and rates it.

Protocols 0 and 1 have no signature, and plenty of text starts with valid opcodes. An unpickler also runs whatever
comes before an error. So a stream counts as a pickle by what it does, whether or not it ends properly.
"""

import re
from dataclasses import replace
from typing import BinaryIO

from envbuild_attest.scan.models.denylist import UNRESOLVED, is_dangerous
from envbuild_attest.scan.models.interpreter import Import, PickleMachine
from envbuild_attest.scan.models.joblib_arrays import Layout
from envbuild_attest.scan.models.opcodes import OPCODES, Broken, OpcodeReader
from envbuild_attest.scan.models.sighting import Budget, OverLimit, Sighting, combine

FIRST_OPCODES = tuple(code for code, opcode in OPCODES.items() if not opcode.stack_before)

_TORCH_LEGACY = re.compile(rb"\x80[\x02-\x05](?:\x95.{8})?\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19\.", re.DOTALL)
_TORCH_LEGACY_PICKLES = 5  # raw tensors follow them
_WRITERS = ("joblib", "dill", "cloudpickle")
_NAME = re.compile(r"[\w.<>-]+|\?")


def examine_pickle(stream: BinaryIO, budget: Budget) -> Sighting | None:
    """Every pickle from the stream's position on, as a program that calls `load` until the end would meet them."""
    start = stream.tell()
    legacy = _TORCH_LEGACY.match(stream.read(32)) is not None
    stream.seek(start)
    walk = _Walk(stream, budget, joblib=True)
    sighting = walk.read(_TORCH_LEGACY_PICKLES if legacy else None)
    if sighting and walk.arrays:
        # To plain `pickle.load` the bytes of joblib's first array are opcodes.
        stream.seek(start)
        plain = _Walk(stream, budget, joblib=False).read(1)
        sighting = combine(sighting, plain if plain and plain.risk == "dangerous" else None)
    if sighting is None:
        return None
    packages = {part for name in sighting.imports for part in name.split(".")[:-1]}
    writer = "torch-legacy" if legacy else next((name for name in _WRITERS if name in packages), sighting.format)
    return replace(sighting, format=writer)


class _Walk:
    def __init__(self, stream: BinaryIO, budget: Budget, *, joblib: bool) -> None:
        self._budget, self._joblib = budget, joblib
        self._reader = OpcodeReader(stream)
        self._imports: set[Import] = set()
        self.arrays = False

    def read(self, count: int | None) -> Sighting | None:
        sighting, done = None, 0
        while done != count:
            self._imports = set()
            machine = PickleMachine(self._reader, self._budget, self._imports, self._array if self._joblib else None)
            problem = "its opcodes run over their frame"
            try:
                machine.run()
            except Broken as error:
                problem = str(error)
            except OverLimit as error:
                return combine(sighting, self._rate(machine, str(error)))
            if self._is_pickle(machine):
                whole = machine.finished and not self._reader.straddled
                sighting = combine(sighting, self._rate(machine, "" if whole else problem))
            elif sighting and count:
                sighting = combine(sighting, self._rate(machine, problem))
            if not machine.finished:
                break
            done += 1
        return sighting

    def _array(self, layout: Layout | None) -> None:
        self.arrays = True
        if layout is None:
            raise Broken("the length of one of its arrays cannot be told")
        if layout.size is None:
            PickleMachine(self._reader, self._budget, self._imports).run()
        else:
            self._reader.skip(layout.size + (self._reader.take(1)[0] if layout.padded else 0))

    def _is_pickle(self, machine: PickleMachine) -> bool:
        named = any(_NAME.fullmatch(module) and _NAME.fullmatch(name) for module, name in self._imports)
        if named and (machine.acted or machine.declared is not None):
            return True
        if machine.declared is not None:
            return machine.finished or machine.framed or machine.memoized > 0
        if machine.balanced:
            return machine.memoized > 0 or any(is_dangerous(*found) for found in self._imports)
        return machine.memoized > 1

    def _rate(self, machine: PickleMachine, problem: str) -> Sighting:
        kind = f"pickle-{machine.protocol if machine.declared is None else machine.declared}"
        names = frozenset(map(_spelled, self._imports))
        if dangerous := sorted(_spelled(found) for found in self._imports if is_dangerous(*found)):
            return Sighting(kind, True, "dangerous", names, f"it imports {', '.join(dangerous[:5])}")
        if any(UNRESOLVED in found for found in self._imports):
            problem = problem or "it computes the name of an import"
        return Sighting(kind, True, "incomplete" if problem else "pickle", names, problem)


def _spelled(found: Import) -> str:
    return re.sub(r"[^\w.<>-]", UNRESOLVED, ".".join(found), flags=re.ASCII)
