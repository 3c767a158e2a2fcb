"""Choosing how to sign: a key that was named, else an identity that was asked for or offered, else this host's key."""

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

_LOCAL_KEY = "local"
_FIRST_POLICY = """\
# The signers whose images this host boots. `envbuild sign` wrote this file, and will not change it.

[[signers]]
key = "keys/{name}.pub"  # this host's own key, {id}
"""


@dataclass(frozen=True)
class SigningOptions:
    key: str | os.PathLike[str] | None = None
    keyless: bool = False
    identity_token: str | None = field(default=None, repr=False)
    trust_config: str | os.PathLike[str] | None = None
    ask_password: Callable[[str], str | None] | None = None


@contextmanager
def choose_signatory(options: SigningOptions, home: Home) -> Iterator[Signatory]:
    wants_keyless = options.keyless or options.identity_token is not None or options.trust_config is not None
    if options.key is not None and wants_keyless:
        raise InputError("--key cannot go with --keyless, --identity-token or --trust-config", hint="choose one way")
    key = None if wants_keyless else _named_key(options)
    if key is not None:
        yield KeySignatory(load_private_key(key, options.ask_password))
    elif wants_keyless or ci_identity.offering_system():
        from envbuild_attest.signing.keyless import KeylessSignatory

        with home.scratch() as scratch:
            config = None if options.trust_config is None else Path(options.trust_config)
            yield KeylessSignatory(_token_source(options.identity_token), config, home, scratch)
    else:
        yield KeySignatory(_local_key(home, options.ask_password))


def _named_key(options: SigningOptions) -> str | None:
    """A variable that is set and empty is an error: it is how CI passes a secret that a job may not read."""
    if options.key is not None:
        return os.fspath(options.key)
    return None if KEY_VARIABLE not in os.environ else FROM_ENVIRONMENT + KEY_VARIABLE


def _token_source(given: str | None) -> Callable[[], str] | None:
    from envbuild_attest.signing.keyless import read_token

    if given is not None:

        def token() -> str:
            return (read_text(Path(given)) if os.path.exists(given) else given).strip()

        value = token()
        read_token(value)  # a wrong one is reported before the build
        return token if os.path.isfile(given) else lambda: value
    if system := ci_identity.offering_system():
        return partial(ci_identity.request_token, system)
    if ci_identity.in_ci():
        raise InputError(
            "this CI job has no identity to sign with",
            hint=f"on GitHub grant it `id-token: write`; elsewhere put an OpenID token in {ci_identity.TOKEN_VARIABLE}",
        )
    return None


def _local_key(home: Home, ask: Callable[[str], str | None] | None) -> PrivateKey:
    """This host's key, made on first use, and trusted by a policy that is written only where there is none."""
    private, public = (home.keys / f"{_LOCAL_KEY}.{suffix}" for suffix in ("key", "pub"))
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
            write_atomic(home.policy, _FIRST_POLICY.format(name=_LOCAL_KEY, id=key.public.id).encode())
            progress.note(f"Wrote a policy that trusts this host's key, {home.policy}")
    return key
