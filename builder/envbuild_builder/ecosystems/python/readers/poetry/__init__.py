"""Reading Poetry's files: `lock.py` for poetry.lock, and `tables.py` for its tables in pyproject.toml.

Both write a dependency in the notation that `notation.py` parses. Poetry's own library, poetry-core, is not used for
that, because importing it puts its bundled copies of other libraries first on the importing program's `sys.path`.
"""
