#!/bin/sh
# Notes where the history of each repository in the arguments ends, so that later commits can be told from it.
command -v git >/dev/null || exit 0
for repository; do
    git -C "./$repository" rev-parse --revs-only --not --all HEAD >"./$repository/.git/envbuild-start" 2>/dev/null || :
done
