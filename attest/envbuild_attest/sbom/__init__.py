"""Writes an inventory as a CycloneDX SBOM, and checks a signed SBOM against an inventory.

A signature proves who made an SBOM, but not that the SBOM is true. So admission scans the image itself and compares.

Start at `claims.py`, which defines what an SBOM says about an inventory, as plain values called claims. `write.py`
turns claims into CycloneDX, and `read.py` turns untrusted CycloneDX back into claims. `compare.py` checks the claims of
a signed SBOM against those of a fresh scan, and `older.py` says what an older scanner's SBOM may get wrong. Only
`write.py` imports the CycloneDX library, which is slow to load.
"""
