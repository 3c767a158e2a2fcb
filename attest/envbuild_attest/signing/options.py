"""Choosing how to sign, from the user's options and the environment.

A key that the user names comes first. Next is a Sigstore identity, if the user asks for one or the CI system offers
one. The last resort is this host's own key, which is made on first use.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from envbuild_attest.signing import ci_identity
from envbuild_attest.signing.attest import KeySignatory, Signatory
from envbuild_attest.signing.private_keys import FROM_ENVIRONMENT, PrivateKey, load_private_key, write_key_pair
from envbuild_core import progress
from envbuild_core.errors import InputError
from envbuild_core.files import locked, write_atomic
from envbuild_core.home import Home
from envbuild_core.text import read_text

KEY_VARIABLE = "ENVBUILD_KEY"

_HOST_KEY_NAME = "local"
_FIRST_POLICY = """\
# The signers whose images this host boots. `envbuild sign` wrote this file, and will not change it.

[[signers]]
key = "keys/{name}.pub"  # this host's own key, {id}
"""


@dataclass(frozen=True)
class SigningOptions:
    """How the user asked to sign. `key` cannot be combined with any of the three options for keyless signing."""

    key: str | os.PathLike[str] | None = None
    """A private key's file, or `env://NAME` for a key in an environment variable."""
    keyless: bool = False
    identity_token: str | None = field(default=None, repr=False)
    """An OpenID token, or the path of a file that holds one. It implies `keyless`."""
    trust_config: str | os.PathLike[str] | None = None
    """The trust configuration file of a private Sigstore. It implies `keyless`."""
    ask_password: Callable[[str], str | None] | None = None
    """Called with a prompt when a key is encrypted and no variable holds its password."""


@contextmanager
def choose_signatory(options: SigningOptions, home: Home) -> Iterator[Signatory]:
    """Yield the signatory that `options` and the environment select. It can be used only within the `with` block.

    Falling back to the host's own key may create that key, and a first policy that trusts it.
    """
    wants_keyless = options.keyless or options.identity_token is not None or options.trust_config is not None
    if options.key is not None and wants_keyless:
        raise InputError("--key cannot go with --keyless, --identity-token or --trust-config", hint="choose one way")
    key = None if wants_keyless else _named_key(options)
    if key is not None:
        yield KeySignatory(load_private_key(key, options.ask_password))
    elif wants_keyless or ci_identity.token_provider():
        from envbuild_attest.signing.keyless import KeylessSignatory

        with home.scratch() as scratch:
            config = None if options.trust_config is None else Path(options.trust_config)
            yield KeylessSignatory(_token_source(options.identity_token), config, home, scratch)
    else:
        yield KeySignatory(_host_key(home, options.ask_password))


def _named_key(options: SigningOptions) -> str | None:
    """Return the file or `env://NAME` of the key that the user named, if there is one.

    A variable that is set but empty still counts, so that loading the key fails. CI systems pass an empty value for a
    secret that the job may not read, and such a job must not quietly sign in some other way.
    """
    if options.key is not None:
        return os.fspath(options.key)
    if KEY_VARIABLE in os.environ:
        return FROM_ENVIRONMENT + KEY_VARIABLE
    return None


def _token_source(given: str | None) -> Callable[[], str] | None:
    """Return a function that gets the identity token, or None if the user must sign in with a browser."""
    from envbuild_attest.signing.keyless import read_token

    if given is not None:

        def current_token() -> str:
            if os.path.exists(given):
                return read_text(Path(given)).strip()
            return given.strip()

        first_token = current_token()
        read_token(first_token)  # Report an unusable token now, and not after the build.
        # A regular file is read again when signing, in case the token was renewed. A pipe can be read only once.
        if os.path.isfile(given):
            return current_token
        return lambda: first_token
    if provider := ci_identity.token_provider():
        return partial(ci_identity.request_token, provider)
    if ci_identity.in_ci():
        raise InputError(
            "this CI job has no identity to sign with",
            hint=f"on GitHub grant it `id-token: write`; elsewhere put an OpenID token in {ci_identity.TOKEN_VARIABLE}",
        )
    return None


def _host_key(home: Home, ask: Callable[[str], str | None] | None) -> PrivateKey:
    """Return this host's own key, and make it on first use.

    If the host has no policy, this writes one that trusts the key. An existing policy is never changed.
    """
    private = home.keys / f"{_HOST_KEY_NAME}.key"
    public = home.keys / f"{_HOST_KEY_NAME}.pub"
    with locked(home.lock_file("keys")):
        if not os.path.lexists(private):
            write_key_pair(PrivateKey.generate(), private, public)
            progress.note(f"Made a signing key for this host, {private}; its public half is {public.name}")
            if ci_identity.in_ci():
                progress.warn(
                    "this CI job offers no identity, so it signs with a new key that nobody else trusts; "
                    f"grant the job an identity token, or put your key in {KEY_VARIABLE}"
                )
        key = load_private_key(str(private), ask)
        if not public.exists():
            write_atomic(public, key.public.pem)
        if not os.path.lexists(home.policy):
            write_atomic(home.policy, _FIRST_POLICY.format(name=_HOST_KEY_NAME, id=key.public.id).encode())
            progress.note(f"Wrote a policy that trusts this host's key, {home.policy}")
    return key
