"""Bounds on what the scanner and the advisory importer read."""

from envbuild_core.limits import GIB, MIB

# File trees
MAX_TREE_ENTRIES = 2_000_000
MAX_PATH_BYTES = 4095
MAX_TREE_PATH_BYTES = 256 * MIB  # all paths together
MAX_LINKED_BYTES = 4 * GIB  # what hard links may add to the size of a root
MAX_LINK_HOPS = 40
MAX_PACKAGE_RECORD_BYTES = 64 * MIB
MAX_PACKAGE_TEXT_CHARS = 200  # a description, supplier or licence name is cut to this

# Models: a file over one of these is rated `incomplete`
MAX_ARCHIVE_DEPTH = 8
MAX_ARCHIVE_MEMBERS = 500_000
MAX_ARCHIVE_INDEX_BYTES = 8 * MIB  # a zip's directory, or one tar header
MAX_UNPACKED_BYTES = 2 * GIB  # plus MAX_UNPACKED_RATIO times the file's size
MAX_UNPACKED_RATIO = 100
MAX_WINDOW_BYTES = 128 * MIB  # what one lzma, xz or zstd stream may ask its reader to hold
MAX_ARRAY_HEADER_BYTES = 1 * MIB
MAX_PICKLE_OPCODES = 5_000_000  # plus MAX_PICKLE_OPCODE_RATIO for each byte of the file
MAX_PICKLE_OPCODE_RATIO = 10
MAX_PICKLE_STACK = 4_000_000
MAX_PICKLE_IMPORTS = 10_000
MAX_PICKLE_MEMO = 200_000  # entries whose value or odd index must be remembered
MAX_PICKLE_NAME_BYTES = 200

# Advisories
MAX_ADVISORY_BYTES = 32 * MIB
MAX_ADVISORY_DUMP_BYTES = 8 * GIB
