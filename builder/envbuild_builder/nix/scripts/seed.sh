# shellcheck shell=dash
# Makes the seed, the static busybox from which every build starts, by extracting it from the Debian package `deb`.
# No other tool exists yet, so the shell that runs this must be a busybox that has ar and tar built in.
ar -p "${deb:?}" data.tar.xz | tar -xJ ./usr/bin/busybox
mkdir "${out:?}"
cp usr/bin/busybox "$out/busybox"
