"""Print the contents of a `.conda` package, which is a zip file of two tar archives that are compressed with zstd.

Usage: conda_members.py PACKAGE

The two are printed one after the other, still compressed, because Python's standard library cannot read zstd.
"""

import shutil
import sys
import zipfile

with zipfile.ZipFile(sys.argv[1]) as package:
    for name in sorted(package.namelist()):
        if name.startswith(("info-", "pkg-")) and name.endswith(".tar.zst"):
            with package.open(name) as member:
                shutil.copyfileobj(member, sys.stdout.buffer)
