"""Looking after the host: freeing space and searching the audit log."""
