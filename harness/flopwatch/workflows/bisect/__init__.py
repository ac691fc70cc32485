"""Measures a suspected regression again, and bisects it to a commit. It needs no database."""
