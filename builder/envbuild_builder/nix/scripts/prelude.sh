# shellcheck shell=bash disable=SC2034,SC2154
# What every step can use.
shopt -s nullglob inherit_errexit
umask 022

out=${outputs[out]}
attributes=/build/.attrs.json
cores=$((NIX_BUILD_CORES > 0 ? NIX_BUILD_CORES : $(nproc)))
guest_path=/opt/venv/bin:/node_modules/.bin:/opt/nix/bin:/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin

# Every file of an image has this time. It is after 1980 so that zip can hold it.
export SOURCE_DATE_EPOCH=946684800 LC_ALL=C TZ=UTC

# These, and all that is in them, belong to the sandbox's user. The rest belongs to root.
sandbox_folders=(/home/sandbox /node_modules /opt/venv /workspace)

# fail MESSAGE: ends the step. The command line shows the message as the error.
fail() {
    printf 'envbuild: %s\n' "$*" >&2
    exit 1
}

# deb_member DEB NAME: prints the package's control.tar or data.tar, uncompressed.
deb_member() {
    local member
    member=$(busybox ar -t "$1" | grep "^$2")
    case $member in
    *.xz) busybox ar -p "$1" "$member" | xz -d ;;
    *.zst) busybox ar -p "$1" "$member" | zstd -d ;;
    *.gz) busybox ar -p "$1" "$member" | busybox gunzip ;;
    *) busybox ar -p "$1" "$member" ;;
    esac
}

# work_in_memory INPUT…: moves the empty working folder to memory, where files are made faster, if the inputs are small.
work_in_memory() {
    if (($(du -csm --apparent-size "$@" | tail -n 1 | cut -f 1) < 400)); then
        busybox mount -t tmpfs work "$PWD"
        cd "$PWD" || exit
    fi
}

# unpack DIR [LAYER…]: lays out layers, or standard input, in DIR.
unpack() {
    mkdir -p "$1"
    cat "${@:2}" | tar -x -C "$1" --no-same-owner --preserve-permissions
}

# pack DIR: prints DIR as a layer. Only files, folders and links are kept.
pack() (
    cd "$1" || exit
    local pruned=() owned=() folder
    for folder in "${sandbox_folders[@]}"; do
        if [[ -e .$folder ]]; then
            owned+=(".$folder")
            pruned+=(-path "$(printf %s ".$folder" | sed 's/[][*?\\]/\\&/g')" -prune -o)
        fi
    done
    find . "${pruned[@]}" \( -type f -o -type d -o -type l \) -print0 | pack_listed 0
    if ((${#owned[@]})); then
        find "${owned[@]}" \( -type f -o -type d -o -type l \) -print0 | pack_listed 1000
    fi
)

pack_listed() {
    sort -zu | tar -c --null --no-recursion --files-from - --format gnu --blocking-factor 1 --record-size 512 \
        --numeric-owner --owner "$1" --group "$1" --mode a-s --mtime "@$SOURCE_DATE_EPOCH" | head -c -1024
}

# enter DIR COMMAND…: runs a command in the root DIR as its root user, offline.
# The array `enter_options` adds options for bubblewrap, such as --chdir, --setenv or --ro-bind under /run.
enter_options=()
enter() {
    bwrap --unshare-user --uid 0 --gid 0 --cap-add ALL --unshare-pid --die-with-parent --seccomp 9 \
        --bind "$1" / --dev /dev --proc /proc --tmpfs /run --chdir / --clearenv \
        --setenv PATH "$guest_path" --setenv HOME /root --setenv LC_ALL C.UTF-8 --setenv TZ UTC \
        --setenv SOURCE_DATE_EPOCH "$SOURCE_DATE_EPOCH" --setenv PYTHONHASHSEED 0 --setenv PERL_HASH_SEED 0 \
        "${enter_options[@]}" -- "${@:2}" 9<"$tools/fake-root.bpf"
}

# python ARGUMENT…: the image's own Python, for a step that has `interpreter`.
python() {
    "$interpreter/python" "$@"
}

# compile_bytecode DIR: writes the bytecode of every Python file in the root DIR, for a step that also has `compile`.
# The batches are the same on any number of cores, since bytecode can depend on what its process compiled before.
compile_bytecode() {
    find "$1" -name '*.py' -type f -print0 | sort -z | xargs -0r -n 48 -P "$cores" "$interpreter/python" "$compile" "$1"
}

# root_stream: prints the step's `layers`, then its `placements`.
root_stream() {
    cat "${layers[@]}"
    python "$place" "$attributes" "$lower" "${sandbox_folders[@]}"
}

# tidy DIR: removes from a root what tells one installation from another, and what only a running system has.
tidy() {
    find "$1"/{tmp,var/tmp,run} -mindepth 1 -delete
    chmod 1777 "$1"/{tmp,var/tmp}
    find "$1/var/log" -type f -exec truncate -s 0 {} +
    find "$1/etc/ssl" \( -name 'ssl-cert-snakeoil.*' -o -lname 'ssl-cert-snakeoil.*' \) -delete
    rm -f "$1"/var/cache/ldconfig/aux-cache "$1"/var/cache/debconf/*-old "$1"/var/lib/dpkg/*-old \
        "$1"/etc/{passwd,group,shadow,gshadow,subuid,subgid}- "$1"/var/lib/dbus/machine-id \
        "$1"/var/cache/fontconfig/*.cache-* "$1"/var/cache/man/{,*/}index.db "$1"/etc/ssh/ssh_host_*_key* \
        "$1"/var/lib/systemd/random-seed
    if [[ -f $1/etc/machine-id ]]; then
        : >"$1/etc/machine-id"
    fi
}
