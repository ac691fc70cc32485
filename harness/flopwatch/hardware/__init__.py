"""Every fact about a GPU model or architecture. A new GPU is added in `devices.py`."""
