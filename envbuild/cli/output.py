"""Everything that the command line prints.

Results go to stdout. Progress, warnings, errors and suggested next steps go to stderr. Much of the text comes from
images and guests, so every function but `raw` escapes control characters.
"""

import errno
import json
import logging
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TextIO

from envbuild import EnvbuildError
from envbuild.display import printable

if TYPE_CHECKING:
    from rich.status import Status

_STYLES = {"bold": "1", "dim": "2", "red": "1;31", "green": "32", "yellow": "33"}


def styled(text: str, style: str | None, stream: TextIO) -> str:
    """Return `text` in one of `_STYLES`, or unchanged if `stream` is not a terminal that wants colour."""
    if not style or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb" or not stream.isatty():
        return text
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m"


def line(text: str = "", style: str | None = None) -> None:
    """Print one line of the result on stdout."""
    sys.stdout.write(styled(printable(text), style, sys.stdout) + "\n")


def raw(data: bytes) -> None:
    """Write bytes to stdout exactly as they are."""
    sys.stdout.flush()
    sys.stdout.buffer.write(data)


def document(value: object) -> None:
    """Print a value as JSON on stdout."""
    sys.stdout.write(json.dumps(value, indent=2) + "\n")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print rows in aligned columns on stdout, under a header in capitals."""
    cells = [[title.upper() for title in header], *([printable(cell) for cell in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    for number, row in enumerate(cells):
        line("  ".join(map(str.ljust, row, widths)).rstrip(), "bold" if number == 0 else None)


def say(text: str, label: str = "", style: str | None = None) -> None:
    """Print a message on stderr, after an optional label in `style`.

    Lines after the first are indented, so that untrusted text in a message cannot pass for another message.
    """
    prefix = styled(f"{label}:", style, sys.stderr) + " " if label else ""
    body = "\n  ".join(printable(part) for part in text.split("\n"))
    with suppress(OSError):
        sys.stderr.write(prefix + body + "\n")
        sys.stderr.flush()


def warn(text: str) -> None:
    """Print a warning on stderr."""
    say(text, "warning", "yellow")


def next_step(command: str) -> None:
    """Suggest the command that the user is likely to want next, on stderr."""
    say(command, "next", "dim")


def failure(error: EnvbuildError | OSError) -> int:
    """Print an error and its hint on stderr, and return the exit status that it calls for."""
    if isinstance(error, OSError):
        place = f"{error.filename}: " if error.filename else ""
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        hint = "free some space, with `envbuild gc` for a start, and run this again" if full else None
        error = EnvbuildError(place + (error.strerror or str(error)), hint=hint)
    say(error.message, "error", "red")
    if error.hint:
        say(error.hint, "hint", "dim")
    return error.exit_status


class _ProgressHandler(logging.Handler):
    """Shows the records of the `envbuild` logger on stderr.

    A record with a `phase` belongs to a long step, as docs/python.md describes. A terminal gets a spinner for the
    innermost step, and anything else gets one plain line when each step starts.
    """

    def __init__(self) -> None:
        super().__init__()
        self._titles: list[str] = []  # The steps in progress, outermost first.
        self._spinner: Status | None = None

    def emit(self, record: logging.LogRecord) -> None:
        """Show one record."""
        text, phase = record.getMessage(), getattr(record, "phase", None)
        live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        if phase is None and record.levelno >= logging.WARNING:
            warn(text)
        elif phase is None:
            say(text)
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
            seconds = getattr(record, "seconds", 0)
            if phase == "done" and seconds >= 0.5:
                say(f"{text} ({seconds:.1f} s)", "done", "green")

    def _spin(self, detail: str = "") -> None:
        """Make the spinner show the innermost step, or stop it if no step is in progress."""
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
    """Show the API's progress and warnings on stderr from now on."""
    logging.getLogger().addHandler(logging.NullHandler())  # This keeps other libraries' logs off the terminal.
    logger = logging.getLogger("envbuild")
    logger.addHandler(_ProgressHandler())
    logger.setLevel(logging.DEBUG)
    logger.propagate = False
