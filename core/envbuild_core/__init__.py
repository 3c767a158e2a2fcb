"""What every stage shares: errors, limits, digests, the image format, the store, settings and the audit log."""

__version__ = "0.1.0"
