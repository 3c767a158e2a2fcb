"""Bounds on what a workspace holds, on what a guest sends back, and on its use of the proxy."""

from envbuild_core.limits import GIB, KIB, MIB

# Workspaces
MAX_PATH_BYTES = 4096
MAX_PATH_DEPTH = 128
MAX_GIT_FILE_BYTES = 4 * MIB  # a .gitignore or a git configuration file
MAX_GIT_INDEX_BYTES = 1 * GIB
MAX_IGNORE_PATTERNS = 20_000  # in all the .gitignore files that a guest wrote
MAX_LISTING_BYTES = 128 * MIB  # the guest's list of /workspace: about a million files
MAX_CHANGED_FILES = 200_000
MAX_RETURNED_BYTES = 8 * GIB  # files and commits that one sandbox sends back
MAX_TRANSFER_SECONDS = 3600
MAX_TEXT_DIFF_BYTES = 8 * MIB  # a larger file is a binary patch
MAX_PATCH_BYTES = 256 * MIB  # a patch that is held in memory

# Egress
MAX_HTTP_HEAD_BYTES = 128 * KIB
MAX_CLIENT_HELLO_BYTES = 64 * KIB
MAX_EGRESS_RECORDS = 50_000  # decisions of one sandbox that are logged one by one; later ones are counted
MAX_CONNECT_SECONDS = 30
MAX_IDLE_SECONDS = 3600
