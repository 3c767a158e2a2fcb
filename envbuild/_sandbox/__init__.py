"""The classes through which a program uses a sandbox. Start with `sandbox.py`."""
