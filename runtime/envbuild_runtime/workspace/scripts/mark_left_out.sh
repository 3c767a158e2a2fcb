#!/bin/sh
# Tells the repository in $1 that the tracked files named on stdin are absent on purpose, not deleted.
command -v git >/dev/null || exec cat >/dev/null
exec git -C "./$1" update-index --skip-worktree -z --stdin
