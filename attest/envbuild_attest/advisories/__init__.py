"""Keeps a local database of OSV's security advisories, and finds the ones that affect an inventory.

OSV (Open Source Vulnerabilities) publishes a dump for each ecosystem: a zip file of advisories, one JSON record each.

- Filling the database. `update.py` fetches dumps, or only the records that `changes.py` finds to be new, through
  `mirror.py`. Nothing else uses the network. `importer.py` stores the records, after `osv.py` has parsed each and
  `ranges.py` has worked out which versions it affects.
- Reading it. `assessment.py` matches an inventory against it. That runs at every boot, and is the place to start
  reading. `subjects.py` chooses the packages to look up, and `flaws.py` merges the records that are about one flaw.

Both sides use `storage.py` for the SQLite file, whose tables are in `schema.sql` and `additions.sql`. They order
versions with `versions.py` and `maven.py`.
"""
