"""The lock file, and making one from a spec. Start with `file.py`."""

from envbuild_builder.lock.file import read_lock as read_lock
