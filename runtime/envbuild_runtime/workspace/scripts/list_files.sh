#!/bin/sh
# Lists the workspace to the depth $1, without entering any .git. Each entry is a stamp (kind, size, mode, inode, mtime
# and ctime), a NUL, the path and another NUL.
exec find . -mindepth 1 -maxdepth "$1" -ignore_readdir_race -printf '%y %s %m %i %T@ %C@\0%P\0' -name .git -prune
