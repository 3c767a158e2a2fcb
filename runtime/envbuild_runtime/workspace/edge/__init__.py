"""The rules for what crosses the workspace's edge, the boundary between the host's folder and the guest.

Every decision is made in this package, and every path that does not cross gets a reason. Start with `inbound.py`, which
decides what goes into the guest, and then read `outbound.py`, which decides what comes back. They rely on:

- `credentials.py`: which files are credentials, and so are left out.
- `refusals.py`: which changes are never written to the host.
- `held_back.py`: which changes are written only when the user names them.
- `globs.py`: the user's patterns for `--deny-read`, `--allow-read` and `--keep`.
- `host_ignores.py`: the host's ignore rules, for the cases that the walk of the workspace does not cover.
"""
