"""The audit log, which records what envbuild did on this machine.

Start with `log.py`, which appends and reads records. It uses `times.py` to skip most of a large log when a search is
limited to a span of time.
"""
