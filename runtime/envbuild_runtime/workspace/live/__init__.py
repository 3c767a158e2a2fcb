"""Tracks the changes in a running guest's workspace, and saves them as they happen.

Start with `tracker.py`. Its `ChangeTracker` is the host's picture of the guest's workspace, which has four parts:

- `tree_monitor.py` knows which paths exist. It updates the tree in `listing.py` from inotify events, and
  `classification.py` sorts those paths into the ones that come back and the ones that do not.
- `file_cache.py` fetches the content of the files that have changed.
- `commits.py` fetches the guest's commits as a git bundle.
- `moves.py` finds where the content of a deleted file went.

`background_saver.py` has the threads that update the picture and ask for saves. `save_manager.py` decides whether a new
save is needed, and `save_writer.py` writes it so that a crash at any moment leaves a whole one. `resident_script.py`
runs the two scripts that stay running in the guest.

All of this needs the guest's agent only to start commands, so it works with every released image.
"""
