"""`[python] project = true`: the project's own packages, which each sandbox installs from its workspace.

The image holds none of their source. It holds what installing them needs: a build environment for each, and the
project's manager. Those are virtual environments of their own, so they cannot clash with the project's.

`packages.py` lists the local packages, and `backends.py` reads how one is built. `managers.py` describes Poetry, PDM,
Pipenv and uv. `environments.py` pins the build environments and the manager. In the guest, the program in the Nix
library's `scripts/project/` does the installing.
"""
