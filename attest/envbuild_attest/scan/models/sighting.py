"""What was seen in one file or stream, and how much more of it may be read."""

from dataclasses import dataclass

from envbuild_attest.scan.inventory import RISKS, Risk
from envbuild_core import limits


@dataclass(frozen=True)
class Sighting:
    format: str
    pickle: bool = False
    risk: Risk = "none"
    imports: frozenset[str] = frozenset()
    reason: str = ""


def combine(first: Sighting | None, second: Sighting | None) -> Sighting | None:
    """Both as one, under the format of the riskier."""
    if first is None or second is None:
        return first or second
    worse = max(first, second, key=lambda sighting: RISKS.index(sighting.risk))
    pickle, imports = first.pickle or second.pickle, first.imports
    if not second.imports <= imports:
        if len(imports) < limits.MAX_PICKLE_IMPORTS:
            imports |= second.imports
        elif worse.risk != "dangerous":
            worse = incomplete(worse.format, f"it has over {limits.MAX_PICKLE_IMPORTS:,} imports")
    return Sighting(worse.format, pickle, worse.risk, imports, worse.reason)


def incomplete(format: str, reason: object) -> Sighting:
    return Sighting(format, risk="incomplete", reason=str(reason))


class OverLimit(Exception):
    """Ends the reading of a file, which is then incomplete."""


class Budget:
    """The work that one file may cost, with everything that is nested in it."""

    def __init__(self, size: int) -> None:
        self._unpacked = limits.MAX_UNPACKED_BYTES + limits.MAX_UNPACKED_RATIO * size
        self._members = limits.MAX_ARCHIVE_MEMBERS
        self.opcodes = limits.MAX_PICKLE_OPCODES + limits.MAX_PICKLE_OPCODE_RATIO * size

    def unpack(self, size: int) -> None:
        self._unpacked -= size
        if self._unpacked < 0:
            raise OverLimit("it unpacks to more than the limit")

    def member(self) -> None:
        self._members -= 1
        if self._members < 0:
            raise OverLimit(f"it has over {limits.MAX_ARCHIVE_MEMBERS:,} members")
