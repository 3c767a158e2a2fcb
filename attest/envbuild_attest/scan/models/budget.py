"""Bounds the work of examining one file, so that a decompression bomb cannot stall a scan."""

from envbuild_core import limits


class OverLimitError(Exception):
    """A file has exceeded a limit. Reading stops, and the file is rated `incomplete` unless it is already dangerous.

    The message is stored in inventories as the reason, so do not reword one.
    """


class ScanBudget:
    """The work that one file of `size` bytes may still cost. Everything nested in the file shares its budget."""

    def __init__(self, size: int) -> None:
        self._unpacked = limits.MAX_UNPACKED_BYTES + limits.MAX_UNPACKED_RATIO * size
        self._members = limits.MAX_ARCHIVE_MEMBERS
        self.opcodes = limits.MAX_PICKLE_OPCODES + limits.MAX_PICKLE_OPCODE_RATIO * size
        """The pickle opcodes left. The interpreter counts these down itself, to save a call for each opcode."""

    def charge_bytes(self, size: int) -> None:
        """Count `size` bytes that were decompressed, or read out of an archive."""
        self._unpacked -= size
        if self._unpacked < 0:
            raise OverLimitError("it unpacks to more than the limit")

    def charge_member(self) -> None:
        """Count one member of an archive."""
        self._members -= 1
        if self._members < 0:
            raise OverLimitError(f"it has over {limits.MAX_ARCHIVE_MEMBERS:,} members")
