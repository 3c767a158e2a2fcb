"""Running Nix's programs on a store.

`client.py` runs them, `version.py` finds out which Nix they belong to, and `errors.py` explains their failures.
"""
