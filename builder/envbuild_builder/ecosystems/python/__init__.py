"""`[python]`: a virtual environment with wheels, some of which are built from source distributions.

Start with `ecosystem.py`, and `options.py` for the spec's keys. `interpreter.py` decides whether the venv is made from
Debian's Python or from conda's. Locking has three steps:

1. Reading. `readers/` has a reader for each kind of file, which gives the common form in `wanted.py`. The indexes that
   those files name are kept as data, in `project_indexes.py`.
2. Solving. `solver.py` has uv choose among the files that `catalogue.py` offers, ranked by `wheel_tags.py`.
   `index_search.py` decides which index a package comes from, `simple_index.py` parses that index's pages, and
   `archives.py` reads a package's metadata without running it.
3. Pinning. `pinning.py` turns the solution into the section in `entries.py`.

`local/` adds what `project = true` needs. `starter/` proposes the table for `envbuild init`.
"""
