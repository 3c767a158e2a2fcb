"""Keyless signing: an OpenID identity gets a short-lived certificate, and the signature is logged."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sigstore.dsse import Statement
from sigstore.models import ClientTrustConfig
from sigstore.oidc import IdentityError, IdentityToken, Issuer
from sigstore.sign import SigningContext

from envbuild_attest.evidence.trust import PUBLIC_REPOSITORY, TRUSTED_ROOT
from envbuild_attest.signing import trust_update
from envbuild_attest.signing.private_keys import PrivateKey
from envbuild_core import progress
from envbuild_core.errors import EnvbuildError, InputError, NetworkError
from envbuild_core.home import Home
from envbuild_core.parsing.documents import member, parse_object
from envbuild_core.text import read_text

_CONFIG_TYPE = "application/vnd.dev.sigstore.clienttrustconfig.v0.1+json"
_SIGNING_CONFIG = "signing_config.v0.2.json"


class KeylessSignatory:
    """`token` gives the identity when it is needed, since a build can outlast one. None means a browser."""

    def __init__(self, token: Callable[[], str] | None, trust_config: Path | None, home: Home, scratch: Path) -> None:
        self.layout_key = PrivateKey.generate()
        self.trust_root = scratch / TRUSTED_ROOT
        self._token = token
        self._browser_token: IdentityToken | None = None
        what = str(trust_config or "the Sigstore instance's configuration")
        text = read_text(trust_config) if trust_config else _published_config(home)
        try:
            document = parse_object(text.encode(), what)
            self._config = ClientTrustConfig.from_json(text)
            self._context = SigningContext.from_trust_config(self._config)
            services: Any = member(document, "signingConfig", dict, what)["rekorTlogUrls"]
            self._logs = ", ".join(service["url"] for service in services)
            root = member(document, "trustedRoot", dict, what)
        except Exception as error:  # pydantic's, the library's own, and ValueError
            raise InputError(
                f"{what} is not a usable Sigstore trust configuration: {_cause(error)}",
                hint=f"it must be JSON of type {_CONFIG_TYPE}, with `trustedRoot` and `signingConfig`",
            ) from None
        self.trust_root.write_text(json.dumps(root))
        self._public = trust_config is None and trust_update.repository(home).url == PUBLIC_REPOSITORY

    def sign(self, payloads: Sequence[bytes]) -> list[bytes]:
        log = "the public transparency log" if self._public else "the transparency log"
        progress.note(
            f"Signing keyless sends the provenance and the SBOM to {log} at {self._logs}, which records for good "
            "their digests and the signer's identity: an email address, or a repository and workflow"
        )
        identity = self._identity()
        with _reported("keyless signing failed"), _library_warnings(), self._context.signer(identity) as signer:
            return [signer.sign_dsse(Statement(payload)).to_json().encode() for payload in payloads]

    def _identity(self) -> IdentityToken:
        if self._token:
            return read_token(self._token())
        if not (self._browser_token and self._browser_token.in_validity_period()):
            with _reported("signing in failed"):
                try:
                    self._browser_token = Issuer(self._config.signing_config.get_oidc_url()).identity_token()
                except EOFError:
                    raise InputError(
                        "there is no browser to sign in with, and no terminal to take a code from",
                        hint="pass --identity-token, or sign with --key",
                    ) from None
        return self._browser_token


def read_token(token: str) -> IdentityToken:
    try:
        return IdentityToken(token)
    except IdentityError as error:
        raise InputError(
            f"the identity token cannot be used: {error.__cause__ or error}",
            hint="it must be a current OpenID token for the audience `sigstore`",
        ) from None


def _published_config(home: Home) -> str:
    with progress.step("Fetching Sigstore's configuration"):
        root, signing = trust_update.download(home, trust_update.repository(home), TRUSTED_ROOT, _SIGNING_CONFIG)
    parts = {"trustedRoot": parse_object(root, TRUSTED_ROOT), "signingConfig": parse_object(signing, _SIGNING_CONFIG)}
    return json.dumps({"mediaType": _CONFIG_TYPE, **parts})


@contextmanager
def _reported(what: str) -> Iterator[None]:
    try:
        yield
    except EnvbuildError:
        raise
    except Exception as error:  # each of the library's clients has an exception with no base in common
        raise NetworkError(f"{what}: {_cause(error)}", hint="no signature was kept; try again, or use --key") from None


class _Forward(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        progress.warn(record.getMessage())


@contextmanager
def _library_warnings() -> Iterator[None]:
    """The library only logs that a timestamp could not be had."""
    logger, handler = logging.getLogger("sigstore.sign"), _Forward(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def _cause(error: BaseException) -> str:
    text = str(error) or str(error.__cause__ or "") or type(error).__name__
    return " ".join(text.split())[:400]
