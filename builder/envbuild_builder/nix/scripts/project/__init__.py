"""The `install-project` command of a guest, which installs the workspace's Python packages, editable.

It runs on Debian's Python with only the standard library, at every start of a sandbox and often under emulation. So it
avoids the modules that are slow to import, and does the little that pip would do here by itself.

Start with `command.py`. `finding.py` looks for each package in the workspace, `hook.py` has its backend build a wheel,
and `wheels.py` installs that.
"""
