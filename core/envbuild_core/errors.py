"""The errors that envbuild raises on purpose. Each says what happened and, where it can, what to do next."""


class EnvbuildError(Exception):
    """Base of every envbuild error."""

    exit_status = 1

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
    """An image or an attestation is not what it must be. Admission refuses it with `code`."""

    code = "malformed"


class MalformedError(EvidenceError):
    """Untrusted bytes do not follow their format, or exceed a limit."""


class DigestMismatchError(EvidenceError):
    """Bytes differ from the digest that names them."""

    code = "digest-mismatch"


class UnsupportedFormatError(EvidenceError):
    """A stored format is newer than this envbuild."""

    code = "unsupported-format"
    exit_status = 2


def check_format(what: str, found: object, supported: int) -> int:
    """Return the format version `found` of the thing called `what`, unless it is invalid or too new."""
    if type(found) is not int or found < 1:
        raise MalformedError(f"{what} has no valid format version")
    if found > supported:
        raise UnsupportedFormatError(
            f"{what} has format version {found}, and this envbuild reads up to {supported}", hint="upgrade envbuild"
        )
    return found
