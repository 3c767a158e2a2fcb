"""Reproducible, signed microVM images that boot only after they are verified."""
