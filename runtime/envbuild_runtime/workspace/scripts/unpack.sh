#!/bin/sh
# Unpacks the tar stream on stdin.
set -e
tar --extract --file=- --same-permissions --blocking-factor=512 --read-full-records --warning=no-timestamp
# Test runners such as tox clear the variable that names git's defaults, but they keep HOME.
if [ ! -e "$HOME/.gitconfig" ]; then
    printf '[include]\n\tpath = /run/defaults/gitconfig\n' >"$HOME/.gitconfig"
fi
