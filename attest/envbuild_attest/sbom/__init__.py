"""The CycloneDX document of an inventory: writing it, and checking a signed one."""
