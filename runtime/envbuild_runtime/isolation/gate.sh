# shellcheck shell=sh
# Runs its arguments once envbuild has answered on stdin. By now bubblewrap has arranged to die with envbuild, so an
# answer proves that envbuild did not die a moment too early for that.
echo >&0 && read -r _ && exec "$@" </dev/null
