#!/bin/sh
# Lists the workspace, but for what is inside a .git: for each entry its kind, size and stamp, then its path.
exec find . -mindepth 1 -maxdepth "$1" -ignore_readdir_race -printf '%y %s %m %i %T@ %C@\0%P\0' -name .git -prune
