"""`[npm]`: Node, npm, and the packages in /node_modules.

Start with `ecosystem.py`. `project.py` reads what the spec and the project ask for, and `solver.py` has npm lay out a
tree for it. `tree.py` picks the part of a tree that the guest needs, and `pinning.py` turns that into the section in
`entries.py`, with tarballs from `registry.py`. `natives.py` adds the guest's native packages to a tree from another
platform, and `engines.py` warns of a Node that does not fit. `names.py` checks names, and `versions.py` ranges.
"""
