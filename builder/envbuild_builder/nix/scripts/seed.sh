# shellcheck shell=dash
# Takes busybox out of its package. The shell that runs this must be a busybox with ar and tar.
ar -p "${deb:?}" data.tar.xz | tar -xJ ./usr/bin/busybox
mkdir "${out:?}"
cp usr/bin/busybox "$out/busybox"
