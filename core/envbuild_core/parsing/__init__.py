"""Strict readers for JSON, TOML, sizes, durations and host patterns.

The modules are independent of one another. Start with `tables.py`, which reads the TOML files that people write and
raises `InputError`, or with `documents.py`, which reads untrusted JSON and raises `MalformedError`. `hosts.py` and
`units.py` parse single values that appear in those files and on the command line.
"""
