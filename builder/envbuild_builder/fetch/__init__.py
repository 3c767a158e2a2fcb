"""Downloading the lock's artifacts into the cache. Start with `fetcher.py`."""
