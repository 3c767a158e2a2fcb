"""The spec as a whole file, with the keys of every ecosystem in it.

`loading.py` finds and reads a spec; start there. `starter.py` writes a first spec for `envbuild init`, and `schema.py`
prints the JSON Schema that editors use.
"""
