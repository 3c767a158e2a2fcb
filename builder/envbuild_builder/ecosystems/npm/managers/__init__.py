"""The projects of pnpm, Yarn and Bun.

envbuild does not imitate these managers. It locks the tarballs in a project's lock file, and the manager itself, and
the build has that manager install them. So this package reads only what decides the downloads.

`model.py` says what a reader provides, and `table.py` picks one: `pnpm.py`, `yarn_classic.py`, `yarn_berry.py` or
`bun.py`. `files.py` collects the files that the manager gets in the build, with the members from `workspaces.py` and
the parsers in `documents.py`. `selection.py` chooses the packages for the guest. `tool.py` pins the manager, in the
version that `wanted.py` reads.
"""
