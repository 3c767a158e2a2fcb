"""Bounds on keys and bundles."""

from envbuild_core.limits import MIB

MAX_SCRYPT_BYTES = 512 * MIB  # memory that an encrypted key may ask for
MAX_VERIFICATION_MATERIAL_BYTES = 1 * MIB  # a bundle's certificate, log entry and timestamps
MAX_TRUST_ROOT_BYTES = 16 * MIB  # a Sigstore trust root or signing configuration
