# shellcheck shell=bash disable=SC2154
# Extracts the conda environment's Python, without its packages, for the steps that must run that very version.
#
# Inputs:
#   environment  the layer of the conda environment
#   version      Python's major and minor version
#   interpreter  Debian's Python, from interpreter.sh, which has the C library
#   restamp      restamp.py
# Output: a folder like that of interpreter.sh.
mkdir "$out"
tar -xf "$environment" -C "$out" --no-same-owner --exclude site-packages \
    ".${guest[conda]}/bin/python$version" ".${guest[conda]}/lib/python$version"
libraries=$interpreter/usr/lib/${platform[multiarch]}
cat >"$out/python" <<END
#!/bin/sh
PYTHONHASHSEED=0 exec $libraries/${platform[loader]} --library-path $libraries $out${guest[conda]}/bin/python$version -S -B -X utf8 "\$@"
END
chmod 755 "$out/python"

# Nix gives every file in the store this time, so the standard library's bytecode must be valid for it.
store_mtime=1
"$out/python" - $store_mtime "$out" <"$restamp"
