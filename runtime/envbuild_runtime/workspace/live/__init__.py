"""Following a running guest's workspace, and saving its changes as they happen.

Start with `mirror.py`, the host's picture of the guest's files. `saver.py` keeps that picture up to date in the
background, and `series.py` stores it so that a crash at any moment leaves a whole save. Nothing here needs more of the
guest's agent than starting a command, so it works with every released image.
"""
