"""Where models are downloaded from."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from envbuild_builder.fetch.transfer import UnavailableError
from envbuild_core.errors import NetworkError
from envbuild_core.net.endpoints import Endpoint


def hub_endpoint() -> Endpoint:
    """Return the address of the Hugging Face Hub, or `HF_ENDPOINT`, with the user's token if there is one."""
    from huggingface_hub import get_token

    hub = Endpoint.parse(os.environ.get("HF_ENDPOINT") or "https://huggingface.co")
    token = get_token()
    return replace(hub, authorization=f"Bearer {token}") if token else hub


@contextmanager
def explaining_refusal(repository: str) -> Iterator[None]:
    """Turn the hub's refusal to serve a file of `repository` into an error that says how to get access."""
    try:
        yield
    except UnavailableError as error:
        if not any(failure.status in (401, 403) for failure in error.failures):
            raise
        access = f"accept its terms or ask for access on the hub's page for {repository}"
        if hub_endpoint().authorization:
            cause, hint = "your token does not open it", f"{access}, and check that HF_TOKEN may read gated models"
        else:
            cause, hint = "no token is set", f"{access}, and then set HF_TOKEN or run `hf auth login`"
        raise NetworkError(f"{repository} is gated or private, and {cause}\n{error.message}", hint=hint) from None
