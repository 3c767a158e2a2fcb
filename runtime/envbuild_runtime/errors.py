"""The errors that a running machine and its commands raise."""

from envbuild_core.errors import EnvbuildError
from envbuild_core.parsing.units import format_size


class GuestError(EnvbuildError):
    """The machine has stopped, or its guest did not do what it was asked."""


class PrepareError(GuestError):
    """One of the image's `prepare` commands failed or ran out of time, so the sandbox was closed.

    `command` is that command, `exit_code` is its status, which is 124 after a timeout, and `output` is the end of what
    it wrote. `changes_id` names the saved changes to the workspace, if the commands had made any.
    """

    def __init__(self, message: str, *, hint: str, command: str, exit_code: int, output: str) -> None:
        super().__init__(message, hint=hint)
        self.command = command
        self.exit_code = exit_code
        self.output = output
        self.changes_id: str | None = None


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
