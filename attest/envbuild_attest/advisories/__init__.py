"""A local copy of OSV's advisories, and what it says about an inventory."""
