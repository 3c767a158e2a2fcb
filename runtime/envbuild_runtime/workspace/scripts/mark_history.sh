#!/bin/sh
# Records the commits that each repository in the arguments came in with, so that list_commits.sh can exclude them.
command -v git >/dev/null || exit 0
for repository; do
    git -C "./$repository" rev-parse --revs-only --not --all HEAD >"./$repository/.git/envbuild-start" 2>/dev/null || :
done
