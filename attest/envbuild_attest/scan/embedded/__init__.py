"""Finds the packages that files carry inside them, from what those files say about themselves.

Start at `search.py`, which picks the files and hands each one to its reader:

- `go.py` reads the modules of a Go program, and `rust.py` the crates of a program built with cargo-auditable. Both find
  their data through `executables.py`.
- `jars.py` reads Java archives, and those nested in them. `jar_identity.py` works out what each one is.
- `wheel_sboms.py` reads the SBOMs that a wheel installs.

Each reader yields the `Carried` values of `carried.py`. A file that is damaged or over a limit never fails a scan. What
was read of it is kept, and the inventory says that the rest was not examined.
"""
