"""The builder: it resolves a spec into a lock, and builds a lock into an image with Nix.

Each part imports only from the parts below it:

    doctor.py  gc.py      the builder's share of `envbuild doctor` and `envbuild gc`
    build/                from a spec and its lock to an image in the store
    lock/  specfile/      the two files as wholes: reading, checking and writing them
    ecosystems/           a folder for each kind of package, behind one protocol and one table
    fetch/  nix_store/    downloading files, and running Nix
    spec/                 the `Spec` value, and the means to declare its keys
    paths.py              the names of folders and locks that several parts share

`nix/` holds the Nix library that does the building. Start reading at `lock/update.py` for `envbuild lock`, and at
`build/image.py` for `envbuild build`.
"""
