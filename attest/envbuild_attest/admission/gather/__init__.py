"""The half of admission that does I/O. It establishes facts about an image and decides nothing.

Start with `steps.py`. `files.py` reads, copies and hashes the image, `bundles.py` verifies its signatures, and
`inventory.py` scans it and compares its SBOMs. `cache.py` remembers the results that depend only on digests.
"""
