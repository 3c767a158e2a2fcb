"""The audit log. Start with `log.py`."""
