# shellcheck shell=bash disable=SC2154
# Makes the initrd, a cpio archive of the runtime's init script and the programs and kernel modules that it uses.
#
# Inputs:
#   files    the runtime's guest/initrd folder, whose file `modules` names the kernel modules to include
#   modules  the folder of all the kernel's modules, from kernel.sh

# add_module NAME: adds a module after those that it depends on. The files are numbered in the order to load them.
# A module that has no file is built into the kernel, and is skipped.
declare -A added
add_module() {
    local name=${1//-/_} file needed
    [[ -z ${added[$name]:-} ]] || return 0
    # A file's name may have - or _. The [z] makes every name a pattern, which nullglob drops if nothing matches.
    # shellcheck disable=SC2231
    for file in "$modules"/${name//_/[-_]}.ko.x[z]; do
        xz -dc "$file" >"$name.ko"
        for needed in $(grep -az '^depends=' "$name.ko" | tr ',\0' '  ' | cut -d= -f2); do
            add_module "$needed"
        done
        mv "$name.ko" "root/modules/$(printf %02d ${#added[@]})-$name.ko"
        added[$name]=1
    done
}

# add_program NAME: adds a program from the tools' /usr/sbin, with the shared libraries that it needs.
add_program() {
    local library
    install -D "/usr/sbin/$1" "root/sbin/$1"
    for library in $("/lib64/${platform[loader]}" --list "/usr/sbin/$1" | grep -o '/[^ ]*'); do
        install -D "$library" "root$library"
    done
}

cp -r --no-preserve=mode "$files" root
chmod 755 root/init
mv root/modules wanted
mkdir root/modules
for name in $(<wanted); do
    add_module "$name"
done
install -D /usr/bin/busybox root/bin/busybox
add_program dmsetup
add_program mke2fs

cd root || exit
find . -exec touch -hd "@$SOURCE_DATE_EPOCH" {} +
find . -mindepth 1 -print0 | sort -z | cpio --create --null --format newc --reproducible --owner +0:+0 --quiet >"$out"
