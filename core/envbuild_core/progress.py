"""How library code tells the user what is going on: records on the `envbuild` logger, which the CLI renders."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

LOGGER = logging.getLogger("envbuild")


def note(message: str) -> None:
    LOGGER.info("%s", message)


def warn(message: str) -> None:
    LOGGER.warning("%s", message)


def detail(message: str) -> None:
    """Where the current step has got to. Only a terminal shows it."""
    LOGGER.debug("%s", message, extra={"phase": "detail"})


@contextmanager
def step(title: str) -> Iterator[None]:
    """A long piece of work, titled like "Building analyst"."""
    started = time.monotonic()
    LOGGER.info("%s", title, extra={"phase": "start"})
    phase = "failed"
    try:
        yield
        phase = "done"
    finally:
        LOGGER.debug("%s", title, extra={"phase": phase, "seconds": time.monotonic() - started})
