# shellcheck shell=dash
# Unpacks the tools with nothing but busybox. They are never configured: no script of theirs runs.
umask 022
mkdir -p "${out:?}/usr/bin" "$out/usr/sbin" "$out/usr/lib/x86_64-linux-gnu"
# shellcheck disable=SC2016,SC2086
printf '%s\n' ${debs:?} | xargs -n 1 -P "$(nproc)" sh -euo pipefail -c '
    ar -p "$0" data.tar.xz | tar -xJ -o --no-same-permissions -C "$out" ./usr'
rm -r "${out:?}/usr/share" "$out/usr/lib/x86_64-linux-gnu/gconv"
ln -s bash "$out/usr/bin/sh"
sh -eu "${filter:?}" >"$out/fake-root.bpf"
