#!/bin/sh
# Prints how many commits were made since the workspace came in, on a line, and then a bundle of them.
set -e
command -v git >/dev/null || exec echo 0
start=.git/envbuild-start
[ -f "$start" ] || start=/dev/null
set -- --ignore-missing --branches --tags HEAD --stdin
count=$(git rev-list --count "$@" <"$start")
echo "$count"
[ "$count" = 0 ] || exec git bundle create --quiet - "$@" <"$start"
