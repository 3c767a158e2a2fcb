# shellcheck shell=bash disable=SC2154
# The kernel as an ELF file, which QEMU starts without decompressing it, and its modules in one folder.
deb_member "$deb" data.tar | tar -x --no-same-owner --wildcards './boot/vmlinuz-*' '*.ko.xz'
mkdir -p "$out/modules"
find . -name '*.ko.xz' -exec mv -t "$out/modules" {} +

image=(boot/vmlinuz-*)
field() { od -An -j "$1" -t "u$2" -N "$2" "${image[0]}"; } # of the x86 boot protocol's header
setup_sectors=$(field 0x1f1 1) payload_offset=$(field 0x248 4) payload_length=$(field 0x24c 4)
size_trailer=4
dd if="${image[0]}" bs=1M iflag=skip_bytes,count_bytes status=none \
    skip=$(((setup_sectors + 1) * 512 + payload_offset)) count=$((payload_length - size_trailer)) | zstd -d >"$out/vmlinux"
