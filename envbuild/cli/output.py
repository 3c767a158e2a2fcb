"""All that the command line prints: results on stdout; progress, warnings, errors and next steps on stderr."""

import errno
import json
import logging
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TextIO

from envbuild_core import progress
from envbuild_core.errors import EnvbuildError
from envbuild_core.text import printable

if TYPE_CHECKING:
    from rich.status import Status

_STYLES = {"bold": "1", "dim": "2", "red": "1;31", "green": "32", "yellow": "33"}


def styled(text: str, style: str | None, stream: TextIO) -> str:
    plain = not style or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb" or not stream.isatty()
    return text if plain else f"\x1b[{_STYLES[style or '']}m{text}\x1b[0m"


def line(text: str = "", style: str | None = None) -> None:
    """One line of the result. Control characters are spelled out."""
    sys.stdout.write(styled(printable(text), style, sys.stdout) + "\n")


def raw(data: bytes) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(data)


def document(value: object) -> None:
    sys.stdout.write(json.dumps(value, indent=2) + "\n")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    cells = [[title.upper() for title in header], *([printable(cell) for cell in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    for number, row in enumerate(cells):
        line("  ".join(map(str.ljust, row, widths)).rstrip(), "bold" if number == 0 else None)


def say(text: str, label: str = "", style: str | None = None) -> None:
    """A message on stderr. Its later lines are indented, so that quoted text cannot pass for a message."""
    body = "\n  ".join(printable(part) for part in text.split("\n"))
    with suppress(OSError):
        sys.stderr.write((styled(f"{label}:", style, sys.stderr) + " " if label else "") + body + "\n")
        sys.stderr.flush()


def next_step(command: str) -> None:
    say(command, "next", "dim")


def failure(error: EnvbuildError | OSError) -> int:
    """Report an error and give its exit status."""
    if isinstance(error, OSError):
        place = f"{error.filename}: " if error.filename else ""
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        hint = "free some space, with `envbuild gc` for a start, and run this again" if full else None
        error = EnvbuildError(place + (error.strerror or str(error)), hint=hint)
    say(error.message, "error", "red")
    if error.hint:
        say(error.hint, "hint", "dim")
    return error.exit_status


class _Progress(logging.Handler):
    """Renders `envbuild_core.progress`: a spinner on a terminal, a plain line for each step elsewhere."""

    def __init__(self) -> None:
        super().__init__()
        self._titles: list[str] = []
        self._spinner: Status | None = None

    def emit(self, record: logging.LogRecord) -> None:
        text, phase = record.getMessage(), getattr(record, "phase", None)
        live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        if phase is None:
            say(text, *(("warning", "yellow") if record.levelno >= logging.WARNING else ()))
        elif not live:
            if phase == "start":
                say(text)
        elif phase == "detail":
            self._spin(text)
        elif phase == "start":
            self._titles.append(text)
            self._spin()
        else:
            self._titles.remove(text)
            self._spin()
            if phase == "done" and (seconds := getattr(record, "seconds", 0)) >= 0.5:
                say(f"{text} ({seconds:.1f} s)", "done", "green")

    def _spin(self, detail: str = "") -> None:
        from rich.console import Console
        from rich.text import Text

        if not self._titles:
            if self._spinner:
                self._spinner.stop()
            self._spinner = None
            return
        text = Text.assemble(printable(self._titles[-1]), " ", (printable(detail), "dim"), no_wrap=True)
        if self._spinner is None:
            self._spinner = Console(stderr=True).status(text)
            self._spinner.start()
        self._spinner.update(text)


def show_progress() -> None:
    logging.getLogger().addHandler(logging.NullHandler())  # keeps other libraries' logs off the terminal
    progress.LOGGER.addHandler(_Progress())
    progress.LOGGER.setLevel(logging.DEBUG)
    progress.LOGGER.propagate = False
