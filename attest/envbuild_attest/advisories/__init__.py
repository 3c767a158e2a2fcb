"""Keeps a local database of OSV's security advisories, and finds the ones that affect an inventory.

OSV (Open Source Vulnerabilities) publishes a dump for each ecosystem: a zip file of advisories, one JSON record each.

- Filling the database. `update.py` downloads dumps, and is the only module here that uses the network. `importer.py`
stores them, after `osv.py` has parsed each record and `ranges.py` has worked out which versions it affects. - Reading
it. `assessment.py` matches an inventory against it. That runs at every boot, and is the place to start reading.

Both sides use `storage.py` for the SQLite file, whose tables are in `schema.sql`, and `versions.py` to order versions.
"""
