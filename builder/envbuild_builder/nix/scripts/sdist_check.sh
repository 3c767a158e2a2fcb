# shellcheck shell=bash disable=SC2154
# Passes on a built wheel once the lock is seen to hold all that it requires.
PYTHONPATH=$pip python "$check" "$built"/*.whl "${pins[@]}"
ln -s "$built" "$out"
