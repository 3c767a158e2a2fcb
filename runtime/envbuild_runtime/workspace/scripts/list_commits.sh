#!/bin/sh
# Describes the commits that were made since the workspace came in. Each part of the output ends with a NUL:
#   1. the new commits, each with its parents
#   2. the refs
#   3. the reflogs of HEAD and of the stash
#   4. one part for each nested repository in the arguments that has new commits of its own
set -e
command -v git >/dev/null || exit 0

# Runs `git rev-list` in the repository $1, leaving out the history that came in.
new_commits() {
    folder=./$1
    start=$folder/.git/envbuild-start
    shift
    [ -f "$start" ] || start=/dev/null
    git -C "$folder" rev-list --ignore-missing --stdin "$@" <"$start"
}

commits=
[ ! -e .git ] || commits=$(new_commits "" --parents --all --reflog)
printf '%s\0' "$commits"
[ -z "$commits" ] || git show-ref --head --dereference || :
printf '\0'
[ -z "$commits" ] || git log --walk-reflogs --no-show-signature --format='%H %gD %gs' --ignore-missing HEAD refs/stash
printf '\0'
for repository; do
    if [ -n "$(new_commits "$repository" --max-count=1 --all --not --remotes 2>/dev/null)" ]; then
        printf '%s\0' "$repository"
    fi
done
