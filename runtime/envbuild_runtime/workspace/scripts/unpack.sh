#!/bin/sh
# Unpacks the tar stream on stdin, and notes where the history ends so that later commits can be told from it.
set -e
tar --extract --file=- --same-permissions --blocking-factor=512 --read-full-records --warning=no-timestamp
if [ ! -e "$HOME/.gitconfig" ]; then
    printf '[user]\n\tname = Sandbox\n\temail = sandbox@envbuild.invalid\n' >"$HOME/.gitconfig"
fi
if [ -d .git ] && command -v git >/dev/null; then
    git rev-parse --revs-only --not --all HEAD >.git/envbuild-start 2>/dev/null || :
fi
