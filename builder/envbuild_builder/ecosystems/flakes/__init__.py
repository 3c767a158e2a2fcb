"""Nix packages from flakes."""
