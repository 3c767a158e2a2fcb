"""From a spec to a lock, and from a lock to an image, with Nix."""
