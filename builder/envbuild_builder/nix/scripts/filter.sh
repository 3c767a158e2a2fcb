# shellcheck shell=dash
# Prints the seccomp filter, a classic BPF program, under which `enter` in prelude.sh runs commands.
#
# A build has only one user, and Nix forbids setuid bits, but installers expect to be root. The filter makes the system
# calls that need a real root report success and do nothing. It does the same to the calls that wait for the disk.
# Unlike fakeroot, it keeps no state and costs no time.
#
# The architecture's code and the system calls' numbers are those of x86-64.

# bytes VALUE COUNT: prints VALUE as COUNT bytes, little-endian.
bytes() {
    for shift in $(seq 0 8 $(($2 * 8 - 8))); do
        printf '%b' "\\0$(printf %o $((($1 >> shift) & 255)))"
    done
}

# instruction OPCODE SKIP_IF_TRUE SKIP_IF_FALSE OPERAND: prints one `struct sock_filter`.
instruction() { bytes "$1" 2 && bytes "$2" 1 && bytes "$3" 1 && bytes "$4" 4; }

# load OFFSET: reads a word of `struct seccomp_data`, for the tests that follow.
load() { instruction 0x20 0 0 "$1"; }

# Each takes a value to test the loaded word against, and the number of instructions to skip if the test fails.
if_equal() { instruction 0x15 0 "$2" "$1"; }
if_any_bit() { instruction 0x45 0 "$2" "$1"; }

allow() { instruction 0x06 0 0 0x7fff0000; } # SECCOMP_RET_ALLOW
pretend() { instruction 0x06 0 0 0x50000; }  # SECCOMP_RET_ERRNO with error 0: skip the call, and report success

# pretend_when_bits CALL ARGUMENT BITS: skips the call if that argument, counted from 0, has any of the bits.
pretend_when_bits() {
    if_equal "$1" 4
    load $((16 + 8 * $2))
    if_any_bit "$3" 1
    pretend
    allow
}

# Allow every call whose architecture is not AUDIT_ARCH_X86_64, since its number means something else.
load 4
instruction 0x15 1 0 0xc000003e
allow

# Load the call's number, and compare it with those of three families of calls.
load 0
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
