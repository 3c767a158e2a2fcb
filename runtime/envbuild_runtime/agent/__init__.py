"""The host's side of the guest protocol. Start with `channel.py`."""
