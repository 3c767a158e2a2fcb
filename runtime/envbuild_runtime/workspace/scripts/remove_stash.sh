#!/bin/sh
# Removes the host's stash from the repository in $1, before any other command has run. $2 is empty if the stash holds
# no secrets, and otherwise says how their objects are stored: `loose` or `packed`. If git is missing or fails, the
# secrets cannot be separated from the rest of the history. The whole .git is then removed, and this prints `removed`.
cd "./$1" || exit
scrub() {
    git update-ref -d refs/stash || return
    [ -n "$1" ] || return 0
    rm -rf .git/objects/info/commit-graph* .git/objects/pack/multi-pack-index*
    [ "$1" = loose ] || git repack -a -d -q --window=0 || return
    git prune --expire=now
}
if ! scrub "$2" >/dev/null 2>&1 && [ -n "$2" ]; then
    rm -rf .git && echo removed
fi
