"""Decides whether a series has regressed.

`cards` takes out each card's offset. `jumps`, `change_points` and `creep` find the steps, `attribution`
says whose they are, and `grouping` makes findings of them.
"""
