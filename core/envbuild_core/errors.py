"""The errors that envbuild raises on purpose. Each says what happened and, where it can, what to do next."""


class EnvbuildError(Exception):
    """The base class of every error that envbuild raises on purpose.

    `message` says what happened, and `hint`, if there is one, says what to do next.
    """

    exit_status = 1
    """The status that the command line exits with, unless the command has statuses of its own."""

    def __init__(self, message: str, *, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message} ({self.hint})" if self.hint else self.message


class InputError(EnvbuildError):
    """An argument or a file that the user wrote is wrong."""

    exit_status = 2


class HostError(EnvbuildError):
    """This machine lacks a program, a permission or a resource."""


class NetworkError(EnvbuildError):
    """A mirror, registry or signing service failed or could not be reached."""


class EvidenceError(EnvbuildError):
    """An image or an attestation is invalid, so admission refuses the image."""

    code = "malformed"
    """The reason code that admission reports."""


class MalformedError(EvidenceError):
    """Untrusted bytes do not follow their format, or exceed a limit."""


class DigestMismatchError(EvidenceError):
    """Bytes differ from the digest that names them."""

    code = "digest-mismatch"


class UnsupportedFormatError(EvidenceError):
    """Stored data is in a newer format than this envbuild reads, or an image is for another platform."""

    code = "unsupported-format"
    exit_status = 2


def check_format(what: str, found: object, supported: int) -> int:
    """Return the format version `found`, or raise if it is invalid or newer than `supported`.

    `what` names the file or record in the error.
    """
    if type(found) is not int or found < 1:
        raise MalformedError(f"{what} has no valid format version")
    if found > supported:
        raise UnsupportedFormatError(
            f"{what} has format version {found}, and this envbuild reads up to {supported}", hint="upgrade envbuild"
        )
    return found
