"""The errors that a running machine and its commands raise."""

from envbuild_core.errors import EnvbuildError
from envbuild_core.parsing.units import format_size


class GuestError(EnvbuildError):
    """The machine has stopped, or its guest did not do what it was asked."""


class OutputLimitError(GuestError):
    """A command was killed because it wrote more output than the caller's limit.

    `stdout` and `stderr` hold the start of its output, up to that limit in all.
    """

    def __init__(self, limit: int, stdout: bytes, stderr: bytes) -> None:
        super().__init__(
            f"the command was stopped after more than {format_size(limit)} of output",
            hint="stream its output, or send it to a file in the sandbox",
        )
        self.stdout = stdout
        self.stderr = stderr
