"""Keys, Sigstore bundles and trust roots: making signatures, and checking them offline."""
