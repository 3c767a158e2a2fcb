"""`@huggingface`: the Hugging Face Hub, or the server in `HF_ENDPOINT`."""

import os
from dataclasses import replace
from urllib.parse import urlsplit

from huggingface_hub import constants, get_token

from envbuild_core.errors import InputError
from envbuild_core.home import Home
from envbuild_runtime.egress.clients.setup import ClientSetup, PackageServer, remote_endpoint, subdomains_of

_PUBLIC_HOST = "huggingface.co"
_PASSED_ON = ("HF_HUB_DOWNLOAD_TIMEOUT", "HF_HUB_ETAG_TIMEOUT")
_REPOSITORY = r"[\w.-]+/[\w.-]+"
# A repository's files, its description and its listings. The requests that give out further tokens are not among these.
_READS = (
    rf"(?:datasets/)?(?!api/){_REPOSITORY}/resolve/.+"
    rf"|api/resolve-cache/(?:models|datasets)/{_REPOSITORY}/.+"
    rf"|api/(?:models|datasets)/{_REPOSITORY}(?:/refs|/revision/(?:refs/\w+/)?[^/]+|/tree/.+)?"
)


def configure(_home: Home) -> ClientSetup:
    """Return the setup for `huggingface_hub` and the libraries that download through it."""
    endpoint = remote_endpoint(os.environ.get("HF_ENDPOINT") or f"https://{_PUBLIC_HOST}", "HF_ENDPOINT")
    if endpoint is None:
        raise InputError("HF_ENDPOINT must start with https:// or http://", hint="correct it, or unset it")
    if not constants.HF_HUB_DISABLE_IMPLICIT_TOKEN and (token := get_token()):
        endpoint = replace(endpoint, authorization=f"Bearer {token}")
    setup = ClientSetup([PackageServer.below(endpoint, _READS, dot_files=True)])
    setup.env = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    # The Xet protocol would have the Hub give the guest a token of its own, so files come over plain HTTPS instead.
    setup.env |= {"HF_ENDPOINT": endpoint.url, "HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    if urlsplit(endpoint.url).hostname == _PUBLIC_HOST:
        # The Hub redirects large files to names below its short domain. Older clients do not list that domain.
        known = getattr(constants, "HF_URL_HOSTS", ())
        setup.domains = [subdomains_of(host) for host in sorted(known) if not host.endswith(_PUBLIC_HOST)]
        if not setup.domains:
            setup.notes.append("for large files, upgrade huggingface_hub or allow the host that the Hub redirects to")
    return setup
