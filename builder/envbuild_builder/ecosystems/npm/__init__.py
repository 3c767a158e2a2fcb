"""`[npm]`: Node, npm, and the packages in /node_modules.

Start with `ecosystem.py`. `project.py` reads what the spec and the project ask for, and `solver.py` has npm lay out a
tree for it. `tree.py` picks the part of a tree that the guest needs, and `pinning.py` turns that into the section in
`entries.py`, with tarballs from `registry.py`. `names.py` checks package names.
"""
