"""Reading and checking a spec. Start with `loading.py`."""
