"""Adapters for agent frameworks. Each uses only the public API."""
