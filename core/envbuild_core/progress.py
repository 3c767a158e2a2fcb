"""Progress messages and warnings from library code, which must not print.

They are records on the `envbuild` logger. The command line displays them, using their `phase` attribute, and a program
that uses the Python API handles them like any other log records.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

LOGGER = logging.getLogger("envbuild")


def note(message: str) -> None:
    """Tell the user something that is worth knowing but is not a problem."""
    LOGGER.info("%s", message)


def warn(message: str) -> None:
    """Tell the user about a problem that does not stop the work."""
    LOGGER.warning("%s", message)


def detail(message: str) -> None:
    """Report how far the current step has got. The command line shows this only on a terminal."""
    LOGGER.debug("%s", message, extra={"phase": "detail"})


@contextmanager
def step(title: str) -> Iterator[None]:
    """Report the start of a long piece of work and, when the block ends, its outcome and duration.

    `title` is a phrase such as "Building analyst".
    """
    started = time.monotonic()
    LOGGER.info("%s", title, extra={"phase": "start"})
    phase = "failed"
    try:
        yield
        phase = "done"
    finally:
        LOGGER.debug("%s", title, extra={"phase": phase, "seconds": time.monotonic() - started})
