"""How an image is known to VEX statements. Every start needs this, and only a policy with VEX files needs the rest."""

from typing import NamedTuple


class ImageIdentity(NamedTuple):
    """The image that is being judged. A part that is not known is None, and matches no statement."""

    name: str | None = None
    """Its signed name."""
    digest: str | None = None
