"""The half of admission that decides. It reads only the facts that it is given, and does no I/O.

Start with `steps.py`, which runs the six checks in order. `signers.py` decides which signers count, `contents.py`
and `models.py` judge what the image holds, and `sandbox.py` holds a requested sandbox to the policy's caps.
"""
