#!/bin/sh
# Runs in the guest, before any other command. Writes the defaults that defaults.py describes into the folder $1.
# $2 is the program that the `python` command runs.
set -e
mkdir -p "$1/bin"
ln -s "$2" "$1/bin/python"
printf '[user]\n\tname = Sandbox\n\temail = sandbox@envbuild.invalid\n[include]\n\tpath = /etc/gitconfig\n' >"$1/gitconfig"
