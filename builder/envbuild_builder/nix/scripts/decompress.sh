# shellcheck shell=bash disable=SC2154
# Rewrites Debian packages without compression, using every core. dpkg itself would decompress them one at a time.
#
# Input: `debs`, the file of each package by its name.
# Output: a folder with NAME.deb for each package.

# decompress NAME DEB: writes $out/NAME.deb. A .deb is an ar archive, and the printf calls write its headers.
decompress() {
    local member size
    {
        printf '!<arch>\n%-16s%-12s%-6s%-6s%-8s%-10s`\n2.0\n' debian-binary 0 0 0 644 4
        for member in control.tar data.tar; do
            deb_member "$2" $member >"$1.$member"
            size=$(stat -c %s "$1.$member")
            printf '%-16s%-12s%-6s%-6s%-8s%-10s`\n' $member 0 0 0 644 "$size"
            cat "$1.$member"
        done
    } >"$out/$1.deb"
    rm "$1".{control,data}.tar
}

mkdir "$out"
export out
export -f decompress deb_member
for name in "${!debs[@]}"; do
    [[ $name =~ ^[a-z0-9][a-z0-9+.-]+$ ]] || fail "the lock has a Debian package with the invalid name ${name@Q}"
    printf '%s\0' "$name" "${debs[$name]}"
done | xargs -0 -n 2 -P "$cores" bash -euo pipefail -c 'decompress "$@"' bash
