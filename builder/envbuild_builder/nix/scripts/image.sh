# shellcheck shell=bash disable=SC2154
# Joins the layers into an EROFS file system, and computes its verity tree. The UUID and the salt are fixed.
uuid=656e7662-7569-4c64-8000-000000000000
salt=$(printf envbuild | sha256sum | cut -c -64)

mkdir "$out"
cd "$out" || exit
cp "$vmlinux" vmlinux
cp "$initrd" initrd
root_stream | {
    mkfs.erofs --quiet --tar=f -b 4096 -x -1 -T "$SOURCE_DATE_EPOCH" -U $uuid rootfs.erofs
    cat >/dev/null
}
veritysetup format --no-superblock --hash sha256 --data-block-size 4096 --hash-block-size 4096 --salt "$salt" \
    --root-hash-file /tmp/root-hash rootfs.erofs rootfs.verity >/dev/null
printf '{"root":"%s","salt":"%s"}\n' "$(</tmp/root-hash)" "$salt" >verity.json
