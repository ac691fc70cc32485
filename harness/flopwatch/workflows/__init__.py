"""What the commands do: sweep, compare, tune, confirm, bisect, and the runner's loop.

Only this package and `cli` may use both the measuring code and the database.
"""
