"""Verifying Sigstore bundles and in-toto layouts, offline. Start with `verify.py`."""
