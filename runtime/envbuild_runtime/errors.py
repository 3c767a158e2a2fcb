"""The ways in which a running machine fails."""

from envbuild_core.errors import EnvbuildError
from envbuild_core.parsing.units import format_size


class GuestError(EnvbuildError):
    """The machine has stopped, or its guest did not do what it was asked."""


class OutputLimitError(GuestError):
    """A command wrote more than may be collected, and was killed. `stdout` and `stderr` hold what came first."""

    def __init__(self, limit: int, stdout: bytes, stderr: bytes) -> None:
        super().__init__(
            f"the command was stopped after more than {format_size(limit)} of output",
            hint="stream its output, or send it to a file in the sandbox",
        )
        self.stdout = stdout
        self.stderr = stderr
