#!/bin/sh
# Lists the workspace to the depth $1, without entering any .git. Each entry is a stamp (kind, size, mode, inode, mtime
# and ctime), a NUL, the path and another NUL.
#
# It also stays out of the folders in a node_modules whose ctime is still $2, the image's. Nothing below those has been
# written, because the overlay copies every folder above a file that changes, and a copy has a new ctime.
exec find . -mindepth 1 -maxdepth "$1" -ignore_readdir_race -printf '%y %s %m %i %T@ %C@\0%P\0' \
    \( -name .git -o ! -newerct "@$2" \( -name node_modules -o -path '*/node_modules/*' \) \) -prune
