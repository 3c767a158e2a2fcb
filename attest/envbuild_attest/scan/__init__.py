"""The scanner, which turns a tree of files into an `Inventory` of its packages, its models and its other files.

Signing writes an image's inventory out as its SBOM, and admission derives the inventory again to check that SBOM. A
scan therefore depends only on the tree's own bytes, treats them as untrusted, and runs nothing that it finds.

Read `inventory.py` for the result and then `catalogue.py` for the steps. A scan goes like this:

1. A `FileTree` (`tree.py`) supplies the files, from an image's root (`erofs.py`), a folder (`folder.py`) or a guest.
   For an image, `image.py` is the entry point, and it first verifies the layers with `integrity.py`.
2. `index.py` lists the tree once, so that paths can be looked up.
3. `cataloguers/` read each ecosystem's package records, and `ownership.py` decides which package owns each file.
4. `contents.py` hashes every file, and has `models/` examine it for a model or a pickle.
5. `embedded/` finds the packages inside programs, jars and wheels' own SBOMs.

`difference.py` compares two inventories, and `overlaps.py` describes the files that packages disagree about.

Two rules apply to any change here. One that alters what an SBOM says needs a new row in `revision.py`. And code that
decides a scan's result must stay in this package, because `inventory.cache_key` hashes its source files.
"""
