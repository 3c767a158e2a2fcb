"""Evidence about images: scanning, the SBOM, signing, policy and admission. It needs only Python."""
