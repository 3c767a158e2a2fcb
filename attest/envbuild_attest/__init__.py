"""Everything that establishes what an image holds, who vouches for it, and whether it may boot.

This package needs only Python: no Nix and no QEMU. In the order in which an image meets them, its parts are:

- `scan` reads an image's bytes and lists the packages and model files in them.
- `sbom` writes that inventory as a CycloneDX SBOM, and compares a signed SBOM with an inventory.
- `signing` signs the SBOM and the build's provenance. It may use the network.
- `evidence` reads and verifies what `signing` made, offline.
- `policy` reads the host's policy file, which says whom to trust and what to refuse.
- `advisories` keeps the local database of known vulnerabilities.
- `admission` uses the evidence, the inventory, the advisories and the policy to allow or refuse a boot.
- `report` renders admission's verdict as an HTML page.

Start with `admission` to see how an image is judged, or with `signing` to see how it is signed.
"""
