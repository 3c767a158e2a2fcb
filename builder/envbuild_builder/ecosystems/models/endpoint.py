"""Where models are downloaded from."""

import os
from dataclasses import replace

from envbuild_core.net.endpoints import Endpoint


def hub_endpoint() -> Endpoint:
    """Return the address of the Hugging Face Hub, or `HF_ENDPOINT`, with the user's token if there is one."""
    from huggingface_hub import get_token

    hub = Endpoint.parse(os.environ.get("HF_ENDPOINT") or "https://huggingface.co")
    token = get_token()
    return replace(hub, authorization=f"Bearer {token}") if token else hub
