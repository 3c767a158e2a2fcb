"""Isolation in a QEMU microVM, under KVM or under emulation.

Start with `microvm.py`, which decides between restoring a snapshot and booting. `instance.py` is one QEMU process,
`command_line.py` builds its arguments, and `monitor.py` controls it while it runs. `accelerator.py` chooses between KVM
and emulation, and `snapshot_key.py` says when a stored snapshot may be used.
"""
