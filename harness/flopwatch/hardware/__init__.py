"""Every fact about a GPU: models are added in `devices.py`, and architectures in `architectures.py`."""
