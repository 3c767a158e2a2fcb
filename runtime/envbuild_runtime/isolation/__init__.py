"""The ways to run a guest apart from the host."""
