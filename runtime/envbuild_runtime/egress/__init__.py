"""The only way out of a sandbox: an HTTP proxy on the host, with an allowlist and secrets."""
