# shellcheck shell=bash disable=SC2154
# Extracts the kernel and its modules from Debian's package.
#
# Input: `deb`, the kernel's package.
# Output: a folder with `modules` and `vmlinux`. That is the kernel as an ELF file, which boots with no decompression.
deb_member "$deb" data.tar | tar -x --no-same-owner --wildcards './boot/vmlinuz-*' '*.ko.xz'
mkdir -p "$out/modules"
find . -name '*.ko.xz' -exec mv -t "$out/modules" {} +

# The package has a bzImage, whose header says where the compressed ELF file lies in it (the x86 boot protocol).
image=(boot/vmlinuz-*)
field() { od -An -j "$1" -t "u$2" -N "$2" "${image[0]}"; } # OFFSET SIZE: prints an unsigned integer of the header
setup_sectors=$(field 0x1f1 1) payload_offset=$(field 0x248 4) payload_length=$(field 0x24c 4)
size_trailer=4 # the payload ends with its uncompressed size, which is not part of the zstd stream
dd if="${image[0]}" bs=1M iflag=skip_bytes,count_bytes status=none \
    skip=$(((setup_sectors + 1) * 512 + payload_offset)) count=$((payload_length - size_trailer)) | zstd -d >"$out/vmlinux"
