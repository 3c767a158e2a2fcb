"""The classes through which a program uses a sandbox.

Start with `sandbox.py`. Its `Sandbox` has the runtime start a guest, and then offers commands (`command.py` and
`raw_command.py`), files (`files.py`) and drift (`drift.py`). `pool.py` starts guests ahead of time, and
`asynchronous.py` offers the same interface to asyncio.
"""
