"""`[nix]`: packages from Nix flakes, which go into the image with their closures.

These packages are not downloads. The lock pins each flake by revision and hash, and Nix builds or substitutes the
package before the image is built. Start with `ecosystem.py`. `references.py` parses what the spec names, `packages.py`
evaluates and realises it, and `entries.py` has what the lock records.
"""
