"""Running Nix's programs on a store. `client.py` runs them, and `errors.py` explains their failures."""
