"""The image format, and the local store of images.

An image is a folder with five layers (the root file system, its dm-verity tree, the kernel, the initrd and the lock), a
config and an OCI manifest. Start with `manifest.py`, which defines the two documents.

- `folder.py` opens, checks, describes and copies an image's folder. It hashes the layers with `chunks.py`.
- `attestations.py` reads and writes the signers' files that lie beside an image.
- `store.py` keeps images by digest and by name. It uses `bindings.py` to remember what each name stands for.

Nothing here verifies a signature or decides whether an image may boot. `envbuild_attest` does both.
"""
