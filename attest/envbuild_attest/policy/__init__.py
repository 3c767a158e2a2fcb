"""The host's policy. Start with `model.py`."""
