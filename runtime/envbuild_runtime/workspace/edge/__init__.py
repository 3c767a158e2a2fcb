"""What may cross between the host's folder and the guest. Start with `crossing.py`."""
