"""Running an admitted image: the microVM, its guest agent, the workspace and egress."""

from pathlib import Path

GUEST = Path(__file__).with_name("guest")
"""The guest's agent and boot script, which the builder puts into every image."""
