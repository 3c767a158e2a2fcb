# shellcheck shell=dash
# Unpacks the Debian packages of the build tools, using only busybox. Their maintainer scripts never run.
#
# Inputs: `debs` (the packages' files, separated by spaces), `multiarch` (from layout.nix) and `filter` (filter.sh).
# Output: a folder with the tools in `usr`, and the seccomp filter fake-root.bpf.
umask 022
mkdir -p "${out:?}/usr/bin" "$out/usr/sbin" "$out/usr/lib/${multiarch:?}"
# shellcheck disable=SC2016,SC2086
printf '%s\n' ${debs:?} | xargs -n 1 -P "$(nproc)" sh -euo pipefail -c '
    ar -p "$0" data.tar.xz | tar -xJ -o --no-same-permissions -C "$out" ./usr'
rm -r "${out:?}/usr/share" "$out/usr/lib/$multiarch/gconv"
ln -s bash "$out/usr/bin/sh"
sh -eu "${filter:?}" >"$out/fake-root.bpf"
