"""Bounds on a machine and on what its guest may send."""

from envbuild_core.limits import GIB, KIB, MIB

# A machine's size
MAX_CPUS = 128
MIN_MEMORY_BYTES = 192 * MIB
MIN_DISK_BYTES = 16 * MIB
MAX_DISK_BYTES = 4096 * GIB
MAX_GUEST_TASKS = 4096  # processes and threads together

# The guest channel
MAX_REPLY_BYTES = 64 * KIB
MAX_CALL_BYTES = 8 * MIB  # a command's arguments and environment
MAX_UNSENT_BYTES = 64 * MIB  # queued for a guest that does not read
COMMAND_WINDOW_BYTES = 2 * MIB  # unread output held for each stream of a command
CONNECTION_WINDOW_BYTES = 512 * KIB
MAX_PROXY_CONNECTIONS = 64  # more wait their turn in the guest
MAX_OUTPUT_BYTES = 256 * MIB  # a command's output, when it is collected in memory
MAX_CHANGED_PATHS = 1_000_000
MAX_CHANGED_PATHS_BYTES = 128 * MIB
MAX_CONSOLE_BYTES = 8 * KIB  # the end of the guest's console, kept for error messages
MAX_SNAPSHOT_HEADER_BYTES = 16 * MIB

# How long a guest may take
BOOT_SECONDS = 300
KVM_BOOT_SECONDS = 30
ANSWER_SECONDS = 120
