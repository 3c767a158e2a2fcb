"""Builders of the small images, packages and pickles that tests use as input."""
