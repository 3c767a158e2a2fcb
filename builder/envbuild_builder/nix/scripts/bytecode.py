"""Compile Python files to bytecode that is valid for the paths and times that they will have in the image.

Usage: bytecode.py ROOT FILE…

ROOT is the folder that becomes the image's `/`. A file that does not compile is skipped, as it is by pip.
This must work on every version of Python from 3.8.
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
    py_compile.compile(path, dfile=path[len(root) :], invalidation_mode=mode, quiet=2)
