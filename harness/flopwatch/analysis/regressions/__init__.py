"""Decides whether a series has regressed.

`change_points` finds the steps, `attribution` says whose they are, and `findings` groups them by cause.
"""
