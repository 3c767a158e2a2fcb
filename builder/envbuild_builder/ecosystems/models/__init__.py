"""`[[models]]`: machine-learning models, from Hugging Face or from local files.

A repository is pinned to a commit, with a SHA-256 for every file. A local model needs no pin, and becomes one of the
spec's files. Start with `ecosystem.py`. `hub.py` does the pinning, and `entries.py` has what the lock records.
"""
