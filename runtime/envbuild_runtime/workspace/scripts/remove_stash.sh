#!/bin/sh
# Removes the host's stash from the repository in $1, before any other command has run. $2 says how the objects that
# hold its secrets are stored, if there are any: `loose` or `packed`. Without git they cannot be told from the rest of
# the history, so the repository is removed instead, and this prints a line.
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
