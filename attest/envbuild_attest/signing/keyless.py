"""Keyless signing through a Sigstore instance.

The instance's certificate authority, Fulcio, issues a short-lived certificate for an OpenID identity, and its
transparency log, Rekor, records the signature. The signer has no long-lived key to protect.
"""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sigstore.dsse import Statement
from sigstore.models import ClientTrustConfig
from sigstore.oidc import IdentityError, IdentityToken

from envbuild_attest.evidence.trust import PUBLIC_REPOSITORY, TRUSTED_ROOT
from envbuild_attest.signing import trust_update
from envbuild_attest.signing.private_keys import PrivateKey
from envbuild_attest.signing.transport import HostIssuer, signing_context
from envbuild_core import progress
from envbuild_core.errors import EnvbuildError, InputError, NetworkError
from envbuild_core.home import Home
from envbuild_core.parsing.documents import member, parse_object
from envbuild_core.text import read_text

_CONFIG_TYPE = "application/vnd.dev.sigstore.clienttrustconfig.v0.1+json"
_SIGNING_CONFIG = "signing_config.v0.2.json"


class KeylessSignatory:
    """A `Signatory` that signs as an OpenID identity.

    `token` is called each time that something is signed, because a build can take longer than a token stays valid. If
    it is None, the user signs in with a browser. Without `trust_config`, the instance's configuration is downloaded
    from the host's TUF repository. The instance's trust root is written to the folder `scratch`, which must outlive
    this object.
    """

    def __init__(self, token: Callable[[], str] | None, trust_config: Path | None, home: Home, scratch: Path) -> None:
        # The in-toto files need a plain key. A throwaway one will do, because the signed provenance vouches for them.
        self.layout_key = PrivateKey.generate()
        self.trust_root = scratch / TRUSTED_ROOT
        self._token = token
        self._browser_token: IdentityToken | None = None
        what = str(trust_config or "the Sigstore instance's configuration")
        text = read_text(trust_config) if trust_config else _download_config(home)
        try:
            document = parse_object(text.encode(), what)
            self._config = ClientTrustConfig.from_json(text)
            self._context = signing_context(self._config)
            services: Any = member(document, "signingConfig", dict, what)["rekorTlogUrls"]
            self._log_urls = ", ".join(service["url"] for service in services)
            root = member(document, "trustedRoot", dict, what)
        except Exception as error:  # The sigstore library raises its own errors, pydantic's and ValueError.
            raise InputError(
                f"{what} is not a usable Sigstore trust configuration: {_error_summary(error)}",
                hint=f"it must be JSON of type {_CONFIG_TYPE}, with `trustedRoot` and `signingConfig`",
            ) from None
        self.trust_root.write_text(json.dumps(root))
        self._is_public_instance = trust_config is None and trust_update.repository(home).url == PUBLIC_REPOSITORY

    def sign(self, payloads: Sequence[bytes]) -> list[bytes]:
        """Tell the user what the transparency log will record, then sign each statement and return the bundles."""
        log = "the public transparency log" if self._is_public_instance else "the transparency log"
        progress.note(
            f"Signing keyless sends the provenance and the SBOM to {log} at {self._log_urls}, which permanently "
            "records their digests and the signer's identity: an email address, or a repository and workflow"
        )
        identity = self._identity()
        with (
            _as_network_error("keyless signing failed"),
            _forward_library_warnings(),
            self._context.signer(identity) as signer,
        ):
            return [signer.sign_dsse(Statement(payload)).to_json().encode() for payload in payloads]

    def _identity(self) -> IdentityToken:
        """Return a current token. One from a browser is reused while it is valid, to spare the user a sign-in."""
        if self._token:
            return read_token(self._token())
        if not (self._browser_token and self._browser_token.in_validity_period()):
            with _as_network_error("signing in failed"):
                try:
                    self._browser_token = HostIssuer(self._config.signing_config.get_oidc_url()).identity_token()
                except EOFError:
                    raise InputError(
                        "there is no browser to sign in with, and no terminal to take a code from",
                        hint="pass --identity-token, or sign with --key",
                    ) from None
        return self._browser_token


def read_token(token: str) -> IdentityToken:
    """Parse an OpenID token, or raise `InputError` if it is malformed, expired or meant for another audience."""
    try:
        return IdentityToken(token)
    except IdentityError as error:
        raise InputError(
            f"the identity token cannot be used: {error.__cause__ or error}",
            hint="it must be a current OpenID token for the audience `sigstore`",
        ) from None


def _download_config(home: Home) -> str:
    """Return a trust configuration, as JSON, made of the two parts that the host's TUF repository publishes."""
    with progress.step("Fetching Sigstore's configuration"):
        root, signing = trust_update.download(home, trust_update.repository(home), TRUSTED_ROOT, _SIGNING_CONFIG)
    parts = {"trustedRoot": parse_object(root, TRUSTED_ROOT), "signingConfig": parse_object(signing, _SIGNING_CONFIG)}
    return json.dumps({"mediaType": _CONFIG_TYPE, **parts})


@contextmanager
def _as_network_error(what: str) -> Iterator[None]:
    """Turn any failure in the sigstore library into a `NetworkError` whose message starts with `what`."""
    try:
        yield
    except EnvbuildError:
        raise
    except Exception as error:  # The errors of the library's clients have no common base class.
        raise NetworkError(
            f"{what}: {_error_summary(error)}", hint="no signature was kept; try again, or use --key"
        ) from None


class _WarningForwarder(logging.Handler):
    """A logging handler that repeats each record as one of envbuild's own warnings."""

    def emit(self, record: logging.LogRecord) -> None:
        """Pass the record's message on to the user."""
        progress.warn(record.getMessage())


@contextmanager
def _forward_library_warnings() -> Iterator[None]:
    """Show the sigstore library's warnings to the user. When it cannot get a timestamp, it only logs that."""
    logger = logging.getLogger("sigstore.sign")
    handler = _WarningForwarder(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def _error_summary(error: BaseException) -> str:
    """Return one short line that describes an error, even if the error has no message."""
    text = str(error) or str(error.__cause__ or "") or type(error).__name__
    return " ".join(text.split())[:400]
