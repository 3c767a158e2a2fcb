"""Servers on loopback that stand in for what a test cannot reach."""
