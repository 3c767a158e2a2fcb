# shellcheck shell=bash disable=SC2154
# Takes Python out of the base, with a `python` that runs it from the store.
mkdir "$out"
tar -xf "$base" -C "$out" --no-same-owner --exclude gconv --exclude perl-base --exclude security \
    --wildcards './usr/bin/python3*' './usr/lib/python3*' ./usr/lib64 ./usr/lib/x86_64-linux-gnu
libraries=$out/usr/lib/x86_64-linux-gnu
cat >"$out/python" <<END
#!/bin/sh
PYTHONHASHSEED=0 exec $libraries/ld-linux-x86-64.so.2 --library-path $libraries $out/usr/bin/python3 -S -B -P -X utf8 "\$@"
END
chmod 755 "$out/python"
store_mtime=1
"$out/python" "$restamp" $store_mtime "$out"
