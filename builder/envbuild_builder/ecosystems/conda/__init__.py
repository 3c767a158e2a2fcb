"""`[conda]`: programs and libraries from conda-forge, in one environment that is on PATH.

Start with `ecosystem.py`. `wanted.py` reads what the spec and an environment file ask for. `pinning.py` has
`solver_process.py` choose the packages, and turns them into the section in `entries.py`. `mirrors.py` finds the
channel's address, and `starter.py` proposes a table for `envbuild init`. `distributions.py` tells the Python ecosystem
which of its packages are already there.
"""
