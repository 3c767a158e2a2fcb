# shellcheck shell=bash disable=SC2154
# Extracts the image's own Python from the Debian base, for the steps that need Python but not a whole root.
#
# Inputs: `base`, the layer of the Debian base, and `restamp` (restamp.py).
# Output: a folder with that part of /usr, and a script `python` that runs the interpreter from the store.
mkdir "$out"
tar -xf "$base" -C "$out" --no-same-owner --exclude gconv --exclude perl-base --exclude security \
    --wildcards './usr/bin/python3*' './usr/lib/python3*' ./usr/lib64 "./usr/lib/${platform[multiarch]}"
libraries=$out/usr/lib/${platform[multiarch]}
cat >"$out/python" <<END
#!/bin/sh
PYTHONHASHSEED=0 exec $libraries/${platform[loader]} --library-path $libraries $out${guest[systemPython]} -S -B -P -X utf8 "\$@"
END
chmod 755 "$out/python"

# Nix gives every file in the store this time, so the standard library's bytecode must be valid for it.
store_mtime=1
"$out/python" "$restamp" $store_mtime "$out"
