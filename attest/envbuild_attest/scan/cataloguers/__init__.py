"""The cataloguers, which find the packages in a tree of files by reading each ecosystem's own records.

`table.py` lists them, a module for each of the builder's ecosystems, and `records.py` says what a cataloguer provides;
start there. `system.py` finds the operating system and what envbuild adds to it. `meta.py` reads the records that the
build leaves in an image, and `licenses.py` normalises the names of licences.

All that they read is untrusted. A change to what they report needs a new row in `scan/revision.py`.
"""
