"""Isolation in a QEMU microVM."""
