"""Presents a running guest's files as a tree that the scanner can read.

Drift is the difference between the packages that an image shipped with and those that its sandbox holds now. Scanning
this tree gives the second half of that comparison. The guest reports its own changes, so a guest that has been
compromised could hide some.

Start with `tree.py`. It runs `send_files.py` in the guest to fetch the files that have changed. `project.py`
sets aside the packages that the sandbox installed from its workspace as it started.
"""
