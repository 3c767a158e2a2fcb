"""`[npm]`: Node, the packages of a JavaScript project, and its package manager.

Start with `ecosystem.py`. `project.py` reads what the spec and the project ask for, and `pinning.py` turns that into
the section in `entries.py`, with the downloads that `tarballs.py` gets from `registry.py`.

pnpm, Yarn and Bun lay out their own packages, in the build; `managers/` reads their projects. For all other packages
`layout.py` decides the folders. It has npm solve a tree in `solver.py` if there is no lock, `tree.py` picks the part
that the guest needs, and `natives.py` adds the guest's native packages to a tree from another platform.

`engines.py` warns of a Node that does not fit. `names.py` checks names, and `versions.py` ranges.
"""
