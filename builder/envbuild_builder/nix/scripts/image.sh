# shellcheck shell=bash disable=SC2154
# The last step: joins the layers into an EROFS file system, and computes its dm-verity hash tree.
#
# Inputs: `vmlinux`, `initrd`, and those of root_stream in prelude.sh.
# Output: a folder with vmlinux, initrd, rootfs.erofs, rootfs.verity, and verity.json, which holds the root hash.
# If the step has the input `packageVariables` (see setup.sh), the folder also has a copy of it, called `variables`.

# The tools would choose these two at random, and the image must be reproducible.
uuid=656e7662-7569-4c64-8000-000000000000
salt=$(printf envbuild | sha256sum | cut -c -64)

mkdir "$out"
cd "$out" || exit
cp "$vmlinux" vmlinux
cp "$initrd" initrd
if [[ -v packageVariables ]]; then
    cp "$packageVariables" variables
fi
root_stream | {
    mkfs.erofs --quiet --tar=f -b 4096 -x -1 -T "$SOURCE_DATE_EPOCH" -U $uuid rootfs.erofs
    cat >/dev/null # read the padding after the archive's end, so that the writer does not get SIGPIPE
}
veritysetup format --no-superblock --hash sha256 --data-block-size 4096 --hash-block-size 4096 --salt "$salt" \
    --root-hash-file /tmp/root-hash rootfs.erofs rootfs.verity >/dev/null
printf '{"root":"%s","salt":"%s"}\n' "$(</tmp/root-hash)" "$salt" >verity.json
