"""The audit log: a JSON Lines file that is only ever appended to."""

import fcntl
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO

from envbuild_core import __version__, limits, progress
from envbuild_core.audit.times import stretches
from envbuild_core.errors import HostError, InputError, check_format
from envbuild_core.parsing.units import timestamp

FORMAT = 1


@dataclass(frozen=True)
class AuditLog:
    """The audit log at `path`. Any number of processes may append to it at once."""

    path: Path
    context: Mapping[str, object] = field(default_factory=dict)
    """The fields that are added to every record, such as a sandbox's id and labels."""

    def bind(self, **context: object) -> "AuditLog":
        """Return a view of the same log that also adds `context` to every record."""
        return replace(self, context={**self.context, **context})

    def record(self, event: str, **fields: object) -> None:
        """Append a record of `event`, with the time, the host's name and envbuild's version.

        If a crash left the last line unfinished, the record starts a new line, so that it stays readable.
        """
        entry = {
            "format": FORMAT,
            "time": timestamp(),
            "host": os.uname().nodename,
            "event": event,
            "envbuild": __version__,
            **self.context,
            **fields,
        }
        line = json.dumps(entry).encode() + b"\n"
        try:
            with os.fdopen(os.open(self.path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600), "ab") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                size = os.fstat(file.fileno()).st_size
                cut_short = size > 0 and os.pread(file.fileno(), 1, size - 1) != b"\n"
                file.write(b"\n" + line if cut_short else line)
        except OSError as error:
            raise HostError(f"cannot write the audit log {self.path}: {error.strerror}") from None

    def mentions(self, text: str) -> bool:
        """Return whether any line of the log contains `text`."""
        if not self.path.exists():
            return False
        needle = text.encode()
        with self.path.open("rb") as file:
            return any(needle in line for line in file)

    def read(self, since: datetime | None = None, until: datetime | None = None) -> Iterator[dict[str, Any]]:
        """Yield the records in the order in which they were written.

        A line that is not a record, such as one that a crash cut short, is skipped with a warning.

        `since` and `until` only make reading faster, by skipping the parts of a large log that lie outside that span.
        Some records from outside it are still yielded, so the caller must check each record's time.
        """
        try:
            file = self.path.open("rb")
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from None
        with file:
            for start, end in stretches(file, since, until):
                yield from self._records(file, start, end)

    def _records(self, file: BinaryIO, start: int, end: int | None) -> Iterator[dict[str, Any]]:
        """Yield the records from byte `start`, where `file` must be positioned, up to byte `end` or the file's end."""
        position = start
        for number, line in enumerate(iter(lambda: file.readline(limits.MAX_AUDIT_LINE_BYTES), b""), start=1):
            place = f"the line at byte {position:,} of {self.path}" if start else f"line {number} of {self.path}"
            try:
                entry = json.loads(line)
            except (ValueError, RecursionError):
                entry = None
            if isinstance(entry, dict) and "format" in entry:
                check_format(place, entry["format"], FORMAT)
                yield entry
            elif line.strip():
                progress.warn(f"{place} is not an audit record")
            position += len(line)
            if end is not None and position >= end:
                return
