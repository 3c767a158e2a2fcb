"""Bounds on what mirrors and packages can make the resolvers read."""

from envbuild_core.limits import GIB, MIB

MAX_INDEX_PAGE_BYTES = 256 * MIB  # one package's page on a Python index or an npm registry
MAX_DOWNLOAD_BYTES = 64 * GIB  # one download whose size the lock does not know yet
MAX_PACKAGE_METADATA_BYTES = 16 * MIB  # one metadata file inside a wheel, source distribution or npm package
MAX_PACKAGE_MEMBERS = 500_000  # files in one source distribution or npm package
MAX_INCLUDE_DEPTH = 32  # requirement files or dependency groups that include one another
