"""The identity that a CI system offers. Only the one that the environment names is asked, never a cloud."""

import os
import shutil

from envbuild_core.errors import NetworkError

TOKEN_VARIABLE = "SIGSTORE_ID_TOKEN"

_AUDIENCE = "sigstore"
_CI_VARIABLES = ("CI", "GITHUB_ACTIONS", "GITLAB_CI", "BUILDKITE", "CIRCLECI")


def in_ci() -> bool:
    return any(os.environ.get(name, "").lower() not in ("", "0", "false") for name in _CI_VARIABLES)


def offering_system() -> str | None:
    """The name of what would give an identity token here. Nothing is contacted to find out."""
    get = os.environ.get
    if get(TOKEN_VARIABLE):
        return TOKEN_VARIABLE
    if get("GITHUB_ACTIONS") and get("ACTIONS_ID_TOKEN_REQUEST_URL") and get("ACTIONS_ID_TOKEN_REQUEST_TOKEN"):
        return "GitHub Actions"
    if get("BUILDKITE") and shutil.which("buildkite-agent"):
        return "Buildkite"
    return "CircleCI" if get("CIRCLECI") and shutil.which("circleci") else None


def request_token(system: str) -> str:
    if system == TOKEN_VARIABLE:
        return os.environ[TOKEN_VARIABLE].strip()

    from id import IdentityError
    from id._internal.oidc import ambient
    from urllib3.exceptions import HTTPError

    detectors = {
        "GitHub Actions": ambient.detect_github,
        "Buildkite": ambient.detect_buildkite,
        "CircleCI": ambient.detect_circleci,
    }
    try:
        return detectors[system](_AUDIENCE) or ""
    except (IdentityError, HTTPError) as error:
        raise NetworkError(f"{system} gave no identity token: {error}", hint="try again, or sign with --key") from None
