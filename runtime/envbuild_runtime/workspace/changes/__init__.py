"""Saved changes: storing, showing and applying them. Start with `changeset.py`."""
