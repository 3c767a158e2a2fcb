"""The ways to run a guest apart from the host. Today there is one, a QEMU microVM.

Start with `protocol.py`, which says what an isolation must do. `choice.py` picks the one to use, and `qemu/` implements
it. The other modules are parts that any isolation can use: `jail.py` confines a program with bubblewrap, `snapshots.py`
stores booted guests, `sealed.py` makes files that cannot change after they are hashed, and `host.py` knows the host.
"""
