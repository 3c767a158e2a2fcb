"""Downloading files into the cache, each checked against its hash.

Start with `fetcher.py`, which runs downloads in parallel. It uses `transfer.py` to try one mirror after another,
`resuming.py` to continue a transfer that broke off, `downloads.py` to store the result and `meter.py` to report
progress. `git_archive.py` turns a commit into a file, and `variables.py` fills in the variables of an address. An
ecosystem's artifacts decide which mirrors to ask.
"""
