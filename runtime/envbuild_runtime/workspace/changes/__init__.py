"""Saved changes: storing them, showing them and applying them to the host's folder.

Nothing here talks to a guest, so it all works after the sandbox has gone. Start with `changeset.py`, which holds the
public `Changes` class.

- `storage.py` defines a save's files on disk. `saved.py` finds and loads saves, and `garbage.py` removes used ones.
- `applying.py` chooses which changes an `apply` writes, and `writeback.py` writes them.
- `patch.py` renders changes as a git patch, using the comparison in `line_diff.py`.
"""
