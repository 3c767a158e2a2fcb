# shellcheck shell=dash
# Prints the seccomp filter under which packages are installed.
#
# A build has one user, and Nix forbids setuid bits. So the calls that only a real root could make report success and do
# nothing, and so do those that wait for the disk. Unlike fakeroot this keeps no state and costs no time.

bytes() { # VALUE COUNT, little-endian
    for shift in $(seq 0 8 $(($2 * 8 - 8))); do
        printf '%b' "\\0$(printf %o $((($1 >> shift) & 255)))"
    done
}
instruction() { bytes "$1" 2 && bytes "$2" 1 && bytes "$3" 1 && bytes "$4" 4; }
load() { instruction 0x20 0 0 "$1"; }
if_equal() { instruction 0x15 0 "$2" "$1"; } # VALUE, and how many instructions to skip otherwise
if_any_bit() { instruction 0x45 0 "$2" "$1"; }
allow() { instruction 0x06 0 0 0x7fff0000; }
pretend() { instruction 0x06 0 0 0x50000; }

pretend_when_bits() { # CALL ARGUMENT BITS
    if_equal "$1" 4
    load $((16 + 8 * $2))
    if_any_bit "$3" 1
    pretend
    allow
}

load 4 # the architecture
instruction 0x15 1 0 0xc000003e
allow
load 0 # the call's number

chown="92 93 94 260"
setuid="105 106 113 114 116 117 119 122 123"
sync="74 75 162 277 306"
for call in $chown $setuid $sync; do
    if_equal "$call" 1
    pretend
done

setuid_bits=06000 device_bit=020000
pretend_when_bits 90 1 $setuid_bits  # chmod
pretend_when_bits 91 1 $setuid_bits  # fchmod
pretend_when_bits 268 2 $setuid_bits # fchmodat
pretend_when_bits 452 2 $setuid_bits # fchmodat2
pretend_when_bits 133 1 $device_bit  # mknod
pretend_when_bits 259 2 $device_bit  # mknodat
allow
