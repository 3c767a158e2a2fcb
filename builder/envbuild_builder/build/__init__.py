"""Building an image from a spec and its lock, with Nix. Start with `image.py`."""
