"""Copies a host folder into a guest, saves what the guest changes, and writes those changes back on request.

The guest works on a copy and can never touch the host's folder. The host keeps a second copy, the baseline, and
compares the guest's files with it. The differences are saved to disk while the sandbox runs, so they survive a crash.
They reach the host's folder only when the user applies them. The folder's content and everything that the guest sends
are untrusted.

Start with `session.py`, whose `Workspace` is all that a sandbox uses. Each layer imports only from those below it:

    session.py                  `Workspace`: copy in, save, close
    notices.py, live/           telling the user what did not cross; tracking and saving a running guest's changes
    changes/, packer.py         saved changes, to show and to apply; the walk that copies the folder in
    edge/                       the rules for what may go in and what may come back
    git/                        reading the host's repository without running git
    guest_workspace.py          operations on the guest's copy, each of which runs a file in `scripts/` there
    guest_protocol.py           how those scripts are started, and the formats of their answers
    the other modules           building blocks: paths, values, gitignore patterns, file content, tar

There are four terms for a path that does not cross between the host and the guest:

- Left out: it stays on the host, and the guest never sees it. A credential is an example.
- Left behind: it is new in the guest and stays there, usually because git ignores it.
- Refused: it is never written to the host, whatever the user asks. A link that leaves the workspace is an example.
- Held back: it is saved, but written only when the user names it. A git hook is an example.
"""
