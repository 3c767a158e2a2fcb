"""The host's side of the guest protocol, which is the same under every kind of isolation.

Start with `machine.py`, whose `Machine` is a running guest as the rest of the runtime sees it. Below it, `channel.py`
carries calls and streams over one socket and treats all that the guest sends as untrusted, and `process.py` is one
command. `startup.py` prepares a guest that has just booted. `guest/root/wire.py` specifies the protocol.
"""
