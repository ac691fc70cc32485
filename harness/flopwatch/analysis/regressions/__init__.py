"""Regression detection. `detect` decides whether a series has regressed.

It takes out each card's offset (`cards`), finds steps (`jumps`, `change_points`, `creep`), and asks whether
the kernel or the environment made them (`attribution`). `grouping` makes findings of the changes.
"""
