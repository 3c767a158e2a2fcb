"""Images in OCI registries, with their attestations as referrers. A registry is not trusted."""
