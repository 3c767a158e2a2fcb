"""`[python]`: a virtual environment with wheels, some of which are built from source distributions.

Start with `ecosystem.py`, and `options.py` for the spec's keys. Locking has three steps:

1. Reading. Each module in `readers/` reads one kind of file into the common form in
   `wanted.py`.
2. Solving. `solver.py` has uv choose among the files that `catalogue.py` finds on the indexes, whose pages
   `simple_index.py` parses. `archives.py` and `declared.py` read a package's metadata without running it.
3. Pinning. `pinning.py` turns the solution into the section in `entries.py`.

`starter.py` proposes the table for `envbuild init`.
"""
