# shellcheck shell=dash
# Starts a build step: runs prelude.sh and then the step's script, with bash, in an empty working folder.
#
# Usage: launch.sh TOOLS MULTIARCH LOADER HOSTNAME
#
# Debian's programs expect to live in /usr, so bubblewrap makes a root that has the tools there, beside the Nix store.
# bubblewrap is itself one of the tools, so it is started through their dynamic loader. This script runs in busybox's
# shell, which has no arrays, so it takes layout.nix's values as arguments and not from the step's attributes.
tools=$1 multiarch=$2 loader=$3 hostname=$4
libraries=$tools/usr/lib/$multiarch
mkdir work tmp
# New folders would inherit a setgid bit from the build's folder, which has one on some hosts.
chmod g-s work tmp

# shellcheck disable=SC2016
exec "$libraries/$loader" --library-path "$libraries" "$tools/usr/bin/bwrap" \
    --unshare-user --uid 0 --gid 0 --cap-add ALL --unshare-net --unshare-uts --hostname "$hostname" --die-with-parent \
    --ro-bind "$tools/usr" /usr --symlink usr/bin /bin --symlink usr/lib /lib --symlink usr/lib64 /lib64 \
    --bind "$NIX_STORE" "$NIX_STORE" --bind "$PWD" /build --bind "$PWD/tmp" /tmp --bind /proc /proc --dev /dev \
    --chdir /build/work --clearenv --setenv PATH /usr/bin:/usr/sbin --setenv NIX_BUILD_CORES "$NIX_BUILD_CORES" \
    /usr/bin/bash -euo pipefail -c 'source /build/.attrs.sh; source "$prelude"; source "$script"' </dev/null
