"""Reads the host's git repository as data.

A repository's configuration can name commands for git to run, and a workspace is untrusted, so the host never runs git
on it. Start with `repository.py`, which finds a repository and answers questions about it. It uses the parsers in
`config.py` and `index.py`. `objects.py` reads commits and stashes, which few workspaces need.
"""
