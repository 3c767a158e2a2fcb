# shellcheck shell=bash disable=SC2154
# The last step: joins the layers into an EROFS file system, and computes its dm-verity hash tree.
#
# Inputs: `vmlinux`, `initrd`, `placed` (the source of each placement), and those of root_stream in prelude.sh.
# Output: a folder with rootfs.erofs, its SHA-256 in rootfs.sha256, rootfs.verity, and verity.json, which holds the root
# hash. Its vmlinux and initrd are links, so that Nix does not hash those two again whenever the root changes.
# If the step has the input `packageVariables` (see setup.sh), the folder also has a copy of it, called `variables`.

# The tools would choose these two at random, and the image must be reproducible.
uuid=656e7662-7569-4c64-8000-000000000000
salt=$(printf envbuild | sha256sum | cut -c -64)

# mkfs.erofs first copies the content of every file to TMPDIR.
work_in_memory "${layers[@]}" "${placed[@]}"
export TMPDIR=$PWD

mkdir "$out"
cd "$out" || exit
ln -s "$vmlinux" vmlinux
ln -s "$initrd" initrd
if [[ -v packageVariables ]]; then
    cp "$packageVariables" variables
fi
root_stream | {
    mkfs.erofs --quiet --tar=f -b 4096 -x -1 -T "$SOURCE_DATE_EPOCH" -U $uuid rootfs.erofs
    cat >/dev/null # read the padding after the archive's end, so that the writer does not get SIGPIPE
}
sha256sum rootfs.erofs >rootfs.sha256 & # veritysetup uses only one core, so this takes no more time
veritysetup format --no-superblock --hash sha256 --data-block-size 4096 --hash-block-size 4096 --salt "$salt" \
    --root-hash-file /tmp/root-hash rootfs.erofs rootfs.verity >/dev/null
wait $!
printf '{"root":"%s","salt":"%s"}\n' "$(</tmp/root-hash)" "$salt" >verity.json
