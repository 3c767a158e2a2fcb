"""The files that the builder puts into every image, and that run inside the guest.

`initrd/` boots a virtual machine: its `init` mounts the verified root and starts the agent, and `modules` lists the
kernel modules that `init` needs. `root/` is the guest agent. Start with `root/wire.py`, which specifies the protocol.

Every byte here is an input to an image, so any edit changes the digest of the images built afterwards. Existing images
keep their copy, so the host must go on working with every agent that was ever released.
"""
