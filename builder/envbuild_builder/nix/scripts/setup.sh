# shellcheck shell=bash disable=SC2034,SC2154
# Runs the spec's `setup` commands in the finished root, offline, and gives the whole root as one layer.
root_stream | unpack root
: >given
enter_options=(
    --ro-bind "$chown" /run/envbuild/chown.sh --bind "$PWD/given" /run/envbuild/given
    --ro-bind "$restamp" /run/envbuild/restamp.py --setenv BASH_ENV /run/envbuild/chown.sh
)
assignments=()
for name in "${!variables[@]}"; do
    assignments+=("$name=${variables[$name]}")
done

for command in "${commands[@]}"; do
    enter root /usr/bin/env -- "${assignments[@]}" /bin/bash -e -o pipefail -c -- "$command" ||
        fail "the setup command ${command@Q} ended with status $?"
done

enter root /usr/bin/python3 -I -S -B /run/envbuild/restamp.py "$SOURCE_DATE_EPOCH" /home /opt /srv /usr /var
tidy root
rm -rf root/usr/lib/envbuild root/root/.{cache,npm}
mapfile -d '' -O ${#sandbox_folders[@]} sandbox_folders <given
pack root >"$out"
