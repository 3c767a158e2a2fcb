# shellcheck shell=dash
# Starts a step in a root that holds the locked tools, the step's inputs and an empty folder.
tools=$1
libraries=$tools/usr/lib/x86_64-linux-gnu
mkdir work tmp
chmod g-s work tmp

# shellcheck disable=SC2016
exec "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" "$tools/usr/bin/bwrap" \
    --unshare-user --uid 0 --gid 0 --cap-add ALL --unshare-net --unshare-uts --hostname sandbox --die-with-parent \
    --ro-bind "$tools/usr" /usr --symlink usr/bin /bin --symlink usr/lib /lib --symlink usr/lib64 /lib64 \
    --bind "$NIX_STORE" "$NIX_STORE" --bind "$PWD" /build --bind "$PWD/tmp" /tmp --bind /proc /proc --dev /dev \
    --chdir /build/work --clearenv --setenv PATH /usr/bin:/usr/sbin --setenv NIX_BUILD_CORES "$NIX_BUILD_CORES" \
    /usr/bin/bash -euo pipefail -c 'source /build/.attrs.sh; source "$prelude"; source "$script"' </dev/null
