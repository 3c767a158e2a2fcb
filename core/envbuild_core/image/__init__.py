"""The image format and the local store of images. Start with `manifest.py`."""
