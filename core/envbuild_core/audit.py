"""The audit log: one JSON object a line, appended and never rewritten."""

import fcntl
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from envbuild_core import __version__, limits, progress
from envbuild_core.errors import HostError, InputError, check_format

FORMAT = 1


@dataclass(frozen=True)
class AuditLog:
    path: Path
    context: Mapping[str, object] = field(default_factory=dict)
    """Fields that every record gets, such as the sandbox's id and labels."""

    def bind(self, **context: object) -> "AuditLog":
        return replace(self, context={**self.context, **context})

    def record(self, event: str, **fields: object) -> None:
        entry = {
            "format": FORMAT,
            "time": datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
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
        if not self.path.exists():
            return False
        needle = text.encode()
        with self.path.open("rb") as file:
            return any(needle in line for line in file)

    def read(self) -> Iterator[dict[str, Any]]:
        """Every record, oldest first. A line that a crash cut short is passed over with a warning."""
        try:
            file = self.path.open("rb")
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from None
        with file:
            for number, line in enumerate(iter(lambda: file.readline(limits.MAX_AUDIT_LINE_BYTES), b""), start=1):
                try:
                    entry = json.loads(line)
                except (ValueError, RecursionError):
                    entry = None
                if isinstance(entry, dict) and "format" in entry:
                    check_format(f"line {number} of {self.path}", entry["format"], FORMAT)
                    yield entry
                elif line.strip():
                    progress.warn(f"line {number} of {self.path} is not an audit record")
