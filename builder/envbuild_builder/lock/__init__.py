"""The lock as a whole file, with a section for each ecosystem.

`file.py` reads and writes a lock, and decides whether it still fits its spec; start there. `update.py` makes a new lock
from a spec and the old one, and `fix.py` upgrades in it what a policy refuses.
The types of the sections belong to `envbuild_builder.ecosystems`.
"""

from envbuild_builder.lock.file import read_lock as read_lock
