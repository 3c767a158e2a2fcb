"""Have a build backend (PEP 517) write a wheel of the project in the working folder to /run/wheel.

Usage: sdist_backend.py BACKEND [FOLDER…]

BACKEND is `module` or `module:object`, and the folders are searched first for that module. The virtual environment's
Python runs this, so it must work on every version from 3.8.
"""

import sys
from importlib import import_module

# The first entry is this file's own folder, in which the folder `wheel` would pass for a package.
sys.path[:1] = sys.argv[2:]
module, _, attributes = sys.argv[1].partition(":")
backend = import_module(module)
for name in filter(None, attributes.split(".")):
    backend = getattr(backend, name)
backend.build_wheel("/run/wheel")
