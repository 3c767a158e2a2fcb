"""The files that go into every image: `initrd/` starts the guest, and `root/` is its agent."""
