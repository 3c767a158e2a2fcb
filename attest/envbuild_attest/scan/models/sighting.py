"""The result of examining one file or stream for a model."""

from dataclasses import dataclass

from envbuild_attest.scan.inventory import RISKS, Risk
from envbuild_core import limits


# Every `format` and `reason` in this package is stored in inventories, and every `format` is signed in SBOMs. These
# texts are part of those formats, so do not reword them. That includes the messages of `OverLimitError`,
# `BrokenPickleError` and `DamagedArchiveError`, which become reasons.
@dataclass(frozen=True)
class Sighting:
    """A model or a pickle that was found in a stream, or the fact that the stream could not be read in full."""

    format: str
    """Such as `onnx` or `pickle-4`. Containers are included, as in `tar.gz/pickle` or `joblib+zlib`."""
    pickle: bool = False
    """Whether the stream is a pickle or holds one."""
    risk: Risk = "none"
    imports: frozenset[str] = frozenset()
    """What its pickles import, as `module.name`."""
    reason: str = ""
    """Why the risk is `dangerous` or `incomplete`. It is empty for the other risks."""
    only_damaged: bool = False
    """Whether it is `incomplete` only because an archive is damaged, and nothing in it looks like a pickle."""


def combine(first: Sighting | None, second: Sighting | None) -> Sighting | None:
    """Merge two sightings from the same file.

    The result has the imports of both, and the format, risk and reason of the riskier one. Mere damage counts for
    less than any other reason to be `incomplete`, and otherwise `first` wins a tie.
    """
    if first is None or second is None:
        return first or second
    worse = max(first, second, key=lambda sighting: (RISKS.index(sighting.risk), not sighting.only_damaged))
    imports = first.imports
    if not second.imports <= imports:
        if len(imports) < limits.MAX_PICKLE_IMPORTS:
            imports |= second.imports
        elif worse.risk != "dangerous":
            worse = incomplete(worse.format, f"it has over {limits.MAX_PICKLE_IMPORTS:,} imports")
    pickle = first.pickle or second.pickle
    return Sighting(worse.format, pickle, worse.risk, imports, worse.reason, worse.only_damaged and not pickle)


def incomplete(format: str, reason: object) -> Sighting:
    """Return the sighting for a stream that could not be read in full. `reason` is a text or an exception."""
    return Sighting(format, risk="incomplete", reason=str(reason))
