"""Strict readers for JSON, TOML, sizes, durations and host patterns."""
