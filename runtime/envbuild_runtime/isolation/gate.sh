# shellcheck shell=sh
# The first program inside a jail. It writes a line to envbuild, waits for an answer, and then runs its arguments.
#
# bubblewrap's --die-with-parent misses a parent that died before the option took effect. It is in effect by the time
# that this runs, so an answer proves that envbuild was still alive then, and that the jail will end with it.
echo >&0 && read -r _ && exec "$@" </dev/null
