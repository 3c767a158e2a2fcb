"""Every bound on the size, nesting and count of untrusted input. docs/limits.md explains them."""

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

# Files that people write
MAX_TEXT_FILE_BYTES = 64 * MIB

# Images and attestations
MAX_MANIFEST_BYTES = 1 * MIB
MAX_CONFIG_BYTES = 8 * MIB
MAX_LAYER_BYTES = 256 * GIB
MAX_BOOT_LAYER_BYTES = 512 * MIB
MAX_SIGNERS = 64
MAX_ATTESTATION_FILES = 16
MAX_ATTESTATION_BYTES = 256 * MIB

# Sandboxes
MAX_RESULT_BYTES = 256 * MIB
MAX_GUEST_PATH_BYTES = 4 * KIB
DRIFT_BYTES_PER_DISK_BYTE = 4
DRIFT_SECONDS = 1800
MAX_MCP_TEXT_BYTES = 64 * KIB
MAX_MCP_FILE_BYTES = 16 * MIB

# Audit log
MAX_AUDIT_LINE_BYTES = 16 * MIB
