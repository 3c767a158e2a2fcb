# shellcheck shell=bash disable=SC2154
# The initrd: the runtime's files, busybox, the programs that they run, and the modules that they name.

# add_module NAME: after the modules that it needs. One that has no file is built into the kernel.
declare -A added
add_module() {
    local name=${1//-/_} file needed
    [[ -z ${added[$name]:-} ]] || return 0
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

add_program() {
    local library
    install -D "/usr/sbin/$1" "root/sbin/$1"
    for library in $(/lib64/ld-linux-x86-64.so.2 --list "/usr/sbin/$1" | grep -o '/[^ ]*'); do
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
