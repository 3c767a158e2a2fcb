"""Compile Python files as they will be found in the image. One that does not compile is passed over, as pip does.

Usage: bytecode.py ROOT FILE…
"""

import os
import py_compile
import sys
import warnings

warnings.simplefilter("ignore")
root, epoch = sys.argv[1], int(os.environ["SOURCE_DATE_EPOCH"])
for path in sys.argv[2:]:
    os.utime(path, (epoch, epoch))
    mode = py_compile.PycInvalidationMode.TIMESTAMP
    py_compile.compile(path, dfile=path.removeprefix(root), invalidation_mode=mode, quiet=2)
