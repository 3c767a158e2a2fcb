"""Locking, building, signing, verifying and moving images."""
