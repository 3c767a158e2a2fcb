"""Getting an OpenID identity token from the CI system, for keyless signing.

Only the system that the environment's variables name is asked. The `id` library's own detection is not used, because it
can also ask a cloud's metadata service.
"""

import os
import shutil

from envbuild_core.errors import MalformedError, NetworkError
from envbuild_core.parsing.documents import member, parse_object

TOKEN_VARIABLE = "SIGSTORE_ID_TOKEN"

_GITHUB = "GitHub Actions"
_BUILDKITE = "Buildkite"
_CIRCLECI = "CircleCI"

_AUDIENCE = "sigstore"
_CI_VARIABLES = ("CI", "GITHUB_ACTIONS", "GITLAB_CI", "BUILDKITE", "CIRCLECI")


def in_ci() -> bool:
    """Return whether this process runs in a CI job, whether or not that job can get a token."""
    return any(os.environ.get(name, "").lower() not in ("", "0", "false") for name in _CI_VARIABLES)


def token_provider() -> str | None:
    """Return the name of what can provide a token here, for `request_token`, or None if nothing can.

    The name is a CI system's, or `TOKEN_VARIABLE` when that variable holds a token. Nothing is contacted to find out.
    """
    get = os.environ.get
    if get(TOKEN_VARIABLE):
        return TOKEN_VARIABLE
    if get("GITHUB_ACTIONS") and get("ACTIONS_ID_TOKEN_REQUEST_URL") and get("ACTIONS_ID_TOKEN_REQUEST_TOKEN"):
        return _GITHUB
    if get("BUILDKITE") and shutil.which("buildkite-agent"):
        return _BUILDKITE
    if get("CIRCLECI") and shutil.which("circleci"):
        return _CIRCLECI
    return None


def request_token(provider: str) -> str:
    """Return a token from the provider that `token_provider` named, or raise `NetworkError`."""
    if provider == TOKEN_VARIABLE:
        return os.environ[TOKEN_VARIABLE].strip()

    from id import IdentityError
    from id._internal.oidc import ambient
    from urllib3.exceptions import HTTPError

    detectors = {_GITHUB: _ask_github, _BUILDKITE: ambient.detect_buildkite, _CIRCLECI: ambient.detect_circleci}
    try:
        return detectors[provider](_AUDIENCE) or ""
    except (IdentityError, HTTPError, MalformedError, NetworkError) as error:
        raise NetworkError(
            f"{provider} gave no identity token: {error}", hint="try again, or sign with --key"
        ) from None


def _ask_github(audience: str) -> str:
    """Ask the job's token service for a token. The `id` library would do so without the user's proxy."""
    import urllib3

    from envbuild_attest.signing.transport import HostTransport

    url = os.environ["ACTIONS_ID_TOKEN_REQUEST_URL"]
    url += f"{'&' if '?' in url else '?'}audience={audience}"
    headers = {"Authorization": f"bearer {os.environ['ACTIONS_ID_TOKEN_REQUEST_TOKEN']}"}
    response = HostTransport(urllib3.PoolManager()).request("GET", url, headers=headers)
    if response.status != 200:
        raise NetworkError(f"its token service answered {response.status}")
    return member(parse_object(response.data, "its answer"), "value", str, "its answer")
