"""Building an image from a spec and its lock, with Nix.

Start with `image.py`. `sources.py` takes one digest of everything that decides an image, and `records.py` remembers
which image each such digest gave, so that an unchanged spec never starts Nix. Otherwise `planning.py` has the steps of
a build. `check.py` is `build --check`, and `export.py` is `export --sources`.
"""
