#!/bin/sh
# Unpacks the tar stream on stdin. $3 is the path of the default git configuration. The host appends list_files.sh to
# this script, and $1 and $2 are for that.
set -e
tar --extract --file=- --same-permissions --blocking-factor=512 --read-full-records --warning=no-timestamp
# Test runners such as tox clear the variable that names the default git configuration, but they keep HOME.
if [ ! -e "$HOME/.gitconfig" ]; then
    printf '[include]\n\tpath = %s\n' "$3" >"$HOME/.gitconfig"
fi
